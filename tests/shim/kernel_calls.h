// The boundary between compiled kernels and the shim's library.
#pragma once

struct shim_index { unsigned x; };

struct shim_kernel {
  const char* name;
  unsigned most_threads, parameters;
  void (*start)(const unsigned long long* words);
  char *shared, *shared_end;
};

enum shim_access { SHIM_READ, SHIM_WRITE, SHIM_ATOMIC_UPDATE };

extern "C" {
extern shim_index threadIdx, blockIdx, blockDim, gridDim;

// Waits for every thread of the block that has not returned, and gives the sum of their votes.
int shim_meet_block(int vote);

// Likewise for a warp, giving each lane's word, or poison for one that has returned. A shuffle or a vote orders no memory.
const unsigned long long* shim_meet_warp(unsigned mask, unsigned long long word, bool orders_memory);

// Stops the run unless the launch asked for so much shared memory.
void shim_need_shared(unsigned long bytes);

void shim_touch(const volatile void* address, unsigned long bytes, shim_access);
}
