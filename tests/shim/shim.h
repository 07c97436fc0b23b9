// What the parts of the shim's library share.
#pragma once
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "kernel_calls.h"

#pragma GCC visibility push(hidden)
using Word = unsigned long long;

constexpr unsigned WARP = 32, MOST_THREADS = 1024;

inline Word setting(const char* name, Word otherwise) { return getenv(name) ? strtoull(getenv(name), nullptr, 10) : otherwise; }

inline const Word seed = setting("SHIM_SEED", 0);

// As floats NaN or huge, and as integers -1 or huge. It differs between seeds, so a result that uses it does too.
inline const int poison = seed % 2 ? 0x7f : 0xff;

// Ends the process with status 70, naming the running thread if there is one.
[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char* format, ...);

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_CONTEXT = 201, NOT_FOUND = 500 };

inline thread_local bool has_context;

// streams.cpp

// Writes a line to the `SHIM_TRACE` file.
void trace(const char* what, Word amount);
int enqueue(void* stream, const char* what, Word amount, std::function<void()> work);
int add_node(size_t* node, void* graph, const size_t* after, size_t count, const char* what, Word amount, std::function<void()> work);
int amend(void* graph, size_t node, Word blocks, std::function<void()> work);
bool has_queued_work();

// threads.cpp

// The clock ticks whenever a kernel or a block starts, and at each barrier.
struct Times { Word now, kernel, block, block_barrier, warp_barrier; };
inline Times times;
inline const shim_kernel* running;

void run_kernel(const shim_kernel&, unsigned blocks, unsigned threads, const Word* words);

// memory.cpp

// Kernels change the `rd_device_state` here by their own protocol, so it is not watched for races.
inline Word device_state;
constexpr Word DEVICE_STATE_BYTES = 256;

Word memory_size();
Word memory_left();
void* allocate(Word bytes);  // null when out of memory
void release(void*);
bool is_on_device(const void*);
void require_on_device(const void*, Word bytes);
#pragma GCC visibility pop
