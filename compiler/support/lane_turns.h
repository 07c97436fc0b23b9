// Turns a tile of a matrix's rows into a vector for each column, and back. A `Width` of 0 is not known until run time.

// Lane `i` of a register is element `Find::at(i)` of several. This takes those that register `Source` holds.
template <class Find, int Source, int N> struct rd_found_in {
  static constexpr int from(int i) { return Find::at(i) / N == Source ? N + Find::at(i) % N : Source == 1 ? Find::at(i) % N : i; }
};

template <class Find, int Last, class T, int N> RD_INLINE rd_vector<T, N> rd_pick(const rd_vector<T, N>* sources) {
  if constexpr (Last == 0) return sources[0];
  else return rd_shuffle<rd_found_in<Find, Last, N>, T, N>(rd_pick<Find, Last - 1, T, N>(sources), sources[Last], rd_up_to<N>{});
}

template <int Width, int Column> struct rd_column_of_rows { static constexpr int at(int row) { return row * Width + Column; } };
template <int Width, int Part, int N> struct rd_rows_of_columns {
  static constexpr int at(int i) { return (Part * N + i) % Width * N + (Part * N + i) / Width; }
};

// Parts even elements from odd ones until `Count` registers hold a column each.
template <int Count, class T, int N, int... I> RD_INLINE void rd_unzip(rd_vector<T, N>* rows, rd_numbers<I...>) {
#pragma GCC unroll 4
  for (int round = 1; round < Count; round *= 2) {
    const rd_vector<T, N> parted[] = {rd_shuffle<rd_every<2 * I / Count, 2>, T, N>(rows[2 * I % Count], rows[(2 * I + 1) % Count], rd_up_to<N>{})...};
    ((rows[I] = parted[I]), ...);
  }
}

// Loads a register for each `I`, regroups them into columns, and stores the first `Kept`.
template <int Kept, int N, class T, int... I> RD_INLINE void rd_transpose(T* to, i64 to_pitch, const T* from, i64 from_pitch, rd_numbers<I...> all, bool streams = false) {
  constexpr int count = sizeof...(I);
  rd_vector<rd_held<T>, N> rows[] = {rd_load<N>(from + I * from_pitch).v...};
  if constexpr (count & (count - 1)) {
    (rd_store(to + I * to_pitch, rd_lanes<T, N>{rd_pick<rd_column_of_rows<count, I>, count - 1, rd_held<T>, N>(rows)}), ...);
  } else {
    rd_unzip<count, rd_held<T>, N>(rows, all);
    ((I < Kept ? rd_store_streaming(to + I * to_pitch, rd_lanes<T, N>{rows[I]}, streams) : void()), ...);
  }
}

template <int N, class T, int... I> RD_INLINE void rd_interleave(T* to, const T* from, i64 pitch, rd_numbers<I...>, bool streams) {
  constexpr int count = sizeof...(I);
  const rd_vector<rd_held<T>, N> columns[] = {rd_load<N>(from + I * pitch).v...};
  (rd_store_streaming(to + I * N, rd_lanes<T, N>{rd_pick<rd_rows_of_columns<count, I, N>, count - 1, rd_held<T>, N>(columns)}, streams), ...);
}

template <int Lanes, class T> constexpr int rd_turned = Lanes * sizeof(rd_held<T>) < RD_REGISTER_BYTES ? Lanes : RD_REGISTER_BYTES / sizeof(rd_held<T>);

template <class T> __attribute__((noinline)) static void rd_edge_columns(T* to, const T* matrix, i64 first, i64 rows, int lanes, i64 width) {
  for (int lane = 0; lane < lanes; lane++)
    for (i64 column = 0; column < width; column++)
      to[column * lanes + lane] = u64(first + lane) < u64(rows) ? matrix[(first + lane) * width + column] : T(0);
}

template <int Lanes, int Width, bool Prefetches, class T> RD_INLINE void rd_columns(T* to, const T* matrix, i64 first, i64 rows, i64 width) {
  constexpr int N = rd_turned<Lanes, T>;
  constexpr bool is_narrow = Width > 0 && Width < N, is_packed = Width == N || (is_narrow && (Width < 8 || (Width & (Width - 1)) == 0));
  // Narrow rows that are loaded a register each reach into the row after the tile.
  if (first < 0 || first > rows - Lanes - (is_narrow && !is_packed) || (Width == 0 && width < N)) {
    return rd_edge_columns(to, matrix, first, rows, Lanes, width);
  }
  for (int lane = 0; lane < Lanes; lane += N) {
    const T* const from = matrix + (first + lane) * width;
    // Longer rows would push each other out of the cache, and the processor follows them unasked.
    constexpr unsigned bytes = Prefetches && Width * sizeof(T) <= 1024 ? Width * sizeof(T) : 0;
#pragma GCC unroll 16
    for (unsigned line = 0; line < N * bytes; line += 64) __builtin_prefetch((const char*)from + 4096 + Lanes * bytes + line);
    if constexpr (is_packed) rd_transpose<Width, N>(to + lane, Lanes, from, N, rd_up_to<Width>{});
    else {
      for (i64 column = 0; column < width; column += N) {
        const i64 start = is_narrow || column + N <= width ? column : width - N;
        rd_transpose<is_narrow ? Width : N, N>(to + start * Lanes + lane, Lanes, from + start, width, rd_up_to<N>{});
      }
    }
  }
}

template <int Lanes, int Width, bool Prefetches> RD_INLINE void rd_columns(bool* to, const bool* matrix, i64 first, i64 rows, i64 width) {
  rd_columns<Lanes, Width, Prefetches>((u8*)to, (const u8*)matrix, first, rows, width);
}

template <class T> __attribute__((noinline)) static void rd_edge_rows(T* to, const T* from, i64 count, int lanes, i64 width) {
  for (i64 lane = 0; lane < count; lane++)
    for (i64 column = 0; column < width; column++) to[lane * width + column] = from[column * lanes + lane];
}

template <int Lanes, int Width, class T> RD_INLINE void rd_rows(T* matrix, const T* from, i64 first, i64 count, i64 width, bool streams) {
  constexpr int N = rd_turned<Lanes, T>;
  if (count < Lanes || (Width == 0 && width < N)) return rd_edge_rows(matrix + first * width, from, count, Lanes, width);
  for (int lane = 0; lane < Lanes; lane += N) {
    T* const to = matrix + (first + lane) * width;
    if constexpr (Width > 0 && Width < N) rd_interleave<N>(to, from + lane, Lanes, rd_up_to<Width>{}, streams);
    else {
      for (i64 column = 0; column < width; column += N) {
        const i64 start = column + N <= width ? column : width - N;
        rd_transpose<N, N>(to + start, width, from + start * Lanes + lane, Lanes, rd_up_to<N>{}, streams && sizeof(T) * N == 64 && Width > 0 && Width % N == 0);
      }
    }
  }
}
