// What the functions of math.h are built from: constants, single instructions and polynomials, on one register.

#if defined(__AVX512VL__)
#define RD_REGISTER_BYTES 64
#define RD_REGISTER "v"
#elif defined(__AVX__)
#define RD_REGISTER_BYTES 32
#define RD_REGISTER "x"
#else
#define RD_REGISTER_BYTES 16
#endif

// Sets `out` by one instruction. Unlike their builtins, this is the same for both compilers and for every width.
#define RD_X86(name, operands, ...)                                                           \
  if constexpr (single<V>) __asm__(name "ps " operands : "=" RD_REGISTER(out) : __VA_ARGS__); \
  else __asm__(name "pd " operands : "=" RD_REGISTER(out) : __VA_ARGS__)
#define RD_ARM(name)                                                           \
  if constexpr (single<V>) __asm__(name " %0.4s, %1.4s" : "=w"(out) : "w"(x)); \
  else __asm__(name " %0.2d, %1.2d" : "=w"(out) : "w"(x))

// The C library's function for this type, on scalars.
#define RD_LIBRARY(name, ...) (single<V> ? __builtin_##name##f(__VA_ARGS__) : __builtin_##name(__VA_ARGS__))

namespace rd_math {

template <class V> auto element_of(V x, int) -> decltype(+x[0]);
template <class T> T element_of(T, long);
template <class V> using element = decltype(element_of(V{}, 0));
template <class V> constexpr int lanes = sizeof(V) / sizeof(element<V>);
template <class V> constexpr bool single = sizeof(element<V>) == 4;

template <bool is_single> struct word_of { typedef u64 type; };
template <> struct word_of<true> { typedef u32 type; };
template <class V> using word = typename word_of<single<V>>::type;
template <class V> using words = rd_vector<word<V>, lanes<V>>;

template <class V> constexpr int fraction_bits = single<V> ? 23 : 52;
template <class V> constexpr int bias = single<V> ? 127 : 1023;
template <class V> constexpr word<V> sign_bit = word<V>(1) << (8 * sizeof(word<V>) - 1);
// Floats from here on are integers. Adding `rounder` to a small one rounds it, and leaves it in the low bits.
template <class V> constexpr f64 whole = single<V> ? 0x1p23 : 0x1p52;
template <class V> constexpr f64 rounder = 1.5 * whole<V>;
// An exponent times the first part is exact.
template <class V> constexpr f64 ln2_high = single<V> ? 0x1.62e4p-1 : 0x1.62e42fefa3p-1;
template <class V> constexpr f64 ln2_low = single<V> ? 1.4286068203094173e-06 : 2.8235290563031577e-13;
// Beyond this, `exp` is infinite or 0.
template <class V> constexpr f64 exp_limit = single<V> ? 105 : 747;
constexpr f64 infinity = __builtin_inf(), not_a_number = __builtin_nan("");
constexpr f64 pi = 3.141592653589793, log2_e = 1.4426950408889634;

#if defined(__FMA__) || defined(__aarch64__)
constexpr bool has_fma = true;
#else
constexpr bool has_fma = false;
#endif

template <class V> RD_INLINE V all(f64 x) { return element<V>(x) - V{}; }
template <class V> RD_INLINE words<V> bits(V x) { return (words<V>)x; }
template <class V> RD_INLINE V abs(V x) { return (V)(bits(x) & ~sign_bit<V>); }
// `x`, negated where `sign` has its top bit set.
template <class V, class S> RD_INLINE V flip(V x, S sign) { return (V)(bits(x) ^ ((words<V>)sign & sign_bit<V>)); }

template <class V> RD_INLINE V fma(V a, V b, V c) {
  if constexpr (!has_fma) return a * b + c;
#if __has_builtin(__builtin_elementwise_fma)
  else return __builtin_elementwise_fma(a, b, c);
#elif defined(__x86_64__)
#if RD_REGISTER_BYTES == 64
  else if constexpr (sizeof(V) == 64 && single<V>) return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4);
  else if constexpr (sizeof(V) == 64) return __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4);
