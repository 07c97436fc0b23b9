// A truth for each SIMD lane, split into registers as lanes of `B` are.

#if defined(__AVX512VL__) && defined(__AVX512DQ__) && defined(__AVX512BW__) && !defined(__clang__)
// A bit each. Given whole lanes, g++ would keep moving them in and out of the mask registers.
template <int N> struct rd_bits_for { typedef unsigned char type; };
template <> struct rd_bits_for<16> { typedef unsigned short type; };
template <class B, int N, bool = rd_is_split<B, N>> struct rd_truths { typename rd_bits_for<N>::type bits; };
template <class B, int N> struct rd_truths<B, N, true> { rd_truths<B, N / 2> low, high; };

template <class B, int N> RD_INLINE rd_truths<B, N> rd_truths_of(u64 bits) {
  if constexpr (rd_is_split<B, N>) return {rd_truths_of<B, N / 2>(bits), rd_truths_of<B, N / 2>(bits >> N / 2)};
  else return {typename rd_bits_for<N>::type(bits & ((1 << N) - 1))};
}

template <int N> RD_INLINE rd_truths<i32, N> rd_all_or_none(bool x) { return rd_truths_of<i32, N>(-u64(x)); }

template <class B, int N> RD_INLINE unsigned rd_lane_bits(rd_truths<B, N> x) { return x.bits; }

#define RD_TRUTH_OPERATOR(op) \
  template <class B, int N> RD_INLINE rd_truths<B, N> operator op(rd_truths<B, N> x, rd_truths<B, N> y) { \
    if constexpr (rd_is_split<B, N>) return {x.low op y.low, x.high op y.high}; \
    else return rd_truths_of<B, N>(x.bits op y.bits); \
  }
RD_TRUTH_OPERATOR(&) RD_TRUTH_OPERATOR(|) RD_TRUTH_OPERATOR(^)

template <class B, int N> RD_INLINE rd_truths<B, N> operator~(rd_truths<B, N> x) { return x ^ rd_truths_of<B, N>(~0ULL); }

template <int Part, int M, class B, int N> RD_INLINE rd_truths<B, M> rd_part(const rd_truths<B, N>& x) {
  if constexpr (M == N) return x;
  else if constexpr (!rd_is_split<B, N>) {
    // A plain shift would go through a general register, and the builtin hides constants.
    if constexpr (N == 16 && Part > 0)
      if (!__builtin_constant_p(x.bits)) return rd_truths_of<B, M>(__builtin_ia32_kshiftrihi(x.bits, Part * M));
    return rd_truths_of<B, M>(x.bits >> Part * M);
  } else if constexpr (Part * M < N / 2) return rd_part<Part, M>(x.low);
  else return rd_part<Part - N / 2 / M, M>(x.high);
}

template <class C, class B, int N> RD_INLINE rd_truths<C, N> rd_convert(const rd_truths<B, N>& x) {
  if constexpr (rd_is_split<C, N>) return {rd_convert<C>(rd_part<0, N / 2>(x)), rd_convert<C>(rd_part<1, N / 2>(x))};
  else if constexpr (rd_is_split<B, N>) return {__builtin_ia32_kunpckhi(x.high.bits, x.low.bits)};
  else return {x.bits};
}

template <class B, int N> RD_INLINE u64 rd_all_bits(rd_truths<B, N> x) {
  if constexpr (rd_is_split<B, N>) return rd_all_bits(x.low) | rd_all_bits(x.high) << N / 2;
  else return x.bits;
}

template <class B, int N> RD_INLINE bool rd_lane(rd_truths<B, N> x, i64 lane) { return rd_all_bits(x) >> lane & 1; }
template <int By, class B, int N> RD_INLINE rd_truths<B, N> rd_shift(rd_truths<B, N> x, rd_scalar<B> fill) {
  return rd_truths_of<B, N>(rd_all_bits(x) << By | (fill & ((1ULL << By) - 1)));
}

// One register, or less than the least, which is then filled up.
#define RD_BY_WIDTH(V, call) \
  if constexpr (sizeof(V) == 64) call(512); \
  else if constexpr (sizeof(V) == 32) call(256); \
  else call(128)

template <class T, int N> RD_INLINE auto rd_padded(rd_lanes<T, N> x) {
  if constexpr (sizeof x >= 16) return x;
  else return rd_padded(rd_join(x, x));
}

// The instructions number the comparisons: equal, less and at most are 0 to 2, and unequal is 4.
template <int How, class T, int N> RD_INLINE rd_truths<rd_signed<T>, N> rd_compare(rd_lanes<T, N> x, rd_lanes<T, N> y) {
  if constexpr (rd_is_split<T, N>) return {rd_compare<How>(x.low, y.low), rd_compare<How>(x.high, y.high)};
  else {
    const auto a = rd_padded(x).v, b = rd_padded(y).v;
    typedef rd_vector<rd_signed<T>, sizeof a / sizeof a[0]> V;
    typename rd_bits_for<N>::type bits;
#define RD_COMPARE(width) \
  if constexpr (rd_is_float<T> && sizeof(T) == 4 && width == 512) bits = __builtin_ia32_cmpps512_mask(a, b, How, -1, 4); \
  else if constexpr (rd_is_float<T> && width == 512) bits = __builtin_ia32_cmppd512_mask(a, b, How, -1, 4); \
  else if constexpr (rd_is_float<T> && sizeof(T) == 4 && width == 256) bits = __builtin_ia32_cmpps256_mask(a, b, How, -1); \
  else if constexpr (rd_is_float<T> && width == 256) bits = __builtin_ia32_cmppd256_mask(a, b, How, -1); \
  else if constexpr (rd_is_float<T> && sizeof(T) == 4) bits = __builtin_ia32_cmpps128_mask(a, b, How, -1); \
  else if constexpr (rd_is_float<T>) bits = __builtin_ia32_cmppd128_mask(a, b, How, -1); \
  else if constexpr (sizeof(T) == 8 && rd_has_sign<T>) bits = __builtin_ia32_cmpq##width##_mask(V(a), V(b), How, -1); \
  else if constexpr (sizeof(T) == 8) bits = __builtin_ia32_ucmpq##width##_mask(V(a), V(b), How, -1); \
  else if constexpr (rd_has_sign<T>) bits = __builtin_ia32_cmpd##width##_mask(V(a), V(b), How, -1); \
  else bits = __builtin_ia32_ucmpd##width##_mask(V(a), V(b), How, -1)
    RD_BY_WIDTH(a, RD_COMPARE);
    return rd_truths_of<rd_signed<T>, N>(bits);
  }
}

