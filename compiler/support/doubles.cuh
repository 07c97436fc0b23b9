// The common functions of an f64 on the GPU, within 4 ulp. A table brings each argument so near a known point that a short
// series is enough, which takes fewer instructions than CUDA's own. `emit/c/tables.rs` defines the rows in use.
struct alignas(16) rd_row { u64 first, second; };

RD_INLINE i32 rd_high(f64 a) { return __double2hiint(a); }
RD_INLINE f64 rd_with_high(f64 a, u32 high) { return __hiloint2double(high, __double2loint(a)); }

// Orders magnitudes by their high words, in one quick instruction. Those from 2^1017 up compare as infinite or as NaN.
RD_INLINE f32 rd_rough(f64 a) { return fabsf(rd_bitcast<f32>(rd_high(a))); }

RD_INLINE rd_row rd_load_row(const rd_row* row) {
#ifdef __CUDACC__
  return rd_bitcast<rd_row>(__ldg((const ulonglong2*)row));
#else
  return *row;
#endif
}

// The constant term comes first. One of 21 bits fits in an instruction, so those that matter least are cut to that.
RD_INLINE f64 rd_series(f64, f64 last) { return last; }
template <class... Rest> RD_INLINE f64 rd_series(f64 x, f64 first, Rest... rest) { return fma(rd_series(x, rest...), x, first); }
RD_INLINE f64 rd_cut(f64 a) { return rd_bitcast<f64>((rd_bitcast<u64>(a) + 0x80000000u) >> 32 << 32); }

#ifdef RD_EXP_ROWS
static __device__ const rd_row rd_exp_rows[] = {RD_EXP_ROWS};

// exp(x + low) = 2^twos mantissa. If it has a low part, only the last sum rounds by much.
struct rd_power { f64 mantissa; i32 twos; };
template <bool has_low> RD_INLINE rd_power rd_power_of_e(f64 x, f64 low) {
  const f64 rounded = fma(x, rd_cut(64 / 0.6931471805599453), 0x1.8p52), steps = rounded - 0x1.8p52;
  const i32 step = __double2loint(rounded);
  const rd_row row = rd_load_row(rd_exp_rows + (step & 63));
  const f64 most = fma(steps, -0x1.62e42p-7, x), known = rd_bitcast<f64>(row.first);
  const f64 r = fma(steps, -0x1.fdf473de6af28p-28, has_low ? most + (low + rd_bitcast<f64>(row.second)) : most);
  const f64 tail = rd_series(r, 0.5, 1.0 / 6, rd_cut(1.0 / 24), rd_cut(1.0 / 120), rd_cut(1.0 / 720));
  return {fma(known, fma(r * r, tail, r), known), step >> 6};
}

RD_INLINE f64 rd_doubled(f64 a, i32 times) { return rd_with_high(a, rd_high(a) + (u32(times) << 20)); }

RD_INLINE f64 rd_exp(f64 x) {
  const auto [mantissa, twos] = rd_power_of_e<false>(x, 0);
  if (rd_rough(x) < rd_rough(708)) return rd_doubled(mantissa, twos);
  if (rd_rough(x) < rd_rough(746)) return rd_doubled(mantissa, twos / 2) * rd_doubled(1, twos - twos / 2);
  return x < 0 ? 0 : x + RD_INFINITY;
}
#endif

#ifdef RD_LOG_ROWS
static __device__ const rd_row rd_log_rows[] = {RD_LOG_ROWS};

// log x = twos log 2 + high + low + log(1 + r), for a positive and normal x. `r` is exact, and below 2^-7.
struct rd_log_parts { f64 twos, high, low, r; };
RD_INLINE rd_log_parts rd_log_parts_of(f64 x) {
  const u32 moved = u32(rd_high(x)) - 0x3fe69000u;
  const rd_row row = rd_load_row(rd_log_rows + (moved >> 13 & 127));
  const f64 near_one = rd_with_high(x, rd_high(x) - (moved & 0xfff00000u));
  const f64 inverse = rd_with_high(1, rd_high(1) + (u32(row.second) << 12));
  return {f64(i32(moved) >> 20), rd_bitcast<f64>(row.first), rd_bitcast<f64>(row.second), fma(near_one, inverse, -1.0)};
}

