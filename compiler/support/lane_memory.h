// Moves SIMD lanes to and from memory. An inactive lane touches nothing of its own.
template <class T, int N> struct rd_unaligned { typedef T type __attribute__((vector_size(N * sizeof(T)), aligned(1), may_alias)); };

template <int N, class T> RD_INLINE rd_lanes<T, N> rd_load(const T* from) {
  if constexpr (rd_is_split<T, N>) return {rd_load<N / 2>(from), rd_load<N / 2>(from + N / 2)};
  else {
    const rd_vector<T, N> loaded = *reinterpret_cast<const typename rd_unaligned<T, N>::type*>(from);
#if defined(__AVX512F__) && !defined(__clang__)
    if constexpr (sizeof(T) == 1 && N == 16) return {__builtin_ia32_pmovzxbd512_mask((rd_vector<char, 16>)loaded, rd_vector<i32, 16>{}, -1)};
#endif
#if defined(__AVX2__) && !defined(__clang__)
    if constexpr (sizeof(T) == 1 && N == 8) {
      rd_vector<i64, 2> bytes = {(i64)loaded, 0};
      // g++ 12 crashes if it folds both this load and a select into the widening.
      __asm__("" : "+x"(bytes));
      return {__builtin_ia32_pmovzxbd256((rd_vector<char, 16>)bytes)};
    }
#endif
    // g++ widens by more than one step a lane at a time.
    if constexpr (sizeof(T) == 1) return {__builtin_convertvector(__builtin_convertvector(loaded, rd_vector<short, N>), rd_vector<i32, N>)};
    else return {loaded};
  }
}

// On Zen 5, a whole register's load holds up the bucket that it is added to, most of all if it straddles cache lines.
template <int N, class T> RD_INLINE rd_lanes<T, N> rd_load_by_halves(const T* from) {
  if constexpr (rd_is_split<T, N>) return {rd_load_by_halves<N / 2>(from), rd_load_by_halves<N / 2>(from + N / 2)};
  else if constexpr (N * sizeof(T) == 64) return rd_join(rd_load<N / 2>(from), rd_load<N / 2>(from + N / 2));
  else return rd_load<N>(from);
}

template <class T, int N> RD_INLINE void rd_store(T* to, rd_lanes<T, N> x) {
  if constexpr (rd_is_split<T, N>) rd_store(to, x.low), rd_store(to + N / 2, x.high);
  else {
    auto* const whole = reinterpret_cast<typename rd_unaligned<T, N>::type*>(to);
#if defined(__AVX512F__) && !defined(__clang__)
    if constexpr (sizeof(T) == 1 && N == 16) return void(*whole = (rd_vector<u8, N>)__builtin_ia32_pmovdb512_mask(x.v, rd_vector<char, N>{}, -1));
#endif
    if constexpr (sizeof(T) == 1) *whole = __builtin_convertvector(__builtin_convertvector(x.v, rd_vector<short, N>), rd_vector<u8, N>);
    else *whole = x.v;
  }
}

