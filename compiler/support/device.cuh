// What generated code on the GPU calls.
#define RD_MATH(name, narrow, wide) \
  RD_INLINE f32 rd_##name(f32 a) { return narrow(a); } \
  RD_INLINE f64 rd_##name(f64 a) { return wide(a); }
#define RD_MATH_2(name) \
  RD_INLINE f32 rd_##name(f32 a, f32 b) { return name##f(a, b); } \
  RD_INLINE f64 rd_##name(f64 a, f64 b) { return name(a, b); }
RD_MATH(floor, floorf, floor) RD_MATH(ceil, ceilf, ceil) RD_MATH(round, rintf, rint) RD_MATH(sqrt, sqrtf, sqrt)
RD_MATH(rsqrt, rsqrtf, rsqrt) RD_MATH(expm1, expm1f, expm1) RD_MATH(log1p, log1pf, log1p) RD_MATH(log2, log2f, log2)
RD_MATH(log10, log10f, log10) RD_MATH(sin, sinf, sin) RD_MATH(cos, cosf, cos) RD_MATH(tan, tanf, tan)
RD_MATH(asin, asinf, asin) RD_MATH(acos, acosf, acos) RD_MATH(atan, atanf, atan) RD_MATH(tanh, tanhf, tanh)
RD_MATH_2(fmod) RD_MATH_2(atan2)

// `doubles.cuh` defines these for an f64.
#define RD_TABLED(name) RD_INLINE f32 rd_##name(f32 a) { return name##f(a); } RD_INLINE f64 rd_##name(f64 a);
RD_TABLED(exp) RD_TABLED(log) RD_TABLED(erf)
RD_INLINE f32 rd_pow(f32 a, f32 b) { return powf(a, b); }
RD_INLINE f64 rd_pow(f64 a, f64 b);

RD_INLINE f32 rd_flushed_rsqrt(f32 a) {
#ifdef __CUDACC__
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
#else
  return rsqrtf(a);
#endif
}

// The power of two that brings a divisor near 1.
RD_INLINE f32 rd_scale_of(f32 b) { return rd_bitcast<f32>(0x7f000000u - rd_min(rd_bitcast<u32>(b) & 0x7f800000u, 0x7e800000u)); }
RD_INLINE f32 rd_scaled_reciprocal(f32 b) { return 1 / (fabsf(b) * rd_scale_of(b)); }

// A product with the rounded reciprocal, corrected by its remainder, is the rounded quotient (Markstein). Scaling both
// operands makes the remainder exact wherever the quotient has a square. It is NaN only if the product is already right,
// and `fmaxf` then drops it.
RD_INLINE f32 rd_quotient_to_square(f32 a, f32 b, f32 reciprocal) {
  const f32 dividend = fabsf(a) * rd_scale_of(b), divisor = fabsf(b) * rd_scale_of(b), product = dividend * reciprocal;
  return fmaf(fmaxf(fmaf(-product, divisor, dividend), -0x1p127f), fminf(reciprocal, 0x1p30f), product);
}

#if __CUDA_ARCH__ >= 800
#define RD_EXTREME(name) RD_INLINE f32 rd_any_##name(f32 a, f32 b) { asm(#name ".NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#else
#define RD_EXTREME(name) RD_INLINE f32 rd_any_##name(f32 a, f32 b) { return rd_##name(a, b); }
#endif
RD_EXTREME(min) RD_EXTREME(max)

template <class T> RD_INLINE T rd_popcount(T a) { return T(__popcll(rd_to_word(a))); }

// One comparison, where NVRTC makes four instructions of two.
template <class T> RD_INLINE bool rd_is_index(T index, T size) { return rd_unsigned<T>(index) < rd_unsigned<T>(rd_max(size, T(0))); }

// The complement of a negative dividend is not negative, and its quotient is the complement of the one wanted.
template <class T> RD_INLINE T rd_floordiv_by_positive(T a, T b) {
  const T sign = a >> (8 * sizeof(T) - 1);
  return T(rd_unsigned<T>((a ^ sign) & rd_greatest<T>) / rd_unsigned<T>(b)) ^ sign;
}
template <class T> RD_INLINE T rd_mod_by_positive(T a, T b) {
  return T(rd_unsigned<T>(a) - rd_unsigned<T>(rd_floordiv_by_positive(a, b)) * rd_unsigned<T>(b));
}

