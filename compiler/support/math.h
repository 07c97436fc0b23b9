// Functions of floats, within 4 ulp and with IEEE 754's special values.
//
// Each is written once, for a vector that fills a register. A lane's result depends on that lane alone, and every
// product that meets a sum is an explicit `fma`, so all widths give the same bits. The polynomials are minimax fits.
// All of it is templates, which cost a program that does not use them only the time to parse.

// The Scala back end reads these fits from this file.
#define RD_FIT_EXP_TAIL_F32 0.49999997f, 0.16666545f, 0.041667465f, 0.008366423f, 0.0013868322f
#define RD_FIT_EXP_TAIL_F64 0.5000000000000006, 0.16666666666666632, 0.0416666666665751, 0.008333333333368808, \
  0.0013888888931898387, 0.00019841269754803412, 2.4801504927039143e-05, 2.755738089830621e-06, 2.762617778209176e-07, \
  2.50610616570898e-08
#define RD_FIT_ERF_F32 -0.12837917f, -0.63661957f, -0.102776304f, 0.019147824f, 0.00016949655f, -0.0016756583f, \
  0.0006373456f, -0.00011885353f, 9.386715e-06f
#define RD_FIT_ERF_F64 -0.12837916709551256, -0.6366197723675898, -0.10277260330135765, 0.01912844699381499, \
  0.000209194846936208, -0.0016962076267416967, 0.000590132248288225, -2.5903949862758224e-05, -6.442170561013378e-05, \
  2.957777207889843e-05, -3.1724515940665726e-06, -3.130081773301679e-06, 2.03482573837429e-06, \
  -5.690894945047539e-07, 1.0904064953077563e-08, 6.60676999825212e-08, -3.469505241377765e-08, 1.080193563819807e-08, \
  -2.3662609538485537e-09, 3.769458719699567e-10, -4.3115089062287344e-11, 3.371776365170513e-12, \
  -1.6183468789314256e-13, 3.5996910258430325e-15
#define RD_FIT_LOG_F32 -0.5f, 0.3333345f, -0.2500011f, 0.1999085f, -0.1664688f, 0.14477612f, -0.13163893f, \
  0.10472575f, -0.045153096f
#define RD_FIT_LOG_F64 0.6666666666667271, 0.3999999999616073, 0.2857142939543709, 0.2222213848969985, \
  0.18186356566350645, 0.1525017832987512, 0.15368273098294474