template <int N, class T, class B> RD_INLINE rd_lanes<T, N> rd_load(const T* from, rd_mask<B, N> mask) {
  if constexpr (rd_is_split<T, N>) {
    return {rd_load<N / 2>(from, rd_part<0, N / 2>(mask)), rd_load<N / 2>(from + N / 2, rd_part<1, N / 2>(mask))};
  } else {
    typedef rd_vector<rd_held<T>, N> V;
    const auto bits = rd_convert<rd_signed<T>>(mask.bits);
    const unsigned active = rd_lane_bits(bits);
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 1 && N == 16) {
      V loaded;
      __asm__("vpmovzxbd %1, %0%{%2%}%{z%}" : "=v"(loaded) : "m"(*(const T(*)[N])from), "Yk"((unsigned short)active));
      return {loaded};
    }
    if constexpr (sizeof(T) == 4 && N == 16) return {(V)__builtin_ia32_loaddqusi512_mask((const i32*)from, rd_vector<i32, 16>{}, active)};
    if constexpr (sizeof(T) == 8 && N == 8) return {(V)__builtin_ia32_loaddqudi512_mask((const i64*)from, rd_vector<i64, 8>{}, active)};
#endif
#if defined(__AVX2__)
    if constexpr (sizeof(T) == 4 && N == 8) return {(V)__builtin_ia32_maskloadd256((const rd_vector<i32, 8>*)from, rd_as_lanes(bits).v)};
    if constexpr (sizeof(T) == 8 && N == 4) return {(V)__builtin_ia32_maskloadq256((const rd_vector<i64, 4>*)from, rd_as_lanes(bits).v)};
#endif
    if (active == (1u << N) - 1) return rd_load<N>(from);
    T some[N] = {};
    for (unsigned left = active; left; left &= left - 1) some[__builtin_ctz(left)] = from[__builtin_ctz(left)];
    return rd_load<N>(some);
  }
}

template <class T, class B, int N> RD_INLINE void rd_store(T* to, rd_lanes<T, N> x, rd_mask<B, N> mask) {
  if constexpr (rd_is_split<T, N>) {
    rd_store(to, x.low, rd_part<0, N / 2>(mask)), rd_store(to + N / 2, x.high, rd_part<1, N / 2>(mask));
  } else {
    const unsigned active = rd_lane_bits(rd_convert<rd_signed<T>>(mask.bits));
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 1 && N == 16) {
      __asm__("vpmovdb %1, %0%{%2%}" : "+m"(*(T(*)[N])to) : "v"(x.v), "Yk"((unsigned short)active));
      return;
    }
    if constexpr (sizeof(T) == 4 && N == 16) return __builtin_ia32_storedqusi512_mask((i32*)to, (rd_vector<i32, 16>)x.v, active);
    if constexpr (sizeof(T) == 8 && N == 8) return __builtin_ia32_storedqudi512_mask((i64*)to, (rd_vector<i64, 8>)x.v, active);
#endif
    if (active == (1u << N) - 1) return rd_store(to, x);
    T all[N];
    rd_store(all, x);
    for (unsigned left = active; left; left &= left - 1) to[__builtin_ctz(left)] = all[__builtin_ctz(left)];
  }
}

template <class T, int N> RD_INLINE void rd_store_past_cache(T* to, rd_lanes<T, N> x) {
  if constexpr (rd_is_split<T, N>) rd_store_past_cache(to, x.low), rd_store_past_cache(to + N / 2, x.high);
#if defined(__AVX__)
  else if constexpr (sizeof(T) >= 4 && sizeof(x) >= 32) __asm__("vmovntdq %1, %0" : "=m"(*(decltype(x.v)*)to) : "v"(x.v));
#endif
  else rd_store(to, x);
}

template <class T, int N, class... Mask> RD_INLINE void rd_store_streaming(T* to, rd_lanes<T, N> x, bool streams, Mask... mask) {
  if (streams && u64(to) % (sizeof x < 64 ? sizeof x : 64) == 0 && (!rd_any(!mask) && ...)) rd_store_past_cache(to, x);
  else rd_store(to, x, mask...);
}

#if defined(__AVX512VL__) && defined(__BMI2__)
template <int N, class T> RD_INLINE rd_lanes<T, N> rd_load_bits(const T* from, u64 active) {
  typedef rd_vector<T, N> V;
  if constexpr (rd_is_split<T, N>) return {rd_load_bits<N / 2>(from, active), rd_load_bits<N / 2>(from + N / 2, active >> N / 2)};
  else if constexpr (sizeof(V) == 64 && N == 16) return {(V)__builtin_ia32_loaddqusi512_mask((const i32*)from, rd_vector<i32, 16>{}, active)};
  else if constexpr (sizeof(V) == 64) return {(V)__builtin_ia32_loaddqudi512_mask((const i64*)from, rd_vector<i64, 8>{}, active)};
  else {
    V loaded;
    __asm__("vmovdqu32 %1, %0%{%2%}%{z%}" : "=v"(loaded) : "m"(*(const T(*)[N])from), "Yk"((unsigned short)active));
    return {loaded};
  }
}