// For a positive divisor and a dividend that is not negative. A loop finds the reciprocal once, and has no branch.
RD_INLINE i64 rd_natural_floordiv(i64 a, i64 b) {
  const i64 below = __umul64hi(a, ~0ULL / u64(b));
  return below + (a - below * b >= b);
}
RD_INLINE i64 rd_natural_mod(i64 a, i64 b) { return a - rd_natural_floordiv(a, b) * b; }

// The estimate is the quotient or one less, so what is left over fits 32 bits.
RD_INLINE u32 rd_left_over(i64 a, i64 size, u64 reciprocal) { return u32(a) - u32(__umul64hi(a, reciprocal)) * u32(size); }
RD_INLINE i64 rd_floordiv_by_size(i64 a, i64 size, u64 reciprocal) {
  return __umul64hi(a, reciprocal) + (rd_left_over(a, size, reciprocal) >= u32(size));
}
RD_INLINE i64 rd_mod_by_size(i64 a, i64 size, u64 reciprocal) {
  const u32 left = rd_left_over(a, size, reciprocal);
  return rd_min(left, left - u32(size));
}

// The runtime's allocations are aligned, and saying so lets a row load in vectors.
template <class T> RD_INLINE T* rd_aligned(T* pointer) { return static_cast<T*>(__builtin_assume_aligned(pointer, 256)); }

// Declares an array in the shared memory that the launch asked for.
#ifdef __CUDACC__
extern __shared__ __align__(128) u8 rd_shared[];
#define RD_SHARED_AT(offset, T, name, cells) T* const name = reinterpret_cast<T*>(rd_shared + offset)
#endif

RD_INLINE void rd_prefetch(const void* address) {
#ifdef __CUDACC__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// A thread that meets a fault returns, and a barrier does not count it. These say whether all are still there.
RD_INLINE bool rd_sync_block() { return __syncthreads_count(1) == blockDim.x; }
RD_INLINE bool rd_sync_warp() {
  __syncwarp();
  return __ballot_sync(~0u, 1) == ~0u;
}

template <class T> RD_INLINE T rd_shuffle(T value, i64 thread) {
  return rd_from_word<T>(__shfl_sync(~0u, rd_unsigned<T>(rd_to_word(value)), i32(thread) & 31));
}

#if __CUDA_ARCH__ >= 800
#define RD_ACROSS(name, Type, merged) template <class T> RD_INLINE T rd_across##name(T a) { return __reduce##name##_sync(~0u, Type(a)); }
#else
#define RD_ACROSS(name, Type, merged) \
  template <class T> RD_INLINE T rd_across##name(T a) { \
    _Pragma("unroll") for (int distance = 16; distance > 0; distance /= 2) { \
      const T b = __shfl_xor_sync(~0u, a, distance); \
      a = merged; \
    } \
    return a; \
  }
#endif
RD_ACROSS(_add, u32, rd_add(a, b)) RD_ACROSS(_min, T, rd_min(a, b)) RD_ACROSS(_max, T, rd_max(a, b))
RD_ACROSS(_and, u32, a & b) RD_ACROSS(_or, u32, a | b) RD_ACROSS(_xor, u32, a ^ b)

RD_INLINE u32 rd_ballot(bool vote) { return __ballot_sync(~0u, vote); }
RD_INLINE i64 rd_first_lane(u32 lanes) { return __popc(~lanes & lanes - 1); }

// A vote for each bit takes less time than the instruction that matches.
// Testing the bits in place is a little quicker, but takes all seven predicates at once. Where others are in use, as in
// generated code, the assembler then gives up.
template <int Bits, bool in_place = false> RD_INLINE u32 rd_peers(u32 number) {
  u32 peers = ~0u;
  _Pragma("unroll") for (u32 bit = 1; bit < 1u << Bits; bit *= 2) {
    const i32 on_top = i32(number * (0x80000000u / bit));
#ifdef __CUDACC__
    if constexpr (in_place) {
      u32 alike;
      asm volatile("{ .reg .pred p; and.b32 %0, %1, %2; setp.ne.u32 p, %0, 0; vote.sync.ballot.b32 %0, p, -1; @!p not.b32 %0, %0; }"
                   : "=r"(alike) : "r"(number), "r"(bit));
      peers &= alike;
      continue;
    }
#endif
    peers &= rd_ballot(on_top < 0) ^ ~u32(on_top >> 31);
  }
  return peers;
}

// Reads a cell that other threads may be changing.
template <class T> RD_INLINE T rd_observe(T* cell) {
#ifdef __CUDACC__
  return *(volatile T*)cell;
#else
  return atomicOr(cell, 0);
#endif
}

