// The GPU's sorts, of each line of an array. `mapping/sorts.rs` chooses their sizes.
//
// Short lines are sorted in shared memory by a bitonic network. Long ones take a least-digit-first radix sort: one kernel
// counts all digits, and then one sweep for each digit that matters reads and writes each key once.
// Each kernel's shared arrays are among its arguments.
// `Count` holds a position in a line with one bit to spare. With `Ordered`, the result is the positions and not the keys.
#define RD_UNROLL _Pragma("unroll")
#define RD_ROLLED _Pragma("unroll 1")

constexpr int RD_RADIX = 256;

// Maps keys one to one onto unsigned words of the same order.
template <class Key> struct rd_coding {
  typedef rd_unsigned<Key> Word;
  static constexpr int LAST_BIT = 8 * sizeof(Word) - 1;
  static constexpr Word SIGN = Word(1) << LAST_BIT;
  // Turning the words by this count puts those NaNs last too.
  static constexpr Word NEGATIVE_NANS = (Word(1) << (sizeof(Key) == 8 ? 52 : 23)) - 1;

  RD_INLINE Word spread_sign(Word word) { return Word(rd_signed<Key>(word) >> LAST_BIT); }
  RD_INLINE Word encode(Key key) {
    const Word bits = Word(rd_to_word(key));
    if constexpr (rd_is_float<Key>) return (bits ^ (spread_sign(bits) | SIGN)) - NEGATIVE_NANS;
    else return rd_has_sign<Key> ? bits ^ SIGN : bits;
  }
  RD_INLINE Key decode(Word word) {
    if constexpr (rd_is_float<Key>) return rd_from_word<Key>((word + NEGATIVE_NANS) ^ (spread_sign(~(word + NEGATIVE_NANS)) | SIGN));
    else return Key(rd_has_sign<Key> ? word ^ SIGN : word);
  }
};

// A radix sort's `plan` starts as zeros. It holds the bits that are set in some word, and those clear in some word, where a
// word's sign flips its other bits. Then comes the next tile of each sweep.
enum { RD_SET_BITS, RD_CLEAR_BITS, RD_NEXT_TILES };

template <class Word> RD_INLINE u32 rd_byte(Word word, u32 number) {
  return __byte_perm(sizeof(Word) == 4 || number < 4 ? u32(word) : u32(u64(word) >> 32), 0, 0x4440 | number % 4);
}

// The sum of `own` over the earlier of the block's first 256 threads. All threads call it.
template <class T> RD_INLINE T rd_sum_before(T own, T* warp_totals) {
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  T total = own;
  RD_UNROLL for (u32 distance = 1; distance < 32; distance *= 2) {
    const T earlier = __shfl_up_sync(~0u, total, distance);
    if (lane >= distance) total += earlier;
  }
  if (lane == 31 && warp < RD_RADIX / 32) warp_totals[warp] = total;
  __syncthreads();
  RD_UNROLL for (u32 earlier = 0; earlier < RD_RADIX / 32 - 1; earlier++) total += earlier < warp ? warp_totals[earlier] : 0;
  return total - own;
}

// A block counts each digit of `span` keys into its line's `totals`. It also empties its share of the first sweep's `states`.
template <int Threads, class Key, class Count>
RD_INLINE void rd_count_digits(const Key* keys, u64* plan, Count* totals, Count* states, i64 state_count, i64 length, i64 span,
                               u32* counts, rd_unsigned<Key>* seen) {
  typedef rd_coding<Key> Coding;
  typedef typename Coding::Word Word;
  constexpr int DIGITS = sizeof(Key), BATCH = 64 / sizeof(Word);
  const u32 thread = threadIdx.x, spans = (length + span - 1) / span, line = blockIdx.x / spans;
  const i64 start = blockIdx.x % spans * span;
  const u32 size = rd_min(span, length - start);
  keys += line * length + start;
  RD_ROLLED for (i64 at = i64(blockIdx.x) * Threads + thread; at < state_count; at += i64(gridDim.x) * Threads) states[at] = 0;
  for (u32 cell = thread; cell < RD_RADIX * 32; cell += Threads) counts[cell] = 0;
  if (thread < 2) seen[thread] = 0;
  __syncthreads();

  Word set = 0, clear = 0;
  const auto count = [&](Key key) {
    const Word word = Coding::encode(key), folded = word ^ Coding::spread_sign(word) >> 1;
    set |= folded, clear |= ~folded;
    // Each bank counts one digit, and the lanes of a warp take the digits in different orders, so they never meet.
    RD_UNROLL for (u32 turn = 0; turn < DIGITS; turn++) {
      const u32 column = (thread + turn) % 32;
      atomicAdd(&counts[rd_byte(word, column % DIGITS) * 32 + column], 1u);
    }
  };
  u32 at = thread;
  RD_ROLLED for (; at + (BATCH - 1) * Threads < size; at += BATCH * Threads) {
    Key batch[BATCH];
    RD_UNROLL for (int item = 0; item < BATCH; item++) batch[item] = (keys + at)[item * Threads];
    RD_UNROLL for (int item = 0; item < BATCH; item++) count(batch[item]);
  }
  RD_ROLLED for (; at < size; at += Threads) count(keys[at]);
  atomicOr(&seen[RD_SET_BITS], set), atomicOr(&seen[RD_CLEAR_BITS], clear);
  __syncthreads();

  if (thread < 2) atomicOr(&plan[thread], u64(seen[thread]));
  RD_ROLLED for (u32 cell = thread; cell < RD_RADIX * DIGITS; cell += Threads) {
    const u32 value = cell / DIGITS;
    u32 total = 0;
    for (u32 copy = 0; copy < 32 / DIGITS; copy++) total += counts[value * 32 + (cell + copy * DIGITS) % 32];
    if (total) atomicAdd(&totals[i64(line) * RD_RADIX * DIGITS + cell], Count(total));
  }
}

