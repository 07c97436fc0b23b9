// A stand-in for NVIDIA's driver. Queued work happens only when the stream is awaited, which is as late as the real
// one may leave it, so memory that the runtime reuses too early gives a wrong answer.
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

#include "abi.h"

static std::vector<std::function<void()>> queue;
static thread_local bool has_context;
static int token;

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, NOT_FOUND = 500 };

static int enqueue(void* stream, std::function<void()> work) {
  if (!has_context || stream != &token) return INVALID_CONTEXT;
  queue.push_back(work);
  return 0;
}

static int copy(void* to, const void* from, size_t bytes, void* stream) {
  return bytes ? enqueue(stream, [=] { memcpy(to, from, bytes); }) : INVALID_VALUE;
}

static int give(void** handle) { return *handle = &token, 0; }

extern "C" {
int cuInit(unsigned) { return 0; }
int cuGetErrorString(int, const char** text) { return *text = "refused", 0; }
int cuDriverGetVersion(int* version) { return *version = 13020, 0; }
int cuDeviceGet(int* device, int) { return *device = 0; }
int cuDeviceGetName(char* name, int, int) { return strcpy(name, "Stand-in"), 0; }
int cuDeviceGetAttribute(int* value, int which, int) { return *value = which == 75 ? 8 : which == 76 ? 6 : 40, 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = 1 << 30, 0; }
int cuMemGetInfo_v2(size_t* spare, size_t* total) { return *spare = *total = 1 << 30, 0; }
int cuDevicePrimaryCtxRetain(void** context, int) { return give(context); }
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuCtxSetCurrent(void* context) { return has_context = context == &token, 0; }
int cuStreamCreate(void** stream, unsigned) { return has_context ? give(stream) : INVALID_CONTEXT; }
int cuStreamDestroy_v2(void*) { return 0; }
int cuModuleLoadData(void** module, const void*) { return has_context ? give(module) : INVALID_CONTEXT; }
int cuModuleUnload(void*) { return 0; }
int cuModuleGetFunction(void** kernel, void*, const char* name) { return strcmp(name, "increment") ? NOT_FOUND : give(kernel); }
int cuMemHostAlloc(void** start, size_t bytes, unsigned) { return *start = malloc(bytes), 0; }
int cuMemFreeHost(void* start) { return free(start), 0; }
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) { return copy(to, from, bytes, stream); }
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* stream) { return copy(to, from, bytes, stream); }
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) { return copy(to, from, bytes, stream); }

int cuMemAlloc_v2(void** start, size_t bytes) {
  if (!has_context) return INVALID_CONTEXT;
  return bytes > 1 << 30 ? OUT_OF_MEMORY : posix_memalign(start, 256, bytes);
}

int cuMemFree_v2(void* start) {
  if (!queue.empty()) abort();
  return free(start), 0;
}

int cuStreamSynchronize(void*) {
  for (auto& work : queue) work();
  return queue.clear(), has_context ? 0 : INVALID_CONTEXT;
}

int cuLaunchKernel(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void* stream,
                   rd_word** parameters, void**) {
  auto state = (rd_device_state*)*parameters[0];
  auto to = (rd_word*)*parameters[1], from = (rd_word*)*parameters[2];
  rd_word length = *parameters[3], limit = *parameters[4];
  return enqueue(stream, [=] {
    for (rd_word i = 0; i < length && !state->faulted; i++) {
      if (from[i] >= limit) state->faulted = 1, state->fault_site = 5, state->fault_values[0] = from[i];
      to[i] = from[i] + 1;
    }
  });
}
}
