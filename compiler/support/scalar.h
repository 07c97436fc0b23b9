// Scalar operations with Raddle's meaning, for the CPU and the GPU. The templates also take one SIMD register.
typedef unsigned char u8;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#ifdef __CUDACC__
#define RD_INLINE static __device__ __forceinline__
#define RD_INFINITY __longlong_as_double(0x7ff0000000000000LL)
#define RD_NAN __longlong_as_double(0x7ff8000000000000LL)
#else
#define RD_INLINE static inline __attribute__((always_inline))
#define RD_INFINITY __builtin_inf()
#define RD_NAN __builtin_nan("")
#endif

// Thousands of copies of these in one function would take the compiler minutes.
#ifdef RD_LONG_PROGRAM
#define RD_BRANCHING static __attribute__((noinline))
#else
#define RD_BRANCHING RD_INLINE
#endif

template <int Bytes> struct rd_bits_of { typedef i32 with_sign; typedef u32 without_sign; };
template <> struct rd_bits_of<8> { typedef i64 with_sign; typedef u64 without_sign; };
template <class T> using rd_signed = typename rd_bits_of<sizeof(T)>::with_sign;
template <class T> using rd_unsigned = typename rd_bits_of<sizeof(T)>::without_sign;
template <class T> constexpr bool rd_is_float = T(0.5) > T(0) && T(0.5) < T(1);
template <class T> constexpr bool rd_has_sign = T(-1) < T(0);
template <class T> constexpr T rd_greatest = rd_has_sign<T> ? T(~rd_unsigned<T>(0) >> 1) : T(~T(0));
template <class T> constexpr T rd_least = T(~rd_greatest<T>);

template <class To, class From> RD_INLINE To rd_bitcast(From value) {
  union { From from; To to; } both = {value};
  return both.to;
}

template <class T> RD_INLINE rd_word rd_to_word(T value) {
  if constexpr (rd_is_float<T>) return rd_bitcast<rd_unsigned<T>>(value);
  else return rd_unsigned<T>(value);
}

template <class T> RD_INLINE T rd_from_word(rd_word word) {
  if constexpr (rd_is_float<T>) return rd_bitcast<T>(rd_unsigned<T>(word));
  else return T(word);
}

// Float to integer: truncates and saturates, and NaN gives 0.
template <class To, class From> RD_INLINE To rd_truncate(From x) {
  return x != x ? To(0) : x <= From(rd_least<To>) ? rd_least<To> : x >= From(rd_greatest<To>) ? rd_greatest<To> : To(x);
}

// A NaN wins.
// Two selects, of which the first is one instruction, leave the compiler no reason to branch.
template <class V> RD_INLINE V rd_min(V a, V b) { const V least = a < b ? a : b; return a != a ? a : least; }
template <class V> RD_INLINE V rd_max(V a, V b) { const V greatest = a > b ? a : b; return a != a ? a : greatest; }

// Wrapping arithmetic, for a compiler that cannot be told to wrap.
template <class T> RD_INLINE T rd_add(T a, T b) { return T(rd_unsigned<T>(a) + rd_unsigned<T>(b)); }
#ifdef __CUDACC__
// If NVRTC can see a negation, it finds `abs` around it, and takes that never to be negative. The least integer's is.
#define RD_WRAPPING(name, instruction, op) \
  template <class T> RD_INLINE T name(T a, T b) { \
    rd_unsigned<T> x = a, y = b, result; \
    if constexpr (sizeof(T) == 8) asm(instruction ".s64 %0, %1, %2;" : "=l"(result) : "l"(x), "l"(y)); \
    else asm(instruction ".s32 %0, %1, %2;" : "=r"(result) : "r"(x), "r"(y)); \
    return T(result); \
  }
#else
#define RD_WRAPPING(name, instruction, op) \
  template <class T> RD_INLINE T name(T a, T b) { return T(rd_unsigned<T>(a) op rd_unsigned<T>(b)); }
#endif
RD_WRAPPING(rd_sub, "sub", -)
RD_WRAPPING(rd_mul, "mul.lo", *)
template <class T> RD_INLINE T rd_neg(T a) { return rd_sub(T(0), a); }

template <class T> RD_INLINE T rd_abs(T a) {
  if constexpr (rd_is_float<T>) return rd_bitcast<T>(rd_bitcast<rd_signed<T>>(a) & rd_greatest<rd_signed<T>>);
  else return a < T(0) ? rd_neg(a) : a;
}

// Both round down, and give 0 for a zero divisor.
template <class T> RD_BRANCHING T rd_floordiv(T a, T b) {
  if (b == 0) return 0;
  if constexpr (!rd_has_sign<T>) return a / b;
  else return b == -1 ? rd_neg(a) : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

template <class T> RD_BRANCHING T rd_mod(T a, T b) { return b == 0 ? T(0) : rd_sub(a, rd_mul(rd_floordiv(a, b), b)); }

template <class T> RD_INLINE T rd_shl(T a, T count) { return T(rd_unsigned<T>(a) << (count & T(8 * sizeof(T) - 1))); }
template <class T> RD_INLINE T rd_shr(T a, T count) { return a >> (count & T(8 * sizeof(T) - 1)); }

// An array in a printed line.
template <class T, int Rank> struct rd_printed {
  const T* elements;
  i64 sizes[Rank];
};

template <class T> RD_INLINE i64 rd_word_count(T) { return 1; }
template <class T, int Rank> RD_INLINE i64 rd_word_count(rd_printed<T, Rank> array) {
  i64 cells = 1;
  for (i64 size : array.sizes) cells *= size;
  return Rank + cells;
}

template <class T> RD_INLINE void rd_put_words(rd_word*& to, T value) { *to++ = rd_to_word(value); }
template <class T, int Rank> RD_INLINE void rd_put_words(rd_word*& to, rd_printed<T, Rank> array) {
  for (i64 size : array.sizes) *to++ = size;
  for (i64 cell = 0, cells = rd_word_count(array) - Rank; cell < cells; cell++) *to++ = rd_to_word(array.elements[cell]);
}
