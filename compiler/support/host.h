// What generated code on the CPU calls. A failure travels as an exception to the entry point or the chunk's edge.
template <class T, int N> struct rd_vector_of { typedef T type __attribute__((vector_size(N * sizeof(T)))); };
template <class T, int N> using rd_vector = typename rd_vector_of<T, N>::type;

template <class T> RD_INLINE T rd_popcount(T a) { return T(__builtin_popcountll(rd_to_word(a))); }

RD_INLINE void rd_prefetch(const void* address) { __builtin_prefetch(address); }

// Only AMD's processors have SSE4A. Their gathers keep few loads in flight, where Intel's gain nothing from help.
RD_INLINE void rd_prefetch_lane([[maybe_unused]] const void* address) {
#ifdef __SSE4A__
  rd_prefetch(address);
#endif
}

template <class T> RD_INLINE T rd_or_zero(bool is_kept, T x) {
  return rd_bitcast<T>(rd_bitcast<rd_signed<T>>(x) & -rd_signed<T>(is_kept));
}

struct rd_stop {};

[[noreturn]] __attribute__((cold, noinline, unused)) static void rd_fail() { throw rd_stop{}; }

RD_INLINE void rd_poll(rd_context* run) {
  if (__builtin_expect(*run->stop, 0)) rd_fail();
}

template <class T> RD_INLINE T* rd_checked(void* memory) {
  if (!memory) rd_fail();
  return static_cast<T*>(memory);
}

template <class Body> RD_INLINE int rd_guarded(const Body& body) {
  try {
    body();
#ifdef __AVX__
    // Stores that went past the cache have no order until this.
    __builtin_ia32_sfence();
#endif
    return 0;
  } catch (rd_stop) {
    return 1;
  }
}

// A product that overflows is more than any allocation can give.
template <class T, class... Sizes> RD_INLINE rd_word rd_bytes(Sizes... sizes) {
  rd_word bytes = sizeof(T);
  bool overflows = false;
  ((overflows |= __builtin_mul_overflow(bytes, rd_word(sizes), &bytes)), ...);
  return ((sizes == 0) || ...) ? 0 : overflows ? ~0ULL : bytes;
}

template <class T> struct rd_array { rd_buffer* buffer; };

template <class T> RD_INLINE rd_word rd_to_word(rd_array<T> array) { return rd_word(array.buffer); }
template <class T> RD_INLINE rd_word rd_to_word(T* pointer) { return rd_word(pointer); }

template <class T, class... Sizes> RD_INLINE rd_array<T> rd_allocate(rd_context* run, Sizes... sizes) {
  return {rd_checked<rd_buffer>(run->calls->allocate(run, rd_bytes<T>(i64(1), sizes...)))};
}

template <class T> RD_INLINE rd_array<T> rd_duplicate(rd_context* run, rd_array<T> array) {
  return {rd_checked<rd_buffer>(run->calls->duplicate(run, array.buffer))};
}

template <class T> RD_INLINE void rd_release(rd_context* run, rd_array<T> array) { run->calls->release(run, array.buffer); }

// A chunk's local arrays. It keeps a few small blocks, so that rows of many sizes need not each ask the runtime.
struct rd_locals {
  static constexpr rd_word header = 64, least = 4096, most_kept = 1 << 20;
  rd_context* run;
  char* spare[8] = {};

  static rd_word& room(char* block) { return *reinterpret_cast<rd_word*>(block); }

  template <class T, class... Sizes> T* allocate(Sizes... sizes) {
    return reinterpret_cast<T*>(take(rd_bytes<T>(i64(1), sizes...)) + header);
  }

  __attribute__((noinline)) char* take(rd_word bytes) {
    for (char*& slot : spare)
      if (char* const block = slot; block && room(block) >= bytes) return slot = nullptr, block;
    bytes = bytes < least ? least : bytes < most_kept / 2 ? 2 * bytes : bytes;
    char* const block = rd_checked<char>(run->calls->allocate_local(run, bytes > ~header ? bytes : bytes + header));
    return room(block) = bytes, block;
  }