#endif
#ifdef __FMA__
  else if constexpr (sizeof(V) == 32 && single<V>) return __builtin_ia32_vfmaddps256(a, b, c);
  else if constexpr (sizeof(V) == 32) return __builtin_ia32_vfmaddpd256(a, b, c);
  else if constexpr (single<V>) return __builtin_ia32_vfmaddps(a, b, c);
  else return __builtin_ia32_vfmaddpd(a, b, c);
#endif
#elif defined(__aarch64__)
  else {
    if constexpr (single<V>) __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
    else __asm__("fmla %0.2d, %1.2d, %2.2d" : "+w"(c) : "w"(a), "w"(b));
    return c;
  }
#endif
}
template <class V> RD_INLINE V fma(V a, f64 b, V c) { return fma(a, all<V>(b), c); }
template <class V> RD_INLINE V fma(V a, V b, f64 c) { return fma(a, b, all<V>(c)); }
template <class V> RD_INLINE V fma(V a, f64 b, f64 c) { return fma(a, all<V>(b), all<V>(c)); }

// These two keep a NaN in `x`.
template <class V> RD_INLINE V at_most(V x, f64 limit) {
  V out = all<V>(limit);
#ifdef __AVX__
  RD_X86("vmin", "%2, %1, %0", RD_REGISTER(out), RD_REGISTER(x));
  return out;
#else
  return out < x ? out : x;
#endif
}

template <class V> RD_INLINE V at_least(V x, f64 limit) {
  V out = all<V>(limit);
#ifdef __AVX__
  RD_X86("vmax", "%2, %1, %0", RD_REGISTER(out), RD_REGISTER(x));
  return out;
#else
  return out > x ? out : x;
#endif
}

// The greater of the two, or `least` for a NaN.
template <class V> RD_INLINE V number_or(V x, f64 least) {
  V out = all<V>(least);
#ifdef __AVX__
  RD_X86("vmax", "%2, %1, %0", RD_REGISTER(x), RD_REGISTER(out));
  return out;
#else
  return x > out ? x : out;
#endif
}

// Whether no lane reaches `limit` or is NaN.
template <class V> RD_INLINE bool all_below(V x, f64 limit) {
  V bound = all<V>(limit);
#if RD_REGISTER_BYTES == 64
  if constexpr (sizeof(V) == 64 && single<V>) return !__builtin_ia32_cmpps512_mask(x, bound, 21, -1, 4);
  if constexpr (sizeof(V) == 64 && !single<V>) return !__builtin_ia32_cmppd512_mask(x, bound, 21, -1, 4);
#endif
#ifdef __AVX__
  if constexpr (sizeof(V) == 32) return __builtin_ia32_movmskps256((rd_vector<f32, 8>)(x < bound)) == 0xff;
#endif
  if constexpr (sizeof(V) == 16) {
    auto halves = (rd_vector<i64, sizeof(V) / 8>)(x < bound);
    return (halves[0] & halves[1]) == -1;
  }
}

template <class V> RD_INLINE V sqrt(V x) {
  V out = x;
#if defined(__AVX__)
  RD_X86("vsqrt", "%1, %0", RD_REGISTER(x));
#elif defined(__aarch64__)
  RD_ARM("fsqrt");
#elif defined(__SSE2__)
  if constexpr (single<V>) out = __builtin_ia32_sqrtps(x);
  else out = __builtin_ia32_sqrtpd(x);
#else
  for (int lane = 0; lane < lanes<V>; lane++) out[lane] = RD_LIBRARY(sqrt, x[lane]);
#endif
  return out;
}

enum { nearest, down, up };