// A tile's state for a digit's value is 0, then one more than its own count, then this bit and the place after its last key.
template <class Count> constexpr Count rd_settled = ~(~Count(0) >> 1);

// Where the keys of a tile start, from the states of the `tiles` before it in its line. Those have all begun to run.
template <class Count> RD_INLINE Count rd_look_back(Count* state, u32 tiles) {
  constexpr u32 WINDOW = 2;
  for (Count start = 0;; state -= WINDOW * RD_RADIX, tiles -= WINDOW) {
    Count seen[WINDOW];
    RD_UNROLL for (u32 back = 0; back < WINDOW; back++) seen[back] = back < tiles ? rd_observe(state - (back + 1) * RD_RADIX) : 0;
    RD_UNROLL for (u32 back = 0; back < WINDOW; back++) {
      while (seen[back] == 0) seen[back] = rd_observe(state - (back + 1) * RD_RADIX);
      if (seen[back] >= rd_settled<Count>) return start + (seen[back] - rd_settled<Count>);
      start += seen[back] - 1;
    }
  }
}

// Takes the next of its byte's `places` for each lane of a warp, in the order of the lanes.
RD_INLINE u32 rd_rank_by_votes(u32* places, u32 byte) {
  const u32 lane = threadIdx.x % 32, peers = rd_peers<8, true>(byte), place = places[byte] + __popc(peers & (1u << lane) - 1);
  __syncwarp();
  if (peers >> lane == 1) places[byte] = place + 1;
  __syncwarp();
  return place;
}

