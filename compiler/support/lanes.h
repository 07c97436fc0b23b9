// SIMD lanes. A value wider than a register is a pair of halves, which the compiler keeps in registers of their own.
// RD_REGISTER_BYTES comes from the generated code.

// A `u8` takes 32 bits in a register.
template <class T> struct rd_held_as { typedef T type; };
template <> struct rd_held_as<u8> { typedef i32 type; };
template <class T> using rd_held = typename rd_held_as<T>::type;
template <class T> struct rd_exactly { typedef T type; };
template <class T> using rd_scalar = typename rd_exactly<T>::type;
template <class T, int N> constexpr bool rd_is_split = N * sizeof(rd_held<T>) > RD_REGISTER_BYTES;

template <class T, int N, bool = rd_is_split<T, N>> struct rd_lanes { rd_vector<rd_held<T>, N> v; };
template <class T, int N> struct rd_lanes<T, N, true> { rd_lanes<T, N / 2> low, high; };

template <int... I> struct rd_numbers {};
template <int N, int... I> struct rd_up_to : rd_up_to<N - 1, N - 1, I...> {};
template <int... I> struct rd_up_to<0, I...> : rd_numbers<I...> {};

// Lane `i` of the result is lane `Pick::from(i)` of `a` followed by `b`.
template <class Pick, class T, int N, int... I>
RD_INLINE rd_vector<T, sizeof...(I)> rd_shuffle(rd_vector<T, N> a, rd_vector<T, N> b, rd_numbers<I...>) {
#if defined(__clang__) || __GNUC__ >= 12
  return __builtin_shufflevector(a, b, Pick::from(I)...);
#else
  if constexpr (sizeof...(I) == N) return __builtin_shuffle(a, b, rd_vector<rd_signed<T>, N>{Pick::from(I)...});
  else return rd_vector<T, sizeof...(I)>{(Pick::from(I) < N ? a : b)[Pick::from(I) % N]...};
#endif
}

template <int First, int Step> struct rd_every { static constexpr int from(int i) { return First + Step * i; } };

template <int Part, int M, class T, int N> RD_INLINE rd_lanes<T, M> rd_part(const rd_lanes<T, N>& x) {
  if constexpr (M == N) return x;
  else if constexpr (!rd_is_split<T, N>) return {rd_shuffle<rd_every<Part * M, 1>, rd_held<T>, N>(x.v, x.v, rd_up_to<M>{})};
  else if constexpr (Part * M < N / 2) return rd_part<Part, M>(x.low);
  else return rd_part<Part - N / 2 / M, M>(x.high);
}

template <class T, int N> RD_INLINE rd_lanes<T, 2 * N> rd_join(const rd_lanes<T, N>& low, const rd_lanes<T, N>& high) {
  if constexpr (rd_is_split<T, 2 * N>) return {low, high};
  else return {rd_shuffle<rd_every<0, 1>, rd_held<T>, N>(low.v, high.v, rd_up_to<2 * N>{})};
}

template <class T, int... I> RD_INLINE rd_vector<T, sizeof...(I)> rd_repeat(T x, rd_numbers<I...>) {
  return rd_vector<T, sizeof...(I)>{((void)I, x)...};
}

template <class T, int N> RD_INLINE rd_lanes<T, N> rd_splat(rd_scalar<T> x) {
  if constexpr (rd_is_split<T, N>) return {rd_splat<T, N / 2>(x), rd_splat<T, N / 2>(x)};
  else return {rd_repeat(rd_held<T>(x), rd_up_to<N>{})};
}

template <class T, int First, int... I> RD_INLINE rd_vector<T, sizeof...(I)> rd_rising(rd_numbers<I...>) {
  return rd_vector<T, sizeof...(I)>{T(First + I)...};
}

template <class T, int N, int First = 0> RD_INLINE rd_lanes<T, N> rd_iota() {
  if constexpr (rd_is_split<T, N>) return {rd_iota<T, N / 2, First>(), rd_iota<T, N / 2, First + N / 2>()};
  else return {rd_rising<T, First>(rd_up_to<N>{})};
}