// Writes what `rd_observe` reads.
template <class T> RD_INLINE void rd_publish(T* cell, T value) {
#ifdef __CUDACC__
  *(volatile T*)cell = value;
#else
  atomicExch(cell, value);
#endif
}

RD_INLINE i64 rd_ticket(u64* count) { return atomicAdd(count, 1ULL); }

// Each word has half of a scalar, and a low bit that says so. No fence is needed, since no other memory goes with them.
template <class T> RD_INLINE void rd_announce(u64* slot, T value) {
  rd_publish(slot, rd_to_word(value) << 32 | 1);
  if constexpr (sizeof(T) == 8) rd_publish(slot + 1, rd_to_word(value) | 1);
}

template <class T> RD_INLINE T rd_await(rd_device_state* state, u64* slot) {
  for (u32 tries = 1;; tries++) {
    const u64 low = rd_observe(slot), high = sizeof(T) == 8 ? rd_observe(slot + 1) : 1;
    if (low & high & 1) return rd_from_word<T>(low >> 32 | high >> 32 << 32);
#ifdef __CUDACC__
    // A block that meets a fault, or starts after one, announces nothing.
    if (tries % 256 == 0 && rd_observe(&state->faulted)) asm volatile("exit;");
#endif
  }
}

RD_INLINE bool rd_claim(u32* cell, u32 tag) {
  u32 held = rd_observe(cell);
  if (held == 0) held = atomicCAS(cell, 0u, tag);
  return held == 0 || held == tag;
}

// Shared memory adds 64 bits by a loop that tries again, and 32 bits at once.
template <class T> RD_INLINE void rd_atomic_add(T* cell, T value) {
#ifdef __CUDACC__
  // In a kernel with a fence, as `rd_fault` has, `atomicAdd` waits for an answer that nobody reads.
  if (sizeof(T) == 8 && !__isShared(cell)) {
    asm volatile("red.global.add.u64 [%0], %1;" ::"l"(__cvta_generic_to_global(cell)), "l"(u64(value)));
    return;
  }
#endif
  if (sizeof(T) == 4 || !__isShared(cell)) return void(atomicAdd((rd_unsigned<T>*)cell, rd_unsigned<T>(value)));
  const u32 low = value, high = (u64(value) >> 32) + (atomicAdd((u32*)cell, low) > ~low);
  if (high) atomicAdd((u32*)cell + 1, high);
}
template <class T> RD_INLINE void rd_atomic_and(T* cell, T value) { atomicAnd((rd_unsigned<T>*)cell, rd_unsigned<T>(value)); }
template <class T> RD_INLINE void rd_atomic_or(T* cell, T value) { atomicOr((rd_unsigned<T>*)cell, rd_unsigned<T>(value)); }
template <class T> RD_INLINE void rd_atomic_xor(T* cell, T value) { atomicXor((rd_unsigned<T>*)cell, rd_unsigned<T>(value)); }

// Few values beat those before them, and a read costs less than an atomic. A stale one only lets more through.
template <bool greatest, class T> RD_INLINE bool rd_may_beat(const T* cell, T value) {
#ifdef __CUDACC__
  if (!__isShared(cell)) return greatest ? value > __ldcg(cell) : value < __ldcg(cell);
#endif
  return true;
}
template <class T> RD_INLINE void rd_atomic_min(T* cell, T value) { if (rd_may_beat<false>(cell, value)) atomicMin(cell, value); }
template <class T> RD_INLINE void rd_atomic_max(T* cell, T value) { if (rd_may_beat<true>(cell, value)) atomicMax(cell, value); }

// Keeps the fault of least order. `faulted` is 2 while a thread writes.
template <class... Values> static __device__ __noinline__ void rd_fault(rd_device_state* state, i64 order, int site, Values... values) {
  if (atomicMin(&state->fault_order, order) <= order) return;
  while (atomicExch(&state->faulted, 2u) == 2u) {}
  if (*(volatile i64*)&state->fault_order == order) {
    rd_word* to = state->fault_values;
    state->fault_site = site;
    (rd_put_words(to, values), ...);
  }
  __threadfence();
  atomicExch(&state->faulted, 1u);
}

template <class... Items> static __device__ __noinline__ void rd_print(rd_device_state* state, i64 order, int site, Items... items) {
  const rd_word count = (rd_word_count(items) + ... + 0), start = atomicAdd(&state->log_used, count + 3);
  if (start + count + 3 > state->log_capacity) return;
  rd_word* to = state->log + start;
  *to++ = order, *to++ = site, *to++ = count;
  (rd_put_words(to, items), ...);
}