template <int direction, class V> RD_INLINE V to_integer(V x) {
  V out;
#if defined(__AVX512VL__)
  RD_X86("vrndscale", "%2, %1, %0", "v"(x), "n"(8 + direction));
#elif defined(__AVX__)
  RD_X86("vround", "%2, %1, %0", "x"(x), "n"(8 + direction));
#elif defined(__aarch64__)
  if constexpr (direction == nearest) { RD_ARM("frintn"); }
  if constexpr (direction == down) { RD_ARM("frintm"); }
  if constexpr (direction == up) { RD_ARM("frintp"); }
#else
  V big = all<V>(whole<V>), one = all<V>(1);
  out = abs(x) < big ? flip(abs(x) + big - big, x) : x;
  if constexpr (direction == down) out = out > x ? out - one : out;
  if constexpr (direction == up) out = out < x ? flip(abs(out + one), x) : out;
#endif
  return out;
}
template <class V> RD_INLINE V round(V x) { return to_integer<nearest>(x); }
template <class V> RD_INLINE V floor(V x) { return to_integer<down>(x); }
template <class V> RD_INLINE V ceil(V x) { return to_integer<up>(x); }

// 2^n, for an integer that is a normal float's exponent.
template <class V> RD_INLINE V two_to(V n) { return (V)(bits(n + all<V>(rounder<V> + bias<V>)) << fraction_bits<V>); }

// x 2^n, for an integer of up to twice that size.
template <class V> RD_INLINE V scale(V x, V n) {
#ifdef __AVX512VL__
  V out;
  RD_X86("vscalef", "%2, %1, %0", "v"(x), "v"(n));
  return out;
#else
  words<V> both = bits(n + all<V>(rounder<V> + 2 * bias<V>)), half = both >> 1;
  return x * (V)(half << fraction_bits<V>) * (V)((both - half) << fraction_bits<V>);
#endif
}

template <class V> struct pair { V first, second; };

// The e and f for which x = 2^e (1 + f), with f in [-1/4, 1/2). If log x is not finite, it is e + f.
template <class V> RD_INLINE pair<V> exponent_and_fraction(V x) {
  V exponent, mantissa;
#ifdef __AVX512VL__
  V out;
  RD_X86("vgetmant", "$15, %1, %0", "v"(x));
  mantissa = out;
  RD_X86("vgetexp", "%1, %0", "v"(x));
  exponent = mantissa < all<V>(1) ? out + all<V>(1) : out;
#else
  auto is_small = x < all<V>(0x1p-64);
  words<V> least = bits(all<V>(0.75)), moved = bits(is_small ? x * all<V>(0x1p64) : x) + (bits(all<V>(1)) - least);
  mantissa = (V)((moved & ((word<V>(1) << fraction_bits<V>) - 1)) + least);
  exponent = (V)(moved >> fraction_bits<V> | bits(all<V>(whole<V>)));
  exponent -= is_small ? all<V>(whole<V> + bias<V> + 64) : all<V>(whole<V> + bias<V>);
  exponent = x < all<V>(infinity) ? exponent : x;
  exponent = x > V{} ? exponent : x == V{} ? all<V>(-infinity) : all<V>(not_a_number);
#endif
  return {exponent, mantissa - all<V>(1)};
}

// Takes every other coefficient.
template <class V> RD_INLINE V alternate_terms(V, f64 first, f64 = 0) { return all<V>(first); }
template <class V, class... Rest> RD_INLINE V alternate_terms(V square, f64 first, f64, f64 third, Rest... rest) {
  return fma(alternate_terms(square, third, rest...), square, first);
}

// The constant term comes first. A long tail is two chains, which run side by side.
template <class V, class... Rest> RD_INLINE V polynomial(V x, f64 first, f64 second, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) return fma(x, second, first);
  else if constexpr (sizeof...(rest) < 8) return fma(polynomial(x, second, rest...), x, first);
  else return fma(fma(alternate_terms(x * x, rest...), x, alternate_terms(x * x, second, rest...)), x, first);
}

// Out of line, and seldom needed: replaces the lanes in which `size` is not below `limit`.
template <class V, class F> static __attribute__((noinline, cold)) V mend(V out, V size, f64 limit, V x, F function) {
  for (int lane = 0; lane < lanes<V>; lane++)
    if (!(size[lane] < element<V>(limit))) out[lane] = function(x[lane]);
  return out;
}

}  // namespace rd_math