template <class T, int N> RD_INLINE T rd_lane(const rd_lanes<T, N>& x, i64 lane) {
  if constexpr (rd_is_split<T, N>) return lane < N / 2 ? rd_lane(x.low, lane) : rd_lane(x.high, lane - N / 2);
  else {
    const auto copy = x.v;
    return copy[lane];
  }
}

// Converts one register. The special cases are those that a compiler would do by halves, or a lane at a time.
template <class To, class T, int N> RD_INLINE rd_vector<To, N> rd_convert_register(rd_vector<T, N> x) {
  typedef rd_vector<To, N> V;
  constexpr bool widens = sizeof(To) > sizeof(T), is_to_float = rd_is_float<To> && !rd_is_float<T>;
  if constexpr (sizeof(To) < sizeof(T) && !rd_is_float<To> && !rd_is_float<T>) {
    const auto halves = (rd_vector<To, 2 * N>)x;
    return rd_shuffle<rd_every<0, 2>, To, 2 * N>(halves, halves, rd_up_to<N>{});
  }
#if defined(__AVX2__) && !defined(__clang__)
  if constexpr (widens && N >= 4 && rd_is_float<To> >= rd_is_float<T> && (!is_to_float || rd_has_sign<T>)) {
    V out;
    if constexpr (rd_is_float<T>) __asm__("vcvtps2pd %1, %0" : "=v"(out) : "vm"(x));
    else if constexpr (is_to_float) __asm__("vcvtdq2pd %1, %0" : "=v"(out) : "vm"(x));
    else if constexpr (rd_has_sign<T>) __asm__("vpmovsxdq %1, %0" : "=v"(out) : "vm"(x));
    else __asm__("vpmovzxdq %1, %0" : "=v"(out) : "vm"(x));
    return __builtin_constant_p(x[0]) ? __builtin_convertvector(x, V) : out;
  }
#elif defined(__aarch64__) && !defined(__clang__)
  if constexpr (widens && is_to_float) return __builtin_convertvector(__builtin_convertvector(x, rd_vector<i64, N>), V);
  if constexpr (widens && rd_is_float<To> && rd_is_float<T> && N == 2) {
    V out;
    __asm__("fcvtl %0.2d, %1.2s" : "=w"(out) : "w"(x));
    return out;
  }
#endif
#if defined(__x86_64__) && !defined(__AVX512DQ__)
  if constexpr (is_to_float && sizeof(T) == 8 && sizeof(To) == 8) {
    // Each half becomes the fraction of a power of two. Taking those away is exact, so only the sum rounds.
    const auto word = (rd_vector<u64, N>)x ^ u64(rd_least<T>);
    const V high = V(word >> 32 | 0x4530000000000000), low = V((word & 0xffffffff) | 0x4330000000000000);
    return high - (0x1p84 + 0x1p52 - f64(rd_least<T>)) + low;
  }
#endif
  return __builtin_convertvector(x, V);
}

template <class To, class T, int N> RD_INLINE rd_lanes<To, N> rd_convert(const rd_lanes<T, N>& x) {
  if constexpr (rd_is_split<T, N> && !rd_is_split<To, N> && !rd_is_float<To> && !rd_is_float<T> && sizeof(To) == 4) {
    return {rd_shuffle<rd_every<0, 2>, To, N>((rd_vector<To, N>)x.low.v, (rd_vector<To, N>)x.high.v, rd_up_to<N>{})};
  } else if constexpr (rd_is_split<T, N> || rd_is_split<To, N>) {
    return rd_join(rd_convert<To>(rd_part<0, N / 2>(x)), rd_convert<To>(rd_part<1, N / 2>(x)));
  } else {
    const auto converted = rd_convert_register<rd_held<To>, rd_held<T>, N>(x.v);
    if constexpr (sizeof(To) == 1) return {converted & 255};
    else return {converted};
  }
}

