// What CUDA gives a kernel, for a C++ compiler. It goes before the unchanged text of a `.cu` file.
#include "kernel_calls.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
// Other threads do change a kernel's memory during a barrier.
#define __restrict__
// Blocks run one after another, so they can all use the same arrays.
#define __shared__ static __attribute__((section("shim_shared")))
#define RD_SHARED_AT(offset, T, name, cells) alignas(16) __shared__ T name[cells]; shim_need_shared(offset + sizeof name)

#define SHIM_UNWATCHED static inline __attribute__((no_sanitize("thread")))

#define SHIM_MATH(name) extern "C" float name##f(float) noexcept; extern "C" double name(double) noexcept;
#define SHIM_MATH_2(name) extern "C" float name##f(float, float) noexcept; extern "C" double name(double, double) noexcept;
SHIM_MATH(floor) SHIM_MATH(ceil) SHIM_MATH(rint) SHIM_MATH(sqrt) SHIM_MATH(exp) SHIM_MATH(expm1) SHIM_MATH(log)
SHIM_MATH(log1p) SHIM_MATH(log2) SHIM_MATH(log10) SHIM_MATH(sin) SHIM_MATH(cos) SHIM_MATH(tan) SHIM_MATH(asin)
SHIM_MATH(acos) SHIM_MATH(atan) SHIM_MATH(tanh) SHIM_MATH(erf) SHIM_MATH_2(fmod) SHIM_MATH_2(pow) SHIM_MATH_2(atan2)
SHIM_MATH(fabs) SHIM_MATH_2(fmin) SHIM_MATH_2(fmax)
extern "C" float fmaf(float, float, float) noexcept;
extern "C" double fma(double, double, double) noexcept;
#include "words.h"
static inline float rsqrtf(float a) { return 1 / sqrtf(a); }
static inline double rsqrt(double a) { return 1 / sqrt(a); }
static inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
static inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
static inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  unsigned bytes = 0;
  for (int at = 0; at < 4; at++) bytes |= (((unsigned long long)high << 32 | low) >> 8 * (choices >> 4 * at & 7) & 255) << 8 * at;
  return bytes;
}
static inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }

static inline void __threadfence() {}
static inline void __syncthreads() { shim_meet_block(1); }
static inline int __syncthreads_count(int vote) { return shim_meet_block(vote != 0); }
static inline void __syncwarp(unsigned mask = ~0u) { shim_meet_warp(mask, 0, true); }

SHIM_UNWATCHED unsigned __ballot_sync(unsigned mask, int vote) {
  const unsigned long long* votes = shim_meet_warp(mask, vote != 0, false);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; lane++) bits |= unsigned(votes[lane] == 1) << lane;
  return bits;
}

template <class T> SHIM_UNWATCHED T __shfl_sync(unsigned mask, T value, unsigned lane) {
  union { unsigned long long word; T value; } both = {};
  both.value = value;
  both.word = shim_meet_warp(mask, both.word, false)[lane % 32];
  return both.value;
}
template <class T> static T __shfl_xor_sync(unsigned mask, T value, unsigned bits) { return __shfl_sync(mask, value, threadIdx.x ^ bits); }
template <class T> static T __shfl_up_sync(unsigned mask, T value, unsigned by) {
  return __shfl_sync(mask, value, threadIdx.x % 32 >= by ? threadIdx.x - by : threadIdx.x);
}
template <class T> static T __shfl_down_sync(unsigned mask, T value, unsigned by) {
  return __shfl_sync(mask, value, threadIdx.x % 32 + by < 32 ? threadIdx.x + by : threadIdx.x);
}

// The instruction `mma.sync`. Lane `4 * r + t` has term `t` of rows `r` and `r + 8` of `a`, and of column `r` of `b`.
template <class T> SHIM_UNWATCHED void shim_share(T* all, T own) {
  union { unsigned long long word; T value; } both = {};
  both.value = own;
  const unsigned long long* words = shim_meet_warp(~0u, both.word, false);
  for (int lane = 0; lane < 32; lane++) both.word = words[lane], all[lane] = both.value;
}
template <class Sum, class T, class Dot> SHIM_UNWATCHED void shim_mma(Sum* sums, T upper, T lower, T b, Dot dot) {
  T rows[2][32], columns[32];
  shim_share(rows[0], upper), shim_share(rows[1], lower), shim_share(columns, b);
  for (unsigned cell = 0, lane = threadIdx.x % 32; cell < 4; cell++)
    for (int term = 0; term < 4; term++) sums[cell] += dot(rows[cell / 2][lane / 4 * 4 + term], columns[(lane % 4 * 2 + cell % 2) * 4 + term]);
}
SHIM_UNWATCHED double shim_times(double a, double b) { return a * b; }
SHIM_UNWATCHED void rd_mma(double* sums, double a0, double a1, double b) { shim_mma(sums, a0, a1, b, shim_times); }

// In TF32 a lane has terms `t` and `t + 4`, and their last 13 bits do not count.
union shim_terms { unsigned bits[2]; float values[2]; };
SHIM_UNWATCHED float shim_dot(shim_terms a, shim_terms b) { return a.values[0] * b.values[0] + a.values[1] * b.values[1]; }
SHIM_UNWATCHED shim_terms shim_tf32(unsigned first, unsigned second) { return {{first & ~0x1fffu, second & ~0x1fffu}}; }
SHIM_UNWATCHED void rd_mma(float* sums, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
  shim_mma(sums, shim_tf32(a0, a2), shim_tf32(a1, a3), shim_tf32(b0, b1), shim_dot);
}

#define SHIM_ATOMIC(name, result) \
  template <class T, class Value> SHIM_UNWATCHED T atomic##name(T* cell, Value value) { \
    shim_touch(cell, sizeof(T), SHIM_ATOMIC_UPDATE); \
    const T a = *cell, b = value; \
    return *cell = result, a; \
  }
SHIM_ATOMIC(Add, a + b) SHIM_ATOMIC(And, a & b) SHIM_ATOMIC(Or, a | b) SHIM_ATOMIC(Xor, a ^ b) SHIM_ATOMIC(Exch, b)
SHIM_ATOMIC(Min, a < b ? a : b) SHIM_ATOMIC(Max, a > b ? a : b)

SHIM_UNWATCHED unsigned atomicCAS(unsigned* cell, unsigned expected, unsigned value) {
  return atomicExch(cell, *cell == expected ? value : *cell);
}

// Calls a kernel with a word for each parameter. A braced list is read from left to right.
template <class... Parameters> struct shim_call {
  static constexpr int words = sizeof...(Parameters);
  __attribute__((no_sanitize("thread"))) shim_call(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
};
template <class... Parameters> SHIM_UNWATCHED shim_call<Parameters...> shim_start(void (*kernel)(Parameters...), const unsigned long long* word) {
  return shim_call<Parameters...>{kernel, *(const Parameters*)word++...};
}

extern char __start_shim_shared[] __attribute__((visibility("hidden"))), __stop_shim_shared[] __attribute__((visibility("hidden")));
__attribute__((used)) __shared__ char shim_section_is_never_empty;
static inline bool __isShared(const void* address) { return __start_shim_shared <= address && address < __stop_shim_shared; }

#define SHIM_KERNEL(name, threads) \
  extern "C" const shim_kernel shim_kernel_##name = { \
      #name, threads, decltype(shim_start(name, nullptr))::words, \
      [](const unsigned long long* words) { shim_start(name, words); }, __start_shim_shared, __stop_shim_shared};