// Each lane takes a cell of two registers.
template <class T, class I, int N> RD_INLINE rd_lanes<T, N> rd_choose(rd_lanes<T, N> low, rd_lanes<T, N> high, rd_lanes<I, N> indices) {
  auto found = (rd_vector<T, N>)rd_convert<rd_signed<T>>(indices).v;
  if constexpr (sizeof(T) == 4) __asm__("vpermi2ps %2, %1, %0" : "+v"(found) : "v"(low.v), "v"(high.v));
  else __asm__("vpermi2pd %2, %1, %0" : "+v"(found) : "v"(low.v), "v"(high.v));
  return {found};
}

// The bits of such a mask come straight from the count.
template <int N, class T> RD_INLINE rd_lanes<T, N> rd_load(const T* from, rd_prefix<N> mask) {
  if constexpr (sizeof(T) >= 4 && N >= 8) return rd_load_bits<N>(from, __builtin_ia32_bzhi_di(~0ULL, mask.count));
  else return rd_load<N>(from, rd_mask<i32, N>{mask.bits});
}
#endif

#if defined(__AVX512F__)
template <class T, class I, class B, int N> RD_INLINE rd_lanes<T, N> rd_gather_registers(const T* from, rd_lanes<I, N> at, rd_mask<B, N> mask) {
  if constexpr (rd_is_split<T, N> || rd_is_split<I, N>) {
    return rd_join(rd_gather_registers(from, rd_part<0, N / 2>(at), rd_part<0, N / 2>(mask)),
                   rd_gather_registers(from, rd_part<1, N / 2>(at), rd_part<1, N / 2>(mask)));
  } else {
    typedef rd_vector<T, N> V;
    const rd_vector<rd_signed<T>, N> zeros = {};
    const unsigned active = rd_lane_bits(rd_convert<rd_signed<I>>(mask.bits));
#if defined(__AVX512VL__) && defined(__BMI2__)
    // Sorted keys, and the rows that a filter or a join keeps, often lie within two registers.
    typedef rd_unsigned<I> U;
    const auto places = rd_bitcast<U>(at - at.v[0]);
    if (__builtin_expect(!rd_any(U(2 * N) <= places), 0) && active == (1u << N) - 1 && !rd_any(places.v[N - 1] < places)) {
      const u64 cells = (2ULL << places.v[N - 1]) - 1;
      return rd_choose(rd_load_bits<N>(from + at.v[0], cells), rd_load_bits<N>(from + at.v[0] + N, cells >> N), places);
    }
#endif
    if constexpr (sizeof(T) == 4 && sizeof(I) == 4) return {(V)__builtin_ia32_gathersiv16si(zeros, from, at.v, active, 4)};
    else if constexpr (sizeof(T) == 4) return {(V)__builtin_ia32_gatherdiv16si(zeros, from, at.v, active, 4)};
    else if constexpr (sizeof(I) == 4) return {(V)__builtin_ia32_gathersiv8di(zeros, from, at.v, active, 8)};
    else return {(V)__builtin_ia32_gatherdiv8di(zeros, from, at.v, active, 8)};
  }
}
#endif

template <int N, class T, class I, int... Lane> RD_INLINE rd_lanes<T, N> rd_load_each(const T* from, const I* at, i64 stride, rd_numbers<Lane...>) {
  if constexpr (rd_is_split<T, N>) {
    return {rd_load_each<N / 2>(from, at, stride, rd_up_to<N / 2>{}), rd_load_each<N / 2>(from, at + N / 2, stride, rd_up_to<N / 2>{})};
  } else return {rd_vector<rd_held<T>, N>{from[at[Lane] * stride]...}};
}

