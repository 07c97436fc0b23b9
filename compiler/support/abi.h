// The boundary between generated code and the `raddle-host` crate, which mirrors these declarations.
//
// Values cross it as 64-bit words. A scalar is one word, its bytes in the low bytes. An array is its buffer's
// address, then one word for each size. In a printed line, an array is its sizes, then a word for each element.
//
// A call that fails keeps the cause in the context and returns null or a status other than 0. Generated code
// then returns 1 at once, and the context releases whatever is still allocated.
typedef unsigned long long rd_word;
struct rd_context;

// An array's memory, on the host, the GPU or both. Neither side is allocated before its first use.
struct rd_buffer {
  void* readable;  // the host's copy if it is current, else null
  void* writable;  // the same, if no other copy is current
  rd_word bytes;
  // The runtime's own fields follow.
};

enum rd_access {
  RD_READ,       // brings this side up to date
  RD_OVERWRITE,  // the contents will be replaced: moves nothing, and outdates the other side
  RD_UPDATE,     // brings this side up to date, and outdates the other
};

typedef int (*rd_chunk)(rd_context*, const rd_word* arguments, long long chunk);

struct rd_calls {
  // For the thread that called the entry point. Inputs are borrowed: never written, released or returned.
  rd_buffer* (*allocate)(rd_context*, rd_word bytes);
  rd_buffer* (*duplicate)(rd_context*, rd_buffer*);
  void (*release)(rd_context*, rd_buffer*);
  void* (*on_host)(rd_context*, rd_buffer*, int access);    // never null on success, even with no bytes
  void* (*on_device)(rd_context*, rd_buffer*, int access);  // likewise; 256-byte aligned, as rows load in vectors
  // One element, for when `readable` or `writable` is null: a few of these need not move the whole array.
  int (*peek)(rd_context*, rd_buffer*, rd_word offset, rd_word bytes, void* into);
  int (*poke)(rd_context*, rd_buffer*, rd_word offset, rd_word bytes, const void* from);
  // Runs chunks 0..count in any order, on any threads, and waits. After a fault, later chunks may be skipped.
  int (*parallel)(rd_context*, rd_chunk, const rd_word* arguments, long long count);
  // Starts a node on one of the GPU's 8 streams, or with -1 on any, as `duplicate` does. A kernel may use only what
  // `on_device` has given since, in the way that was asked: from that, the runtime orders it after other streams' work.
  void (*stream)(rd_context*, int number);
  // Queues a kernel whose parameters are an rd_device_state* and then `count` words. It waits only if `prints`.
  int (*launch)(rd_context*, int kernel, long long blocks, int threads, const rd_word* arguments, int count, int prints);
  // Runs a native routine on all threads, and waits. A chunk may call it too, and then runs it alone. Each argument,
  // then each result, is its address on the host, its element type, its rank and its sizes. Routines and types are
  // numbered as `raddle-value` lists them.
  int (*native)(rd_context*, int routine, const rd_word* operands, int arguments, int results);

  // For any thread.
  void* (*allocate_local)(rd_context*, rd_word bytes);  // 64-byte aligned
  void (*release_local)(rd_context*, void*);
  void (*fault)(rd_context*, long long order, int site, const rd_word* values, int count);
  // Lines from one `parallel` or `launch` come out stably sorted by `order`, and none past the fault of least
  // `order`. Any other line comes out after all queued kernels have ended without a fault.
  int (*print)(rd_context*, long long order, int site, const rd_word* values, long long count);
};

// Where the host's outermost sequential loop is, for another thread to show. Outside one, `end` is 0.
struct rd_rounds {
  long long index, end, may_stop;
};

struct rd_context {
  const rd_calls* calls;
  void* const* externs;  // the program's extern functions, in its order
  const volatile bool* stop;  // once this is set, generated code may return 1 with no other cause
  // Either may be null. `watch` hears the number of each site that starts, with the bytes of its arrays, and -1 as one ends.
  void (*watch)(rd_context*, int site, rd_word bytes);
  volatile rd_rounds* rounds;
  long long threads;  // how many run the chunks of `parallel`. No result may depend on it
  // The runtime's own fields follow.
};

// In GPU memory. Kernels return at once when `faulted` is set, which one on another stream may do at any time.
struct rd_device_state {
  unsigned faulted, fault_site;
  long long fault_order;
  rd_word fault_values[8];
  // A line in `log` is its order, its site, its count of words, then the words. `log_used` counts past
  // `log_capacity`, so the runtime can enlarge the log and launch again: kernels never write what they read.
  rd_word log_used, log_capacity;
  rd_word* log;
};

// The entry point is
//   extern "C" int raddle_main(rd_context*, const rd_word* inputs, rd_word* results);
// Each array among the results is a buffer of its own, which the caller then owns.