  // What finds no place is the smallest.
  __attribute__((noinline)) void release(void* local) {
    char* block = static_cast<char*>(local) - header;
    for (char*& slot : spare) {
      if (!block || room(block) > most_kept) break;
      if (char* const held = slot; !held || room(held) < room(block)) slot = block, block = held;
    }
    if (block) run->calls->release_local(run, block);
  }

  ~rd_locals() {
    for (char* block : spare)
      if (block) run->calls->release_local(run, block);
  }
};

template <class T> RD_INLINE T* rd_on_host(rd_context* run, rd_array<T> array, rd_access access) {
  void* current = access == RD_READ ? array.buffer->readable : array.buffer->writable;
  return rd_checked<T>(current ? current : run->calls->on_host(run, array.buffer, access));
}

template <class T> RD_INLINE T* rd_on_device(rd_context* run, rd_array<T> array, rd_access access) {
  return rd_checked<T>(run->calls->on_device(run, array.buffer, access));
}

template <class T> RD_BRANCHING T rd_peek(rd_context* run, rd_array<T> array, i64 at) {
  if (__builtin_expect(array.buffer->readable != nullptr, 1)) return static_cast<T*>(array.buffer->readable)[at];
  T value;
  if (run->calls->peek(run, array.buffer, at * sizeof(T), sizeof(T), &value)) rd_fail();
  return value;
}

template <class T, class Value> RD_BRANCHING void rd_poke(rd_context* run, rd_array<T> array, i64 at, Value value) {
  if (__builtin_expect(array.buffer->writable != nullptr, 1)) {
    static_cast<T*>(array.buffer->writable)[at] = value;
    return;
  }
  const T element = value;
  if (run->calls->poke(run, array.buffer, at * sizeof(T), sizeof(T), &element)) rd_fail();
}

template <class Chunk> RD_INLINE void rd_parallel(rd_context* run, i64 chunks, const Chunk& chunk) {
  const rd_chunk guarded = [](rd_context*, const rd_word* closure, long long number) {
    return rd_guarded([&] { (*reinterpret_cast<const Chunk*>(closure))(number); });
  };
  if (run->calls->parallel(run, guarded, reinterpret_cast<const rd_word*>(&chunk), chunks)) rd_fail();
}

template <class... Arrays> RD_INLINE void rd_begin(rd_context* run, int site, Arrays... arrays) {
  if (__builtin_expect(run->watch != nullptr, 0)) run->watch(run, site, (arrays.buffer->bytes + ... + 0));
}

RD_INLINE void rd_end(rd_context* run) { rd_begin(run, -1); }

RD_INLINE void rd_round(rd_context* run, i64 index, i64 end, bool may_stop) {
  volatile rd_rounds* const rounds = run->rounds;
  if (!rounds) return;
  rounds->index = index;
  rounds->end = end;
  rounds->may_stop = may_stop;
}

RD_INLINE void rd_stream(rd_context* run, int number) { run->calls->stream(run, number); }

template <class... Arguments>
RD_INLINE void rd_launch(rd_context* run, int kernel, i64 blocks, int threads, bool prints, Arguments... arguments) {
  const rd_word words[] = {rd_to_word(arguments)..., 0};
  if (run->calls->launch(run, kernel, blocks, threads, words, sizeof...(arguments), prints)) rd_fail();
}

template <class... Words> RD_INLINE void rd_native(rd_context* run, int routine, int arguments, int results, Words... operands) {
  const rd_word words[] = {rd_word(operands)...};
  if (run->calls->native(run, routine, words, arguments, results)) rd_fail();
}

template <class... Values>
[[noreturn]] __attribute__((cold, noinline)) static void rd_fault(rd_context* run, i64 order, int site, Values... values) {
  const rd_word words[] = {rd_to_word(values)..., 0};
  run->calls->fault(run, order, site, words, sizeof...(values));
  rd_fail();
}

template <class... Items> __attribute__((noinline)) static void rd_print(rd_context* run, i64 order, int site, Items... items) {
  const i64 count = (rd_word_count(items) + ... + 0);
  rd_locals locals{run};
  rd_word few[64], *words = count <= 64 ? few : locals.allocate<rd_word>(count), *end = words;
  (rd_put_words(end, items), ...);
  if (run->calls->print(run, order, site, words, end - words)) rd_fail();
  if (words != few) locals.release(words);
}
