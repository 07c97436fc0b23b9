// What generated code on the CPU calls. A failure travels as an exception to the entry point or the chunk's edge.
template <class T, int N> struct rd_vector_of { typedef T type __attribute__((vector_size(N * sizeof(T)))); };
template <class T, int N> using rd_vector = typename rd_vector_of<T, N>::type;

template <class T> RD_INLINE T rd_popcount(T a) { return T(__builtin_popcountll(rd_to_word(a))); }

RD_INLINE void rd_prefetch(const void* address) { __builtin_prefetch(address); }

struct rd_stop {};

[[noreturn]] __attribute__((cold, noinline, unused)) static void rd_fail() { throw rd_stop{}; }

template <class T> RD_INLINE T* rd_checked(void* memory) {
  if (!memory) rd_fail();
  return static_cast<T*>(memory);
}

template <class Body> RD_INLINE int rd_guarded(const Body& body) {
  try {
    body();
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

template <class T, class... Sizes> RD_INLINE T* rd_allocate_local(rd_context* run, Sizes... sizes) {
  return rd_checked<T>(run->calls->allocate_local(run, rd_bytes<T>(i64(1), sizes...)));
}

template <class T> RD_INLINE void rd_release(rd_context* run, T* local) { run->calls->release_local(run, local); }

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
  rd_word few[64], *words = count <= 64 ? few : rd_allocate_local<rd_word>(run, count), *end = words;
  (rd_put_words(end, items), ...);
  if (run->calls->print(run, order, site, words, end - words)) rd_fail();
  if (words != few) rd_release(run, words);
}