// A block moves one tile of keys to their places by one digit. Sweeps alternate between two buffers, so as to end in
// `sorted` or `positions`. A column that is `carried` takes the place of the positions, and the keys are then kept too.
template <bool Ordered, int Threads, int Items, class Key, class Count, class Position = i64>
RD_INLINE void rd_sweep(const Key* keys, Key* sorted, Key* spare, u64* plan, const Count* totals, Count* states, i64 length,
                        u32 digit, rd_unsigned<Key>* staged, u32* counters, Count* shifts, Position* positions = nullptr,
                        Count* spare_positions = nullptr, Count* staged_origins = nullptr, const void* carried = nullptr) {
  typedef rd_coding<Key> Coding;
  typedef typename Coding::Word Word;
  constexpr bool CARRIES = sizeof(Position) == 4;
  constexpr u32 DIGITS = sizeof(Key), WARPS = Threads / 32, TILE = Threads * Items;
  const auto places = reinterpret_cast<u32(*)[RD_RADIX]>(counters);
  u32 *const tile_totals = places[WARPS], &ticket = tile_totals[RD_RADIX / 32], &digit_again = tile_totals[RD_RADIX / 32 + 1];
  Count* const line_totals = shifts + RD_RADIX;
  const u32 thread = threadIdx.x, lane = thread % 32, warp = thread / 32;

  // A digit that the sign decides needs no sweep. Equal keys still need one, to be copied.
  const u64 varying = rd_max(plan[RD_SET_BITS] & plan[RD_CLEAR_BITS], u64(1));
  if ((varying >> 8 * digit) % RD_RADIX == 0) return;
  // Tiles are numbered as they start, so none waits for one that has not.
  if (thread == 0) ticket = atomicAdd(&plan[RD_NEXT_TILES + digit], 1ULL), digit_again = digit;
  u32 done = 0, left = 0;
  Word swept_bits = 0;
  RD_UNROLL for (u32 other = 0; other < DIGITS; other++) {
    if ((varying >> 8 * other) % RD_RADIX == 0) continue;
    done += other < digit, left += other > digit;
    if (other <= digit) swept_bits |= Word(RD_RADIX - 1) << 8 * other;
  }
  __syncthreads();

  const u32 tiles = (length + TILE - 1) / TILE, line = ticket / tiles, tile = ticket % tiles;
  const i64 line_start = line * length, start = i64(tile) * TILE;
  const u32 size = rd_min(i64(TILE), length - start), first = warp * 32 * Items + lane;
  const Key* const from = (done == 0 ? keys : left % 2 ? sorted : spare) + line_start + start + first;
  Key* const to = (left % 2 ? spare : sorted) + line_start;
  const Count* const from_positions =
      (CARRIES && done == 0 ? (const Count*)carried : left % 2 ? (Count*)positions : spare_positions) + line_start + start + first;
  Count* const to_positions = (left % 2 ? spare_positions : (Count*)positions) + line_start;
  Count* const state = states + (i64(done % 2) * gridDim.x + ticket) * RD_RADIX + thread;
  if (thread < RD_RADIX) states[(i64(1 - done % 2) * gridDim.x + ticket) * RD_RADIX + thread] = 0;
  const auto load_word = [&](u32 item) { return first + 32 * item < size ? Coding::encode(from[32 * item]) : ~Word(0); };
  const auto load_origin = [&](u32 item) {
    return Ordered && (CARRIES || done > 0) && first + 32 * item < size ? from_positions[32 * item] : Count(start) + first + 32 * item;
  };
  u32* const own_places = places[warp];

  Word words[Items];
  Count origins[Items];
  if (size == TILE) {
    RD_UNROLL for (u32 item = 0; item < Items; item++) words[item] = Coding::encode(from[32 * item]);
  } else {
    RD_UNROLL for (u32 item = 0; item < Items; item++) words[item] = load_word(item);
  }
  RD_UNROLL for (u32 item = 0; item < Items; item++) origins[item] = load_origin(item);
  RD_UNROLL for (u32 value = 0; value < RD_RADIX; value += 32) own_places[value + lane] = 0;
  // The first cell of each stage stands before all keys.
  if (thread == 0) staged[0] = 0;
  if (thread == 0 && Ordered) staged_origins[0] = 0;
  __syncwarp();
  RD_UNROLL for (u32 item = 0; item < Items; item++) atomicAdd(&own_places[rd_byte(words[item], digit)], 1u);
  __syncthreads();

  u32 count = 0;
  if (thread < RD_RADIX) {
    RD_UNROLL for (u32 other = 0; other < WARPS; other++) count += places[other][thread];
    if (tile > 0) rd_publish(state, Count(count + 1));
  }
  const u32 place = rd_sum_before(count, tile_totals);
  if (thread < RD_RADIX) {
    u32 next = place;
    RD_UNROLL for (u32 other = 0; other < WARPS; other++) {
      const u32 own = places[other][thread];
      places[other][thread] = next, next += own;
    }
  }
  Count target = 0;
  if (tile == 0) target = rd_sum_before(thread < RD_RADIX ? totals[(i64(line) * RD_RADIX + thread) * DIGITS + digit] : 0, line_totals);
  const bool takes_votes = __syncthreads_count(count > TILE / 2) > 0 || CARRIES;

  // Atomics rank a warp's keys fastest, unless many are alike. They serve its lanes in order on every GPU seen, but nothing
  // promises that. So the tile's order is checked, and if it is wrong the tile is ranked again by votes. A carried
  // column would not show a wrong order.
  const auto stage = [&](u32 at, Word word, Count origin) {
    staged[at + 1] = word;
    if constexpr (Ordered) staged_origins[at + 1] = origin;
  };
  // Were it seen to be the same digit, the compiler would hold on to each key's counter, for which there are no registers.
  digit = digit_again;
  if (takes_votes) {
    RD_UNROLL for (u32 item = 0; item < Items; item++)
      stage(rd_rank_by_votes(own_places, rd_byte(words[item], digit)), words[item], origins[item]);
  } else {
    RD_UNROLL for (u32 batch = 0; batch < Items; batch += 4) {
      u32 at[4];
      RD_UNROLL for (u32 item = 0; item < 4; item++) at[item] = atomicAdd(&own_places[rd_byte(words[batch + item], digit)], 1u);
      RD_UNROLL for (u32 item = 0; item < 4; item++) stage(at[item], words[batch + item], origins[batch + item]);
    }
  }
  if (thread < RD_RADIX) {
    if (tile > 0) target = rd_look_back(state, tile);
    rd_publish(state, rd_settled<Count> | (target + count));
    shifts[thread] = target - place;
  }
  __syncthreads();

  bool is_wrong = false;
  const auto put = [&](u32 at) {
    const Word word = staged[at + 1], own = word & swept_bits, before = staged[at] & swept_bits;
    const Count cell = shifts[rd_byte(word, digit)] + at;
    if (!Ordered || CARRIES || left > 0) to[cell] = Coding::decode(word);
    is_wrong |= before > own;
    if constexpr (Ordered) {
      const Count origin = staged_origins[at + 1];
      is_wrong |= (before == own) & (staged_origins[at] > origin);
      if (CARRIES || left > 0) to_positions[cell] = origin;
      else positions[line_start + cell] = origin;
    }
  };
  if (size == TILE) {
    _Pragma("unroll 8") for (u32 item = 0; item < Items; item++) put(item * Threads + thread);
  } else {
    RD_ROLLED for (u32 at = thread; at < size; at += Threads) put(at);
    // What fills up the tile must have come last.
    RD_ROLLED for (u32 at = size + thread; at < TILE; at += Threads)
      is_wrong |= staged[at + 1] != ~Word(0) || (Ordered && staged_origins[at + 1] < length);
  }
  if (takes_votes || __syncthreads_count(is_wrong) == 0) return;

  RD_ROLLED for (u32 item = 0; item < Items; item++) atomicAdd(&own_places[rd_byte(load_word(item), digit)], ~0u);
  __syncwarp();
  RD_ROLLED for (u32 item = 0; item < Items; item++) {
    const Word word = load_word(item);
    stage(rd_rank_by_votes(own_places, rd_byte(word, digit)), word, load_origin(item));
  }
  __syncthreads();
  RD_ROLLED for (u32 at = thread; at < size; at += Threads) put(at);
}