RD_INLINE bool rd_is_positive_normal(f64 x) { return u32(rd_high(x)) - 0x00100000u < 0x7fe00000u; }

static __device__ __noinline__ f64 rd_unusual_log(f64 x) { return log(x); }

RD_INLINE f64 rd_log(f64 x) {
  const auto [twos, high, low, r] = rd_log_parts_of(x);
  const f64 tail = rd_series(r, -0.5, 1.0 / 3, -0.25, rd_cut(0.2), rd_cut(-1.0 / 6), rd_cut(1.0 / 7));
  const f64 out = fma(twos, 0.6931471805599453, high) + (fma(r * r, tail, low) + r);
  return __builtin_expect(rd_is_positive_normal(x), 1) ? out : rd_unusual_log(x);
}
#endif

#if defined(RD_EXP_ROWS) && defined(RD_LOG_ROWS)
static __device__ __noinline__ f64 rd_unusual_pow(f64 x, f64 y) { return pow(x, y); }

// The logarithm is a sum of two floats, good to 64 bits, so a result that a float can hold is exact.
RD_INLINE f64 rd_pow(f64 x, f64 y) {
  const auto [twos, high, low, r] = rd_log_parts_of(x);
  const f64 exact = fma(twos, 0x1.62e42fefa38p-1, high), linear = exact + r, half = -0.5 * r, most = fma(half, r, linear);
  const f64 lost = fma(twos, 0x1.ef35793c7673p-45, low) + (exact - linear + r) + fma(half, r, linear - most);
  const f64 tail = rd_series(r, 1.0 / 3, -0.25, 0.2, -1.0 / 6, rd_cut(1.0 / 7), -0.125, rd_cut(1.0 / 9));
  const f64 rest = fma(r * r * r, tail, lost), exponent = fma(y, most, y * rest);
  const auto [mantissa, power] = rd_power_of_e<true>(exponent, fma(y, rest, fma(y, most, -exponent)));
  const bool is_usual = rd_is_positive_normal(x) & (rd_rough(exponent) < rd_rough(708));
  return __builtin_expect(is_usual, 1) ? rd_doubled(mantissa, power) : rd_unusual_pow(x, y);
}
#endif

#ifdef RD_ERF_ROWS
static __device__ const rd_row rd_erf_rows[] = {RD_ERF_ROWS};

// From the nearest point c to c + d, it adds its slope at c times the integral of exp(-2 c t - t^2).
RD_INLINE f64 rd_erf(f64 x) {
  const u32 sign = rd_high(x) & 0x80000000u, size = rd_high(x) ^ sign;
  const f64 a = rd_with_high(x, x != x ? size : rd_min(size, u32(rd_high(6)))), rounded = a + 0x1p45;
  const rd_row row = rd_load_row(rd_erf_rows + rd_min(u32(__double2loint(rounded)), 6u * 128));
  const f64 c = rounded - 0x1p45, d = a - c, u = c * d;
  const f64 mean = rd_series(d * d, rd_series(u, 1.0, -1.0, 2.0 / 3, rd_cut(-1.0 / 3), rd_cut(2.0 / 15)),
                             rd_series(u, -1.0 / 3, 0.5, rd_cut(-0.4), rd_cut(2.0 / 9)), rd_series(u, rd_cut(0.1), rd_cut(-1.0 / 6)));
  const f64 out = fma(rd_bitcast<f64>(row.second) * d, mean, rd_bitcast<f64>(row.first));
  return rd_with_high(out, rd_high(out) | sign);
}
#endif