template <class T, int N> RD_INLINE rd_lanes<T, N> rd_blend(rd_truths<rd_signed<T>, N> truths, rd_lanes<T, N> x, rd_lanes<T, N> y) {
  if constexpr (rd_is_split<T, N>) return {rd_blend(truths.low, x.low, y.low), rd_blend(truths.high, x.high, y.high)};
  else {
    auto out = rd_padded(y);
    const auto a = rd_padded(x).v;
    typedef rd_vector<rd_signed<T>, sizeof a / sizeof a[0]> V;
#define RD_BLEND(width) \
  if constexpr (rd_is_float<T> && sizeof(T) == 4) out.v = __builtin_ia32_movaps##width##_mask(a, out.v, truths.bits); \
  else if constexpr (rd_is_float<T>) out.v = __builtin_ia32_movapd##width##_mask(a, out.v, truths.bits); \
  else if constexpr (sizeof(T) == 8) out.v = decltype(out.v)(__builtin_ia32_movdqa64_##width##_mask(V(a), V(out.v), truths.bits)); \
  else out.v = decltype(out.v)(__builtin_ia32_movdqa32_##width##_mask(V(a), V(out.v), truths.bits))
    RD_BY_WIDTH(a, RD_BLEND);
    return rd_part<0, N>(out);
  }
}

template <class B, int N> RD_INLINE rd_lanes<B, N> rd_as_lanes(rd_truths<B, N> x) { return rd_blend(x, rd_splat<B, N>(-1), rd_splat<B, N>(0)); }
template <class B, int N> RD_INLINE rd_truths<B, N> rd_as_truths(rd_lanes<B, N> x) { return rd_compare<1>(x, rd_splat<B, N>(0)); }

#else
// A true lane has all its bits set.
template <class B, int N> using rd_truths = rd_lanes<B, N>;

template <int N> RD_INLINE rd_truths<i32, N> rd_all_or_none(bool x) { return rd_splat<i32, N>(-i32(x)); }
template <class B, int N> RD_INLINE rd_lanes<B, N> rd_as_lanes(rd_truths<B, N> x) { return x; }
template <class B, int N> RD_INLINE rd_truths<B, N> rd_as_truths(rd_lanes<B, N> x) { return x; }

template <int How, class T, int N> RD_INLINE rd_truths<rd_signed<T>, N> rd_compare(rd_lanes<T, N> x, rd_lanes<T, N> y) {
  typedef rd_vector<rd_signed<T>, N> V;
  if constexpr (rd_is_split<T, N>) return {rd_compare<How>(x.low, y.low), rd_compare<How>(x.high, y.high)};
  else return {How == 0 ? V(x.v == y.v) : How == 1 ? V(x.v < y.v) : How == 2 ? V(x.v <= y.v) : V(x.v != y.v)};
}

template <class T, int N> RD_INLINE rd_lanes<T, N> rd_blend(rd_truths<rd_signed<T>, N> bits, rd_lanes<T, N> a, rd_lanes<T, N> b) {
  if constexpr (rd_is_split<T, N>) return {rd_blend(bits.low, a.low, b.low), rd_blend(bits.high, a.high, b.high)};
  else return {bits.v ? a.v : b.v};
}

// A bit for each lane of one register.
template <class B, int N> RD_INLINE unsigned rd_lane_bits(rd_lanes<B, N> x) {
  constexpr int bytes = sizeof(B) * N;
#if defined(__AVX512DQ__)
  if constexpr (bytes == 64 && N == 16) return __builtin_ia32_cvtd2mask512(x.v);
  if constexpr (bytes == 64 && N == 8) return __builtin_ia32_cvtq2mask512(x.v);
#endif
#if defined(__AVX__)
  if constexpr (bytes == 32 && N == 8) return __builtin_ia32_movmskps256((rd_vector<f32, 8>)x.v);
  if constexpr (bytes == 32 && N == 4) return __builtin_ia32_movmskpd256((rd_vector<f64, 4>)x.v);
#endif
#if defined(__SSE2__)
  if constexpr (bytes == 16 && N == 4) return __builtin_ia32_movmskps((rd_vector<f32, 4>)x.v);
  if constexpr (bytes == 16 && N == 2) return __builtin_ia32_movmskpd((rd_vector<f64, 2>)x.v);
#endif
  unsigned bits = 0;
  for (int lane = 0; lane < N; lane++) bits |= unsigned(x.v[lane]) & 1u << lane;
  return bits;
}
#endif
