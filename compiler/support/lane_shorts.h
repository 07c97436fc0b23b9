// 16-bit lanes, which travel in pairs as the lanes of a `u32` vector. A truth is 0 or -1.
template <bool Signed> struct rd_short_of { typedef short type; };
template <> struct rd_short_of<false> { typedef unsigned short type; };
template <bool Signed, int N> using rd_shorts = rd_vector<typename rd_short_of<Signed>::type, 2 * N>;

template <int N> RD_INLINE rd_lanes<u32, N> rd_short_splat(i32 x) { return rd_splat<u32, N>((u32(x) & 0xffff) * 0x10001); }

template <int N> RD_INLINE rd_lanes<u32, N> rd_short_load(const u8* from) {
  if constexpr (rd_is_split<u32, N>) return {rd_short_load<N / 2>(from), rd_short_load<N / 2>(from + N)};
  else {
    const auto& bytes = *reinterpret_cast<const typename rd_unaligned<u8, 2 * N>::type*>(from);
    // g++ would convert by halves.
#if defined(__AVX512BW__) && !defined(__clang__)
    if constexpr (N == 16) return {(rd_vector<u32, N>)__builtin_ia32_pmovzxbw512_mask((rd_vector<char, 32>)bytes, rd_shorts<true, N>{}, -1)};
#endif
#if defined(__AVX2__) && !defined(__clang__)
    if constexpr (N == 8) return {(rd_vector<u32, N>)__builtin_ia32_pmovzxbw256((rd_vector<char, 16>)bytes)};
#endif
    return {(rd_vector<u32, N>)__builtin_convertvector(bytes, rd_shorts<true, N>)};
  }
}

template <int N> RD_INLINE void rd_short_store(u8* to, rd_lanes<u32, N> x) {
  if constexpr (rd_is_split<u32, N>) rd_short_store(to, x.low), rd_short_store(to + N, x.high);
  else *reinterpret_cast<typename rd_unaligned<u8, 2 * N>::type*>(to) = __builtin_convertvector((rd_shorts<true, N>)x.v, rd_vector<u8, 2 * N>);
}

template <bool Signed, int N> RD_INLINE rd_lanes<i32, 2 * N> rd_short_widen(rd_lanes<u32, N> x) {
  if constexpr (rd_is_split<u32, N>) return {rd_short_widen<Signed>(x.low), rd_short_widen<Signed>(x.high)};
  else {
    const auto half = [](auto part) { return rd_lanes<i32, N>{__builtin_convertvector((rd_shorts<Signed, N / 2>)part.v, rd_vector<i32, N>)}; };
    return rd_join(half(rd_part<0, N / 2>(x)), half(rd_part<1, N / 2>(x)));
  }
}

#define RD_SHORT(name, result) \
  template <bool Signed, int N> RD_INLINE rd_lanes<u32, N> rd_short_##name(rd_lanes<u32, N> x, rd_lanes<u32, N> y) { \
    if constexpr (rd_is_split<u32, N>) return {rd_short_##name<Signed>(x.low, y.low), rd_short_##name<Signed>(x.high, y.high)}; \
    else { const auto a = (rd_shorts<Signed, N>)x.v, b = (rd_shorts<Signed, N>)y.v; return {(rd_vector<u32, N>)(result)}; } \
  }
RD_SHORT(add, a + b) RD_SHORT(sub, a - b) RD_SHORT(mul, a * b) RD_SHORT(shr, a >> b[0])
RD_SHORT(and, a & b) RD_SHORT(or, a | b) RD_SHORT(xor, a ^ b)
RD_SHORT(min, a < b ? a : b) RD_SHORT(max, a > b ? a : b)
RD_SHORT(eq, a == b) RD_SHORT(ne, a != b) RD_SHORT(lt, a < b) RD_SHORT(le, a <= b)

template <int N> RD_INLINE rd_lanes<u32, N> rd_short_select(rd_lanes<u32, N> truths, rd_lanes<u32, N> a, rd_lanes<u32, N> b) {
  return (truths & a) | (~truths & b);
}