template <class To, class T, int N> RD_INLINE rd_lanes<To, N> rd_bitcast(rd_lanes<T, N> x) {
  if constexpr (rd_is_split<T, N>) return {rd_bitcast<To>(x.low), rd_bitcast<To>(x.high)};
  else return {(rd_vector<rd_held<To>, N>)x.v};
}

// `result` is an expression of the registers `a` and `b`.
#define RD_UNARY(name, result) \
  template <class T, int N> RD_INLINE rd_lanes<T, N> name(rd_lanes<T, N> x) { \
    if constexpr (rd_is_split<T, N>) return {name(x.low), name(x.high)}; \
    else { const auto a = x.v; if constexpr (sizeof(T) == 1) return {(result) & 255}; else return {result}; } \
  }
#define RD_BINARY(name, result) \
  template <class T, int N> RD_INLINE rd_lanes<T, N> name(rd_lanes<T, N> x, rd_lanes<T, N> y) { \
    if constexpr (rd_is_split<T, N>) return {name(x.low, y.low), name(x.high, y.high)}; \
    else { const auto a = x.v, b = y.v; if constexpr (sizeof(T) == 1) return {(result) & 255}; else return {result}; } \
  }
#define RD_WITH_SCALARS(op) \
  template <class T, int N> RD_INLINE auto operator op(rd_lanes<T, N> x, rd_scalar<T> y) { return x op rd_splat<T, N>(y); } \
  template <class T, int N> RD_INLINE auto operator op(rd_scalar<T> x, rd_lanes<T, N> y) { return rd_splat<T, N>(x) op y; }
#define RD_OPERATOR(op) RD_BINARY(operator op, a op b) RD_WITH_SCALARS(op)

// Adds neighbouring bits, then pairs, then nibbles, then bytes. Each mask also clears what a signed shift brings in.
template <class V> RD_INLINE V rd_count_bits(V a) {
  using Lane = decltype(+a[0]);
#ifdef __AVX512VPOPCNTDQ__
  if constexpr (sizeof(V) == 64) {
    if constexpr (sizeof(Lane) == 4) asm("vpopcntd %0, %0" : "+v"(a));
    else asm("vpopcntq %0, %0" : "+v"(a));
    return a;
  }
#elif defined(__AVX512BW__)
  // A built library cannot count on that instruction. A table of each nibble's count takes half the steps of those below.
  if constexpr (sizeof(V) == 64) {
    typedef u64 Words __attribute__((vector_size(64)));
    constexpr u64 first = 0x0302020102010100, second = 0x0403030203020201, ones = 0x0101010101010101;
    const Words table = {first, second, first, second, first, second, first, second};
    Words low = (Words)a & 15 * ones, high = (Words)a >> 4 & 15 * ones;
    asm("vpshufb %0, %1, %0" : "+v"(low) : "v"(table));
    asm("vpshufb %0, %1, %0" : "+v"(high) : "v"(table));
    Words sums = low + high;
    if constexpr (sizeof(Lane) == 4) {
      asm("vpmaddubsw %1, %0, %0" : "+v"(sums) : "v"(Words{} + ones));
      asm("vpmaddwd %1, %0, %0" : "+v"(sums) : "v"(Words{} + 0x0001000100010001));
    } else {
      asm("vpsadbw %1, %0, %0" : "+v"(sums) : "v"(Words{}));
    }
    return (V)sums;
  }
#endif
  a = (a & Lane(0x5555555555555555)) + (a >> 1 & Lane(0x5555555555555555));
  a = (a & Lane(0x3333333333333333)) + (a >> 2 & Lane(0x3333333333333333));
  a = (a + (a >> 4)) & Lane(0x0f0f0f0f0f0f0f0f);
  a += a >> 8;
  a += a >> 16;
  if constexpr (sizeof(Lane) == 8) a += a >> 32;
  return a & 127;
}

RD_OPERATOR(/)

