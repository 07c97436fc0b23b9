// Joins a built library's C functions to the runtime, whose `src/lib.rs` mirrors these declarations.
//
// Values cross as 64-bit words. A scalar is one word, and a string is its address. An array is its address, then one word
// for each size.
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned long long rd_word;

struct rd_variant {
  int (*entry)(void* context, const rd_word* inputs, rd_word* results);
  const unsigned char* kernels;
};

struct rd_program {
  const char* manifest;
  const rd_variant* variants;
  void* (*find)(const char* library, const char* symbol);
  void* state;  // the runtime's
};

struct rd_request {
  const rd_word* arguments;
  rd_word* results;  // with `has_rooms`, each array starts as the caller's memory
  const raddle_options* options;
  void* stream;
  bool (*say)(const raddle_options*, bool is_warning, const char* line);
  int threads;
  bool require_gpu, has_rooms;
  bool on_device;
  void* owner;
};

enum { RD_MESSAGE_BYTES = 4096 };

static thread_local char rd_message[RD_MESSAGE_BYTES];

// Found while the library loads, since the process may then change its folder.
static char rd_folder[PATH_MAX];

__attribute__((constructor(101))) static void rd_find_folder() {
  Dl_info self;
  if (dladdr(rd_folder, &self) && realpath(self.dli_fname, rd_folder)) strrchr(rd_folder, '/')[1] = 0;
}

// Looks beside this library, and then where the loader looks. Nothing is linked, so versions of the runtime cannot meet.
static void* rd_find(const char* library, const char* symbol) {
  char beside[2 * PATH_MAX];
  snprintf(beside, sizeof beside, "%s%s", rd_folder, library);
  void* handle = dlopen(beside, RTLD_NOW | RTLD_NODELETE);
  if (!handle) snprintf(rd_message, RD_MESSAGE_BYTES, "%s", dlerror());
  if (!handle) handle = dlopen(library, RTLD_NOW | RTLD_NODELETE);
  return handle ? dlsym(handle, symbol) : nullptr;
}

struct rd_runtime {
  int (*call)(rd_program*, rd_request*, char* message);
  void (*describe)(rd_program*, char* message);
  void (*free)(void* owner);
  void (*release)(rd_program*);
};

static const rd_runtime* rd_load() {
  static const rd_runtime* loaded;
  const rd_runtime* runtime = __atomic_load_n(&loaded, __ATOMIC_ACQUIRE);
  if (!runtime) runtime = static_cast<const rd_runtime*>(rd_find(RD_RUNTIME, "RADDLE_RUNTIME"));
  __atomic_store_n(&loaded, runtime, __ATOMIC_RELEASE);
  return runtime;
}

static bool rd_say(const raddle_options* options, bool is_warning, const char* line) {
  const raddle_listener listener = is_warning ? options->warn : options->print;
  try {
    if (listener) listener(line, options->user);
    return true;
  } catch (...) {
    return false;
  }
}

static int rd_refuse(const char* why) {
  snprintf(rd_message, RD_MESSAGE_BYTES, "%s", why);
  return RADDLE_MISUSE;
}

static int rd_call(rd_program* program, rd_request* request, const raddle_options* options) {
  static const raddle_options defaults = {};
  const rd_runtime* runtime = rd_load();
  if (!runtime) return RADDLE_UNAVAILABLE;
  request->options = options = options ? options : &defaults;
  request->stream = options->stream, request->threads = options->threads, request->require_gpu = options->require_gpu;
  request->say = rd_say;
  return runtime->call(program, request, rd_message);
}

static const char* rd_describe(rd_program* program) {
  static thread_local char description[RD_MESSAGE_BYTES];
  const rd_runtime* runtime = rd_load();
  if (!runtime) return rd_message;
  runtime->describe(program, description);
  return description;
}

template <class T> static rd_word rd_to_word(T value) {
  rd_word word = 0;
  memcpy(&word, &value, sizeof value);
  return word;
}

template <class T> static void rd_from_word(T& value, rd_word word) { memcpy(&value, &word, sizeof value); }
