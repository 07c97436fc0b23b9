// Masks, and what chooses by them. A mask's lanes are as wide as those that were compared.
template <class B, int N> struct rd_mask {
  rd_truths<B, N> bits;
  template <class C> __attribute__((always_inline)) operator rd_mask<C, N>() const { return {rd_convert<C>(bits)}; }
};

// The first `count` lanes.
template <int N> struct rd_prefix : rd_mask<i32, N> { i64 count; };

#define RD_COMPARISON(op, how) \
  template <class T, int N> RD_INLINE rd_mask<rd_signed<T>, N> operator op(rd_lanes<T, N> x, rd_lanes<T, N> y) { return {rd_compare<how>(x, y)}; } \
  RD_WITH_SCALARS(op)
RD_COMPARISON(==, 0) RD_COMPARISON(<, 1) RD_COMPARISON(<=, 2) RD_COMPARISON(!=, 4)

template <int N> RD_INLINE rd_prefix<N> rd_first_lanes(i64 count) { return {rd_iota<i32, N>() < i32(count), count}; }

#define RD_MASK_OPERATOR(op, result) \
  template <class B, class C, int N> RD_INLINE rd_mask<C, N> operator op(rd_mask<B, N> x, rd_mask<C, N> y) { \
    const auto a = rd_convert<C>(x.bits), b = y.bits; \
    return {result}; \
  }
RD_MASK_OPERATOR(&, a & b) RD_MASK_OPERATOR(|, a | b) RD_MASK_OPERATOR(^, a ^ b)
RD_MASK_OPERATOR(!=, a ^ b) RD_MASK_OPERATOR(==, ~(a ^ b))

template <class B, int N> RD_INLINE rd_mask<B, N> operator!(rd_mask<B, N> x) { return {~x.bits}; }
template <int N> RD_INLINE rd_mask<i32, N> rd_splat_mask(bool x) { return {rd_all_or_none<N>(x)}; }
template <class B, int N> RD_INLINE bool rd_lane(const rd_mask<B, N>& x, i64 lane) { return rd_lane(x.bits, lane); }
template <int Part, int M, class B, int N> RD_INLINE rd_mask<B, M> rd_part(const rd_mask<B, N>& x) { return {rd_part<Part, M>(x.bits)}; }

template <class B, class T, int N> RD_INLINE rd_lanes<T, N> rd_select(rd_mask<B, N> mask, rd_lanes<T, N> a, rd_lanes<T, N> b) {
  return rd_blend(rd_convert<rd_signed<T>>(mask.bits), a, b);
}

template <class B, class C, class D, int N> RD_INLINE auto rd_select(rd_mask<B, N> mask, rd_mask<C, N> a, rd_mask<D, N> b) {
  return (mask & a) | (!mask & b);
}

template <class To, class B, int N> RD_INLINE rd_lanes<To, N> rd_convert(rd_mask<B, N> x) {
  return rd_select(x, rd_splat<To, N>(1), rd_splat<To, N>(0));
}

template <class T, int N> RD_INLINE rd_lanes<T, N> rd_abs(rd_lanes<T, N> x) {
  if constexpr (rd_is_float<T>) return rd_bitcast<T>(rd_bitcast<rd_signed<T>>(x) & rd_greatest<rd_signed<T>>);
  else return rd_select(x < T(0), -x, x);
}

template <class B, int N> RD_INLINE bool rd_any(rd_mask<B, N> x) {
  if constexpr (rd_is_split<B, N>) return rd_any(rd_mask<B, N / 2>{x.bits.low | x.bits.high});
#if defined(__aarch64__)
  else if constexpr (sizeof(x) == 16) return (((rd_vector<u64, 2>)x.bits.v)[0] | ((rd_vector<u64, 2>)x.bits.v)[1]) != 0;
#endif
  else return rd_lane_bits(x.bits) != 0;
}

template <class To, class T, int N> RD_INLINE rd_lanes<To, N> rd_truncate(rd_lanes<T, N> x) {
  if (__builtin_expect(!rd_any(!((T(rd_least<To>) <= x) & (x < T(rd_greatest<To>)))), 1)) return rd_convert<To>(x);
  const auto low = x <= T(rd_least<To>), high = T(rd_greatest<To>) <= x;
  const auto whole = rd_convert<To>(rd_select(low | high | (x != x), rd_splat<T, N>(0), x));
  return rd_select(low, rd_splat<To, N>(rd_least<To>), rd_select(high, rd_splat<To, N>(rd_greatest<To>), whole));
}

template <class B, int N> RD_INLINE i64 rd_first_lane(rd_mask<B, N> x) {
  if constexpr (!rd_is_split<B, N>) return __builtin_ctz(rd_lane_bits(x.bits));
  else return rd_any(rd_part<0, N / 2>(x)) ? rd_first_lane(rd_part<0, N / 2>(x)) : N / 2 + rd_first_lane(rd_part<1, N / 2>(x));
}

template <class B, int N> RD_INLINE i64 rd_count(rd_mask<B, N> x) {
  if constexpr (rd_is_split<B, N>) return rd_count(rd_part<0, N / 2>(x)) + rd_count(rd_part<1, N / 2>(x));
  else return __builtin_popcount(rd_lane_bits(x.bits));
}

template <int By, class B, int N> RD_INLINE rd_mask<B, N> rd_shift(rd_mask<B, N> x, bool fill) { return {rd_shift<By>(x.bits, -B(fill))}; }
template <int First, class B, int N> RD_INLINE rd_mask<B, N / 2> rd_alternate(rd_mask<B, N> x) { return {rd_as_truths(rd_alternate<First>(rd_as_lanes(x.bits)))}; }