// For `u64`s below 2^32, which g++ cannot know that they are.
template <class V> RD_INLINE V rd_product_of_halves(V a, V b) {
#if defined(__AVX2__) && !defined(__clang__)
  V product;
  __asm__("vpmuludq %2, %1, %0" : "=v"(product) : "v"(a), "vm"(b));
  return product;
#elif defined(__SSE2__) && !defined(__clang__)
  return (V)__builtin_ia32_pmuludq128((rd_vector<i32, 4>)a, (rd_vector<i32, 4>)b);
#elif defined(__aarch64__) && !defined(__clang__)
  typedef rd_vector<u32, 2> Halves;
  V product;
  __asm__("umull %0.2d, %1.2s, %2.2s" : "=w"(product) : "w"(__builtin_convertvector(a, Halves)), "w"(__builtin_convertvector(b, Halves)));
  return product;
#else
  return a * b;
#endif
}

// The instruction gives `b` if either is NaN, so a mask keeps a NaN in `a`.
template <bool greatest, class T, class V> RD_INLINE V rd_extreme(V a, V b) {
#ifdef __AVX512VL__
  if constexpr (rd_is_float<T> && sizeof(V) >= 16) {
    unsigned short is_number;
#define RD_EXTREME(name, type) \
  __asm__("vcmpord" type " %0, %0, %1\n" name type " %2, %0, %0%{%1%}" : "+v"(a), "=&Yk"(is_number) : "v"(b))
    if constexpr (greatest && sizeof(T) == 4) RD_EXTREME("vmax", "ps");
    else if constexpr (greatest) RD_EXTREME("vmax", "pd");
    else if constexpr (sizeof(T) == 4) RD_EXTREME("vmin", "ps");
    else RD_EXTREME("vmin", "pd");
    return a;
  }
#endif
  return greatest ? rd_max(a, b) : rd_min(a, b);
}

RD_OPERATOR(+) RD_OPERATOR(-) RD_OPERATOR(*) RD_OPERATOR(&) RD_OPERATOR(|) RD_OPERATOR(^)
RD_UNARY(operator-, -a)
RD_UNARY(operator~, ~a)
RD_BINARY(rd_narrow_mul, rd_product_of_halves(a, b))
RD_UNARY(rd_popcount, rd_count_bits(a))
RD_BINARY(rd_min, (rd_extreme<false, T>(a, b)))
RD_BINARY(rd_max, (rd_extreme<true, T>(a, b)))
RD_BINARY(rd_shl, a << (b & T(8 * sizeof(T) - 1)))
RD_BINARY(rd_shr, a >> (b & T(8 * sizeof(T) - 1)))

// The last `By` lanes of `before`, a power of two, and then the first lanes of `x`.
template <int By, class T, int N> RD_INLINE rd_lanes<T, N> rd_slide(rd_lanes<T, N> before, rd_lanes<T, N> x) {
  if constexpr (!rd_is_split<T, N>) return {rd_shuffle<rd_every<N - By, 1>, rd_held<T>, N>(before.v, x.v, rd_up_to<N>{})};
  else if constexpr (By == N) return before;
  else return {rd_slide<By>(before.high, x.low), rd_slide<By>(x.low, x.high)};
}

template <int By, class T, int N> RD_INLINE rd_lanes<T, N> rd_shift(rd_lanes<T, N> x, rd_scalar<T> fill) { return rd_slide<By>(rd_splat<T, N>(fill), x); }

template <int First, class T, int N> RD_INLINE rd_lanes<T, N / 2> rd_alternate(rd_lanes<T, N> x) {
  if constexpr (!rd_is_split<T, N>) return {rd_shuffle<rd_every<First, 2>, rd_held<T>, N>(x.v, x.v, rd_up_to<N / 2>{})};
  else if constexpr (rd_is_split<T, N / 2>) return {rd_alternate<First>(x.low), rd_alternate<First>(x.high)};
  else return {rd_shuffle<rd_every<First, 2>, rd_held<T>, N / 2>(x.low.v, x.high.v, rd_up_to<N / 2>{})};
}