// Some lane is active, and the inactive ones repeat it, since a branch for each would be mispredicted.
template <class T, class B, int N> RD_INLINE void rd_spill_active(T (&to)[N], rd_lanes<T, N> x, rd_mask<B, N> mask) {
  rd_store(to, rd_select(mask, x, rd_splat<T, N>(rd_lane(x, rd_first_lane(mask)))));
  // Loading a lane is cheaper than taking it out of its register.
  __asm__("" : "+m"(to));
}

template <int N, class T, class I, class B> RD_INLINE rd_lanes<T, N> rd_gather_by_loads(const T* from, rd_lanes<I, N> indices, i64 stride, rd_mask<B, N> mask) {
  I at[N];
  rd_spill_active(at, indices, mask);
  return rd_load_each<N>(from, at, stride, rd_up_to<N>{});
}

template <int N, class T, class I, class B> RD_INLINE rd_lanes<T, N> rd_gather(const T* from, rd_lanes<I, N> indices, i64 stride, rd_mask<B, N> mask) {
#if defined(__AVX512F__)
  constexpr int widest = sizeof(T) > sizeof(I) ? sizeof(T) : sizeof(I);
  if constexpr (sizeof(T) >= 4 && sizeof(I) >= 4 && N * widest >= 64) {
    if constexpr (sizeof(I) == 4)
      if (stride != 1 || !rd_has_sign<I>) return rd_gather<N>(from, rd_convert<i64>(indices), stride, mask);
    return rd_gather_registers(from, rd_convert<rd_signed<I>>(indices) * stride, mask);
  }
#endif
  return rd_gather_by_loads(from, indices, stride, mask);
}

// For a table that fits two registers, or else the nearest cache.
template <int Cells, int N, class T, class I, class B> RD_INLINE rd_lanes<T, N> rd_lookup(const T* table, rd_lanes<I, N> indices, i64 stride, rd_mask<B, N> mask) {
#if defined(__AVX512VL__) && defined(__BMI2__)
  if constexpr (Cells * sizeof(T) > 128) {
    // Only AMD's processors have SSE4A, and their gather instruction gains only where it waits for memory.
#ifdef __SSE4A__
    return rd_gather_by_loads(table, indices, stride, mask);
#endif
  } else if constexpr (rd_is_split<T, N>) {
    return {rd_lookup<Cells, N / 2>(table, rd_part<0, N / 2>(indices), stride, rd_part<0, N / 2>(mask)),
            rd_lookup<Cells, N / 2>(table, rd_part<1, N / 2>(indices), stride, rd_part<1, N / 2>(mask))};
  } else if constexpr (N * sizeof(T) == 64) {
    auto cells = rd_load_bits<2 * N>(table, stride == 1 ? (1ULL << Cells) - 1 : 0);
    if (stride != 1) {
      cells.high = cells.low = rd_splat<T, N>(table[0]);
#pragma GCC unroll 16
      for (int cell = 1; cell < Cells; cell++) {
        const auto here = rd_iota<rd_signed<T>, N>() == rd_splat<rd_signed<T>, N>(cell);
        cells.low = rd_select(here, rd_splat<T, N>(table[cell * stride]), cells.low);
      }
    }
    return rd_choose(cells.low, cells.high, indices);
  }
#endif
  return rd_gather<N>(table, indices, stride, mask);
}

template <class T, class I, class B, int N> RD_INLINE void rd_scatter(T* to, rd_lanes<I, N> indices, i64 stride, rd_lanes<T, N> x, rd_mask<B, N> mask) {
  I at[N];
  T all[N];
  if (!rd_any(mask)) return;
  rd_spill_active(at, indices, mask), rd_spill_active(all, x, mask);
#pragma GCC unroll 16
  for (int lane = 0; lane < N; lane++) to[at[lane] * stride] = all[lane];
}

