// Integer division in SIMD lanes, for which processors have no instruction. It rounds down, and gives 0 for a zero divisor.

// With a constant divisor, this becomes products and shifts. Otherwise an `f64` holds a 32-bit quotient's whole part.
template <class T, class V> RD_INLINE V rd_divide(V a, V b) {
  constexpr int N = sizeof(V) / sizeof(a[0]);
  if constexpr (sizeof(a[0]) == 4 && N > 1) {
    typedef rd_lanes<rd_held<T>, N> Narrow;
    if (!__builtin_constant_p(b[0])) return rd_convert<rd_held<T>>(rd_convert<f64>(Narrow{a}) / rd_convert<f64>(Narrow{b})).v;
  }
  return a / b;
}

template <class T, class V> RD_INLINE V rd_quotient(V a, V b) {
  const V zero = {}, safe = b == 0 ? zero + 1 : b;
  if constexpr (!rd_has_sign<T>) return b == 0 ? zero : rd_divide<T>(a, safe);
  else {
    const V divisor = b == -1 ? zero + 1 : safe, whole = rd_divide<T>(a, divisor);
    return b == 0 ? zero : b == -1 ? -a : whole + V((whole * divisor != a) & ((a ^ b) < 0));
  }
}

RD_BINARY(rd_any_quotient, rd_quotient<T>(a, b))
RD_BINARY(rd_any_remainder, b == 0 ? b : a - rd_quotient<T>(a, b) * b)

// Adding this to a float of up to 2^51 rounds it, and leaves the integer in the low bits.
constexpr f64 rd_rounder = 0x1.8p52;
constexpr i64 rd_rounder_bits = 0x4338000000000000;

template <class T, int N> RD_INLINE rd_lanes<f64, N> rd_small_to_float(rd_lanes<T, N> x) {
  return rd_bitcast<f64>(x + T(rd_rounder_bits)) - rd_rounder;
}

// Within 2^50, a product with the reciprocal rounds to the quotient or to one more, and the remainder is exact.
template <bool remainder, class T, int N> RD_INLINE rd_lanes<T, N> rd_divide_lanes(rd_lanes<T, N> a, rd_lanes<T, N> b) {
  if constexpr (sizeof(T) == 8) {
    const auto high_bits = ((a + T(rd_has_sign<T> ? 1LL << 49 : 0)) | (b - T(1))) & T(-(1LL << 50));
    if (__builtin_expect(!rd_any(high_bits != T(0)), 1)) {
      const auto top = rd_small_to_float(a), bottom = rd_small_to_float(b);
      const auto times = top * (1.0 / bottom) + rd_rounder, left = top - (times - rd_rounder) * bottom;
      const auto nearest = rd_bitcast<T>(remainder ? left + rd_rounder : times) - T(rd_rounder_bits);
      return rd_select(left < 0.0, remainder ? nearest + b : nearest - T(1), nearest);
    }
  }
  return remainder ? rd_any_remainder(a, b) : rd_any_quotient(a, b);
}

template <class T, int N> RD_INLINE rd_lanes<T, N> rd_floordiv(rd_lanes<T, N> a, rd_lanes<T, N> b) { return rd_divide_lanes<false>(a, b); }
template <class T, int N> RD_INLINE rd_lanes<T, N> rd_mod(rd_lanes<T, N> a, rd_lanes<T, N> b) {
  if constexpr (sizeof(T) == 8 && rd_has_sign<T>) {
    // A place on a ring is mostly on it, and seldom more than one turn out.
    if (!rd_any(rd_bitcast<u64>(rd_max(b, rd_splat<T, N>(0))) <= rd_bitcast<u64>(a))) return a;
    const auto near = rd_select(a < T(0), a + b, rd_select(a < b, a, a - b));
    if (!rd_any((near | b | (b - T(1) - near)) < T(0))) return near;
  }
  return rd_divide_lanes<true>(a, b);
}