namespace rd_math {

// The size of a quotient that is only squared, by the method that device.cuh explains. All but four operations depend on
// the divisor alone.
template <class V> RD_INLINE V quotient_to_square(V a, V b) {
  if constexpr (!has_fma) return a / b;
  const words<V> exponent = bits(b) & 0x7f800000;
  V power = (V)(0x7f000000 - (exponent < 0x7e800000 ? exponent : 0x7e800000)), divisor = abs(b) * power;
  V reciprocal = all<V>(1) / divisor, dividend = abs(a) * power, product = dividend * reciprocal;
  V left = number_or(fma(-product, divisor, dividend), -0x1p127);
  return fma(left, reciprocal < all<V>(0x1p30) ? reciprocal : all<V>(0x1p30), product);
}

// ---- Roots and exponentials ----

#ifdef __AVX512VL__
// Half of a normal `f32` or of 0, by a saturating subtraction from its exponent, which leaves the multipliers free.
template <class V> RD_INLINE V halved(V x) {
  V out;
  __asm__("vpsubusw %2, %1, %0" : "=v"(out) : "v"(x), "v"((word<V>(1) << fraction_bits<V>) - words<V>{}));
  return out;
}
#endif

template <class V> RD_INLINE V rsqrt(V x) {
#ifdef __AVX512VL__
  V out;
  RD_X86("vrsqrt14", "%1, %0", "v"(x));
  V estimate = out, error = fma(x * estimate, -estimate, 1);
  // The estimate is exact for 0 and infinity, where this turns the error from NaN to 1.
  RD_X86("vmin", "%2, %1, %0", "v"(error), "v"(all<V>(1)));
  if constexpr (single<V>) return fma(halved(estimate), out, estimate);
  else return fma(estimate * out, polynomial(out, 0.5, 0.375, 0.3125, 0.2734375), estimate);
#else
#if defined(__AVX__) && defined(__FMA__)
  if constexpr (single<V>) {
    V estimate;
    __asm__("vrsqrtps %1, %0" : "=x"(estimate) : "x"(x));
    V error = fma(x * estimate, -estimate, 1), out = fma(estimate * error, fma(error, 0.375, 0.5), estimate);
    // The error is not finite for 0, infinity, a negative, or a subnormal, which the instruction takes for 0.
    if (__builtin_expect(all_below(abs(error), 1), 1)) return out;
    return abs(error) < all<V>(1) ? out : all<V>(1) / sqrt(x);
  }
#endif
  return all<V>(1) / sqrt(x);
#endif
}

template <class V> RD_INLINE V powers_of_two_in(V x) { return fma(x, log2_e, rounder<V>) - all<V>(rounder<V>); }

// The n and r for which x = n log 2 + r, with the least r.
template <class V> RD_INLINE pair<V> reduce_by_ln2(V x) {
  V n = powers_of_two_in(x);
  return {n, fma(n, -ln2_low<V>, fma(n, -ln2_high<V>, x))};
}

// (exp r - 1 - r) / r^2, for such an r.
template <class V> RD_INLINE V exp_tail(V r) {
  if constexpr (single<V>) return polynomial(r, RD_FIT_EXP_TAIL_F32);
  else return polynomial(r, RD_FIT_EXP_TAIL_F64);
}

template <class V> RD_INLINE V exp(V x) {
  auto [n, r] = reduce_by_ln2(at_most(at_least(x, -exp_limit<V>), exp_limit<V>));
  return scale(fma(fma(exp_tail(r), r, 1), r, 1), n);
}

template <class V> RD_INLINE V expm1(V x) {
  auto [n, r] = reduce_by_ln2(at_most(at_least(x, -40), exp_limit<V>));
  V rest = all<V>(1) - two_to(at_least(-n, -100));
  return flip(abs(scale(fma(r * r, exp_tail(r), r) + rest, n)), x);
}

// 1 - exp x, for x from -40 to 0.
template <class V> RD_INLINE V one_minus_exp(V x) {
  auto [n, r] = reduce_by_ln2(x);
  V power = two_to(n);
  return fma(-power, fma(r * r, exp_tail(r), r), all<V>(1) - power);
}

template <class V> RD_INLINE V tanh(V x) {
  V t = one_minus_exp(at_most(abs(x), 20) * all<V>(-2));
  return flip(t / (all<V>(2) - t), x);
}

// Fits log(1 - erf a), so that one formula serves the whole range.
template <class V> RD_INLINE V erf(V x) {
  V a = at_most(abs(x), single<V> ? 4 : 6), p;
  if constexpr (single<V>) p = polynomial(a, RD_FIT_ERF_F32);
  else p = polynomial(a, RD_FIT_ERF_F64);
  // Unfused, `a * p` alone could be flushed.
  return flip(one_minus_exp(has_fma ? fma(a, p, -a) : a * (p - all<V>(1))), x);
}

// ---- Logarithms and powers ----

// log(1 + f), for f in [-1/4, 1/2).
template <class V> RD_INLINE V log_near_one(V f) {
  if constexpr (single<V>) {
    V p = polynomial(f, RD_FIT_LOG_F32);
    return fma(f * f, p, f);
  } else {
    // It is 2 atanh s, and 2 s = f - s f.
    V s = f / (f + all<V>(2)), z = s * s;
    V p = polynomial(z, RD_FIT_LOG_F64);
    return fma(s, fma(z, p, -f), f);
  }
}

template <class V> RD_INLINE V log(V x) {
  auto [e, f] = exponent_and_fraction(x);
  return fma(e, 0.6931471805599453, log_near_one(f));
}

template <class V> RD_INLINE V log2(V x) {
  auto [e, f] = exponent_and_fraction(x);
  return fma(log_near_one(f), log2_e, e);
}

// The two parts of log10 2 make it exact for powers of ten.
template <class V> RD_INLINE V log10(V x) {
  auto [e, f] = exponent_and_fraction(x);
  V low = e * all<V>(single<V> ? 4.605038981195214e-06 : 3.694239077158931e-13);
  return fma(e, single<V> ? 0x1.344p-2 : 0x1.34413509f6p-2, fma(log_near_one(f), 0.4342944819032518, low));
}

template <class V> RD_INLINE V log1p(V x) {
  V sum = x + all<V>(1), lost = (x - (sum - all<V>(1))) / sum;
  return flip(abs(log(sum) + (lost == lost ? lost : V{})), x);
}

// log x as a sum of two floats, good to a dozen more bits than one holds.
template <class V> RD_INLINE pair<V> long_log(V x) {
  auto [e, f] = exponent_and_fraction(x);
  // log(1 + f) = 2 (s + s^3 w), where w = 1/3 + s^2 p. Each `_low` is what rounding took from its namesake.
  V s = f / (f + all<V>(2)), z = s * s, cube = z * s, third = all<V>(1.0 / 3), p;
  if constexpr (single<V>) p = polynomial(z, 0.20000196f, 0.14262822f, 0.1193609f);
  else p = polynomial(z, 0.19999999999999862, 0.14285714285788656, 0.11111111095624736, 0.09090910762951736,
      0.07692203325821066, 0.06670572307091072, 0.05796176605024603, 0.06285741255200594);
  V s_low = fma(-s, f, fma(s, -2, f)) * fma(s, -0.5, 0.5);
  V cube_low = fma(fma(s, s, -z), s, fma(z, s, -cube));
  V third_low = all<V>(single<V> ? -9.934107758624577e-09 : 1.850371707708594e-17);
  V w = fma(z, p, third), w_low = fma(z, p, third - w) + third_low;
  V half = fma(cube, w, s), half_low = fma(cube, w_low, fma(cube_low, w, fma(cube, w, s - half)));
  half_low = fma(s_low, polynomial(z, 1, 1, 1), half_low);
  V exact = e * all<V>(ln2_high<V>), high = fma(half, 2, exact);
  return {high, fma(e, ln2_low<V>, fma(half_low, 2, fma(half, 2, fma(e, ln2_high<V>, -high))))};
}

// Corrects `out`, which is |x|^y wherever t = y log |x| is moderate.
template <class V> static __attribute__((noinline)) V pow_in_general(V out, V x, V y, V t) {
  V one = all<V>(1), huge = all<V>(infinity), half = y * all<V>(0.5);
  out = t >= all<V>(exp_limit<V>) ? huge : t <= all<V>(-exp_limit<V>) ? V{} : out;
  out = abs(x) == one ? (y == y ? one : y) : out;
  V if_integer = round(half) == half ? out : flip(out, x);
  V if_fraction = x < V{} ? (x > -huge ? all<V>(not_a_number) : out) : out;
  out = round(y) == y ? if_integer : if_fraction;
  return x == one ? one : y == V{} ? one : out;
}

template <class V> RD_INLINE V pow(V x, V y) {
  V out = x;
  if constexpr (has_fma) {
    auto [high, low] = long_log(abs(x));
    V t = y * high, n = powers_of_two_in(t);
    V r_high = fma(n, -ln2_high<V>, t), r_low = fma(n, -ln2_low<V>, fma(y, low, fma(y, high, -t)));
    // Only the last sum rounds by much, so that a result that a float can hold is exact.
    V r = r_high + r_low, sum = r + all<V>(1), lost = (r_high - (sum - all<V>(1))) + r_low;
    out = scale(sum + fma(r, fma(r, exp_tail(r), (r_high - r) + r_low), lost), n);
    if (!all_below(x > V{} ? abs(t) : all<V>(infinity), exp_limit<V>)) out = pow_in_general(out, x, y, t);
  } else {
    for (int lane = 0; lane < lanes<V>; lane++) out[lane] = RD_LIBRARY(pow, x[lane], y[lane]);
  }
  return out;
}

template <class V> static __attribute__((noinline)) V fmod_in_general(V x, V y) {
  for (int lane = 0; lane < lanes<V>; lane++) x[lane] = RD_LIBRARY(fmod, x[lane], y[lane]);
  return x;
}

// While the quotient is a small integer, one `fma` gives the exact remainder, or that less one divisor.
template <class V> RD_INLINE V fmod(V x, V y) {
  V a = abs(x), b = abs(y);
  // Within two turns of a ring, one subtraction is exact.
  if (all_below(a - b - b, 0)) return a < b ? x : flip(a - b, x);
  V times = floor(a / b), left = fma(-times, b, a);
  auto is_moderate = (b > all<V>(0x1p-100)) & (b < all<V>(infinity));
  if (!has_fma || !all_below(is_moderate ? times : all<V>(infinity), whole<V> / 2)) return fmod_in_general(x, y);
  return a < b ? x : flip(abs(left < V{} ? left + b : left), x);
}

// ---- Trigonometry ----

// Three parts of pi/2 reduce an angle below this well enough, and only with `fma`.
template <class V> constexpr f64 angle_limit = !has_fma ? pi / 4 : single<V> ? 5e4 : 5e11;

// The sine and cosine of what is left of an angle after whole quarter turns, whose count is in the low bits.
template <class V> struct turned { V sine, cosine; words<V> quarters; };

template <class V> RD_INLINE turned<V> turn(V angle) {
  V count = fma(angle, 2 / pi, rounder<V>), n = count - all<V>(rounder<V>), s, c;
  V r = fma(n, -pi / 2, angle);
  r = fma(n, single<V> ? 4.371138828673793e-08 : -6.123233995736766e-17, r);
  r = fma(n, single<V> ? 1.7151245100058819e-15 : 1.4973849048591698e-33, r);
  V z = r * r;
  if constexpr (single<V>) {
    s = polynomial(z, -0.16666654f, 0.008332106f, -0.00019507887f);
    c = polynomial(z, 1, -0.5, 0.041666646f, -0.0013887302f, 2.4430978e-05f);
  } else {
    s = polynomial(z, -0.1666666666666663, 0.008333333333321842, -0.00019841269829360775, 2.755731353950375e-06,
        -2.5050734568908407e-08, 1.589544482388537e-10);
    c = polynomial(z, 1, -0.5, 0.041666666666666595, -0.0013888888888873333, 2.4801587288992806e-05,
        -2.7557314213514076e-07, 2.087570482550819e-09, -1.1358715801632779e-11);
  }
  return {fma(r * z, s, r), c, bits(count)};
}

// Moves one bit of a count to the place of the sign.
template <int bit, class W> RD_INLINE W as_sign(W count) { return count << (8 * sizeof(count[0]) - 1 - bit); }

template <class V> RD_INLINE V sin(V x) {
  auto [s, c, quarters] = turn(abs(x));
  V out = flip((quarters & 1) == 0 ? s : c, as_sign<1>(quarters) ^ bits(x));
  if (all_below(abs(x), angle_limit<V>)) return out;
  return mend(out, abs(x), angle_limit<V>, x, [](element<V> angle) { return RD_LIBRARY(sin, angle); });
}

template <class V> RD_INLINE V cos(V x) {
  auto [s, c, quarters] = turn(abs(x));
  V out = flip((quarters & 1) == 0 ? c : s, as_sign<1>(quarters + 1));
  if (all_below(abs(x), angle_limit<V>)) return out;
  return mend(out, abs(x), angle_limit<V>, x, [](element<V> angle) { return RD_LIBRARY(cos, angle); });
}

template <class V> RD_INLINE V tan(V x) {
  auto [s, c, quarters] = turn(abs(x));
  auto is_even = (quarters & 1) == 0;
  V out = flip((is_even ? s : c) / (is_even ? c : s), as_sign<0>(quarters) ^ bits(x));
  if (all_below(abs(x), angle_limit<V>)) return out;
  return mend(out, abs(x), angle_limit<V>, x, [](element<V> angle) { return RD_LIBRARY(tan, angle); });
}

// asin a up to 1/2, and from there on (acos a) / 2, which is asin sqrt((1 - a) / 2).
template <class V> RD_INLINE V folded_asin(V a) {
  auto is_small = a <= all<V>(0.5);
  V z = is_small ? a * a : fma(a, -0.5, 0.5), s = is_small ? a : sqrt(z), p;
  if constexpr (single<V>) p = polynomial(z, 0.16666754f, 0.07495252f, 0.04547606f, 0.024151893f, 0.042212307f);
  else p = polynomial(z, 0.16666666666665383, 0.07500000000342957, 0.04464285682353335, 0.03038195932955273,
      0.022371753559128366, 0.017359770612108635, 0.013884603038794541, 0.012173250945553535, 0.006510970605194292,
      0.01957359589867213, -0.01629359768073836, 0.0319586435593728);
  return fma(s * z, p, s);
}

template <class V> RD_INLINE V asin(V x) {
  V angle = folded_asin(abs(x));
  return flip(abs(x) <= all<V>(0.5) ? angle : fma(angle, -2, pi / 2), x);
}

template <class V> RD_INLINE V acos(V x) {
  V angle = flip(folded_asin(abs(x)), x);
  return abs(x) <= all<V>(0.5) ? all<V>(pi / 2) - angle : fma(angle, 2, x < V{} ? all<V>(pi) : V{});
}

// The angle of a point whose coordinates are not negative.
template <class V> RD_INLINE V first_quadrant(V y, V x) {
  auto is_steep = y > x;
  V slope = (is_steep ? x : y) / (is_steep ? y : x), p;
  slope = x != y ? slope : x == V{} ? V{} : all<V>(1);
  V z = slope * slope;
  if constexpr (single<V>) p = polynomial(z, -0.33333153f, 0.19993767f, -0.14211005f, 0.106658004f, -0.07551783f,
      0.043206956f, -0.01636508f, 0.00292003f);
  else p = polynomial(z, -0.3333333333333186, 0.1999999999975522, -0.14285714271343916, 0.11111110678965733,
      -0.09090901238546235, 0.07692212961191625, -0.06665860573930221, 0.05877308834910421, -0.0523923703608426,
      0.04673961290641971, -0.040926642742768554, 0.0340682597618549, -0.025827392601784353, 0.01697863935979959,
      -0.009185016827847482, 0.0038562262372471238, -0.0011641661275846836, 0.00022304406115419208,
      -2.026084490719979e-05);
  V angle = fma(slope * z, p, slope);
  return is_steep ? all<V>(pi / 2) - angle : angle;
}

template <class V> RD_INLINE V atan(V x) { return flip(first_quadrant(abs(x), all<V>(1)), x); }

template <class V> RD_INLINE V atan2(V y, V x) {
  V angle = first_quadrant(abs(y), abs(x));
  return flip(flip(all<V>(1), x) < V{} ? all<V>(pi) - angle : angle, y);
}

}  // namespace rd_math