// A cell that holds `x` already is only read, so that threads do not fight over the line of a common one. They race, but
// all store the same bits. The `asm` keeps the choice of a cell from becoming a branch.
template <class T, class X, class I, class B, int N> RD_INLINE void rd_mark(T* to, rd_lanes<I, N> indices, i64 stride, X x, rd_mask<B, N> mask) {
  if (!rd_any(mask)) return;
  I at[N];
  T spare;
  rd_spill_active(at, indices, mask);
#pragma GCC unroll 16
  for (int lane = 0; lane < N; lane++) {
    T* const cell = to + at[lane] * stride;
    T* chosen = rd_bitcast<rd_signed<T>>(*cell) == rd_bitcast<rd_signed<T>>(T(x)) ? &spare : cell;
    __asm__("" : "+r"(chosen));
    *chosen = x;
  }
}

template <class T, class B, int N> RD_INLINE void rd_pack(T* to, rd_lanes<T, N> x, rd_mask<B, N> mask) {
  if constexpr (rd_is_split<T, N>) {
    rd_pack(to, x.low, rd_part<0, N / 2>(mask)), rd_pack(to + rd_count(rd_part<0, N / 2>(mask)), x.high, rd_part<1, N / 2>(mask));
  } else {
    const unsigned active = rd_lane_bits(rd_convert<rd_signed<T>>(mask.bits));
#if defined(__AVX512F__)
    typedef rd_vector<rd_signed<T>, N> V;
    const unsigned first = (1u << __builtin_popcount(active)) - 1;
    if constexpr (sizeof(T) == 1 && N == 16) {
      const auto packed = __builtin_ia32_compresssi512_mask(x.v, x.v, active);
      return __builtin_ia32_pmovdb512mem_mask((rd_vector<char, 16>*)to, packed, first);
    }
    if constexpr (sizeof(T) == 4 && N == 16) return __builtin_ia32_storedqusi512_mask((i32*)to, __builtin_ia32_compresssi512_mask((V)x.v, (V)x.v, active), first);
    if constexpr (sizeof(T) == 8 && N == 8) return __builtin_ia32_storedqudi512_mask((i64*)to, __builtin_ia32_compressdi512_mask((V)x.v, (V)x.v, active), first);
#endif
    // Without a branch: what is not kept is written over by the next lane, or goes to a spare cell.
    T all[N], spare;
    rd_store(all, x);
    T* const end = to + __builtin_popcount(active);
#pragma GCC unroll 16
    for (int lane = 0; lane < N; lane++) *(to < end ? to : &spare) = all[lane], to += active >> lane & 1;
  }
}

// A `bool` is a byte in memory and a mask in lanes.
template <int N, class... Mask> RD_INLINE auto rd_load_flags(const bool* from, Mask... mask) { return rd_load<N>((const u8*)from, mask...) != u8(0); }
template <class B, int N, class... Mask> RD_INLINE void rd_store(bool* to, rd_mask<B, N> x, Mask... mask) { rd_store((u8*)to, rd_convert<u8>(x), mask...); }
template <class B, class C, int N> RD_INLINE void rd_pack(bool* to, rd_mask<C, N> x, rd_mask<B, N> mask) { rd_pack((u8*)to, rd_convert<u8>(x), mask); }
template <int N, class I, class B> RD_INLINE auto rd_gather_flags(const bool* from, rd_lanes<I, N> indices, i64 stride, rd_mask<B, N> mask) {
  return rd_gather<N>((const u8*)from, indices, stride, mask) != u8(0);
}
template <class I, class B, class C, int N> RD_INLINE void rd_scatter(bool* to, rd_lanes<I, N> indices, i64 stride, rd_mask<C, N> x, rd_mask<B, N> mask) {
  rd_scatter((u8*)to, indices, stride, rd_convert<u8>(x), mask);
}

