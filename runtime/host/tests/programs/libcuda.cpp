// The CUDA shim as a stand-in for NVIDIA's driver, with one kernel built in.
#include "../../../../tests/shim/threads.cpp"

#include "../../../../tests/shim/driver.cpp"
#include "../../../../tests/shim/memory.cpp"
#include "../../../../tests/shim/streams.cpp"
#include "abi.h"

static void increment(const rd_word* words) {
  auto state = (rd_device_state*)words[0];
  auto to = (rd_word*)words[1], from = (rd_word*)words[2];
  const rd_word length = words[3], limit = words[4];
  for (rd_word i = 0; i < length && !state->faulted && blockIdx.x + threadIdx.x == 0; i++) {
    if (from[i] >= limit) state->faulted = 1, state->fault_site = 5, state->fault_values[0] = from[i];
    to[i] = from[i] + 1;
  }
}

extern "C" const shim_kernel shim_kernel_increment = {"increment", MOST_THREADS, 5, increment};

extern "C" int cuModuleLoadData(void** module, const void*) { return *module = dlopen("libcuda.so", RTLD_NOW), 0; }