// A block sorts as many lines as fit in 8 keys for each thread, each line filled up to a power of two.
template <bool Ordered, int Threads, class Key, class Result>
RD_INLINE void rd_sort_network(const Key* keys, Result* results, i64 lines, u32 length, u32 length_bits, rd_unsigned<Key>* staged,
                               u32* staged_origins = nullptr) {
  typedef rd_coding<Key> Coding;
  typedef typename Coding::Word Word;
  const u32 thread = threadIdx.x, last = (1u << length_bits) - 1;
  const i64 first_line = i64(blockIdx.x) * (8 * Threads >> length_bits);
  const auto spaced = [](u32 at) { return at + at / 32; };
  const auto exists = [&](u32 at) { return (at & last) < length && first_line + (at >> length_bits) < lines; };
  const auto cell = [&](u32 at) { return (first_line + (at >> length_bits)) * length + (at & last); };
  RD_UNROLL for (u32 item = 0; item < 8; item++) {
    const u32 at = item * Threads + thread;
    staged[spaced(at)] = exists(at) ? Coding::encode(keys[cell(at)]) : ~Word(0);
    if constexpr (Ordered) staged_origins[spaced(at)] = at & last;
  }
  __syncthreads();

  // Runs of `2 ** merged` keys are merged up and down by turns. A round takes the steps for three bits of a position.
  RD_ROLLED for (u32 merged = 1; merged <= length_bits; merged++) {
    RD_ROLLED for (u32 top = merged, low; top > 0; top = low) {
      low = top > 3 ? top - 3 : 0;
      const u32 first = thread >> low << low + 3 | thread & (1u << low) - 1;
      Word words[8];
      u32 origins[8] = {};
      RD_UNROLL for (u32 item = 0; item < 8; item++) {
        words[item] = staged[spaced(first | item << low)];
        if constexpr (Ordered) origins[item] = staged_origins[spaced(first | item << low)];
      }
      RD_UNROLL for (int bit = 2; bit >= 0; bit--) {
        if (low + bit >= top) continue;
        RD_UNROLL for (u32 a = 0; a < 8; a++) {
          const u32 b = a | 1 << bit;
          if (a == b) continue;
          const bool descends = ((first | a << low) & last) >> merged & 1;
          const bool swaps = descends != (words[a] > words[b] | Ordered & (words[a] == words[b]) & (origins[a] > origins[b]));
          const Word word = words[a];
          const u32 origin = origins[a];
          words[a] = swaps ? words[b] : word, words[b] = swaps ? word : words[b];
          origins[a] = swaps ? origins[b] : origin, origins[b] = swaps ? origin : origins[b];
        }
      }
      RD_UNROLL for (u32 item = 0; item < 8; item++) {
        staged[spaced(first | item << low)] = words[item];
        if constexpr (Ordered) staged_origins[spaced(first | item << low)] = origins[item];
      }
      __syncthreads();
    }
  }
  RD_UNROLL for (u32 item = 0; item < 8; item++) {
    const u32 at = item * Threads + thread;
    if (!exists(at)) continue;
    if constexpr (Ordered) results[cell(at)] = staged_origins[spaced(at)];
    else results[cell(at)] = Coding::decode(staged[spaced(at)]);
  }
}
