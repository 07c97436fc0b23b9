// Stands in for NVIDIA's driver, apart from its streams.
#include <dlfcn.h>

#include <map>
#include <mutex>

#include "shim.h"

namespace {

enum { ARCH_MAJOR = 75, ARCH_MINOR = 76, MOST_SHARED_BYTES = 8, MEMORY_TYPE = 2, DEVICE_MEMORY = 2 };

int token;
thread_local void* current;
std::map<const shim_kernel*, int> most_shared_bytes;
unsigned launched_shared_bytes;

// From the `SHIM_FULL_AT`th call that needs some memory on, the device has none.
bool is_full() {
  static Word calls;
  return ++calls >= setting("SHIM_FULL_AT", ~0ULL);
}

int copy(const char* what, void* to, const void* from, size_t bytes, void* stream, std::initializer_list<const void*> on_device) {
  for (const void* start : on_device) require_on_device(start, bytes);
  return enqueue(stream, what, bytes, [=] { memcpy(to, from, bytes); });
}

// The start of `CUDA_KERNEL_NODE_PARAMS`.
struct Launch {
  const shim_kernel* kernel;
  unsigned grid[3], block[3], shared_bytes;
  Word** parameters;
};

// `CUDA_MEMCPY3D`.
struct Copy {
  struct { size_t x, y, z, level; int memory_type; void *host, *device, *array, *reserved; size_t pitch, height; } from, to;
  size_t width, height, depth;
};

// Empty if the launch is not valid.
std::function<void()> work_of(Launch launch) {
  if (launch.shared_bytes > std::max(most_shared_bytes[launch.kernel], 48 << 10)) return nullptr;
  if (!launch.block[0] || launch.block[0] > std::min(launch.kernel->most_threads, MOST_THREADS)) return nullptr;
  std::vector<Word> words;
  while (words.size() < launch.kernel->parameters) words.push_back(*launch.parameters[words.size()]);
  return [=] { launched_shared_bytes = launch.shared_bytes, run_kernel(*launch.kernel, launch.grid[0], launch.block[0], words.data()); };
}

}  // namespace

extern "C" {
int cuInit(unsigned) {
  static std::once_flag once;
  std::call_once(once, [] { trace("queues", setting("CUDA_DEVICE_MAX_CONNECTIONS", 8)); });
  return getenv("CUDA_VISIBLE_DEVICES") && !*getenv("CUDA_VISIBLE_DEVICES") ? NO_DEVICE : 0;
}

int cuGetErrorString(int, const char** text) { return *text = "refused", 0; }
int cuDriverGetVersion(int* version) { return *version = setting("SHIM_DRIVER", 13020), 0; }
int cuDeviceGet(int* device, int) { return *device = 0; }
int cuDeviceGetName(char* name, int, int) { return strcpy(name, "Shim"), 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = memory_size(), 0; }
int cuMemGetInfo_v2(size_t* left, size_t* total) { return *left = memory_left(), *total = memory_size(), 0; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &token, 0; }
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuCtxSetCurrent(void* context) { return current = context, has_context = context == &token, 0; }
int cuCtxGetCurrent(void** context) { return *context = current, 0; }
int cuMemHostAlloc(void** start, size_t bytes, unsigned) { return *start = malloc(bytes), 0; }
int cuMemFreeHost(void* start) { return free(start), 0; }
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) { return copy("upload", to, from, bytes, stream, {to}); }
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* stream) { return copy("download", to, from, bytes, stream, {from}); }
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) { return copy("copy", to, from, bytes, stream, {to, from}); }

int cuDeviceGetAttribute(int* value, int which, int) {
  const int arch = setting("SHIM_ARCH", 90);
  return *value = which == ARCH_MAJOR ? arch / 10 : which == ARCH_MINOR ? arch % 10 : 40, 0;
}

int cuPointerGetAttributes(unsigned count, const int* which, int** answers, const void* address) {
  for (unsigned at = 0; at < count; at++) *answers[at] = which[at] == MEMORY_TYPE && is_on_device(address) ? DEVICE_MEMORY : 0;
  return 0;
}

int cuMemAlloc_v2(void** start, size_t bytes) {
  trace("allocate", bytes);
  return !has_context ? INVALID_CONTEXT : !bytes ? INVALID_VALUE : !is_full() && (*start = allocate(bytes)) ? 0 : OUT_OF_MEMORY;
}

int cuMemFree_v2(void* start) {
  if (has_queued_work()) fail("memory was freed while work was queued");
  return release(start), 0;
}

int cuModuleUnload(void* module) { return dlclose(module); }

int cuModuleGetFunction(void** kernel, void* module, const char* name) {
  if (!has_context) return INVALID_CONTEXT;
  if (is_full()) return OUT_OF_MEMORY;
  return (*kernel = dlsym(module, ("shim_kernel_" + std::string(name)).c_str())) ? 0 : NOT_FOUND;
}

int cuFuncSetAttribute(const shim_kernel* kernel, int which, int value) {
  const int arch = setting("SHIM_ARCH", 90), most_kib = arch < 80 ? 64 : arch == 80 ? 163 : arch == 90 || arch == 100 ? 227 : 99;
  return which != MOST_SHARED_BYTES || value > most_kib << 10 ? INVALID_VALUE : (most_shared_bytes[kernel] = value, 0);
}

void shim_need_shared(unsigned long bytes) {
  if (bytes > launched_shared_bytes) fail("out of bounds: %lu bytes of shared memory, where the launch asked for %u", bytes, launched_shared_bytes);
}

int cuLaunchKernel(const shim_kernel* kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                   unsigned shared_bytes, void* stream, Word** parameters, void**) {
  const auto work = work_of({kernel, {blocks}, {threads}, shared_bytes, parameters});
  return work ? enqueue(stream, "launch", blocks, work) : INVALID_VALUE;
}

int cuGraphAddKernelNode_v2(size_t* node, void* graph, const size_t* after, size_t count, const void* parameters) {
  const Launch& launch = *(const Launch*)parameters;
  const auto work = work_of(launch);
  return work ? add_node(node, graph, after, count, "launch", launch.grid[0], work) : INVALID_VALUE;
}

int cuGraphAddMemcpyNode(size_t* node, void* graph, const size_t* after, size_t count, const void* parameters, void*) {
  const Copy copy = *(const Copy*)parameters;
  const size_t bytes = copy.width * copy.height * copy.depth;
  for (const void* start : {copy.to.device, copy.from.device}) require_on_device(start, bytes);
  return add_node(node, graph, after, count, "copy", bytes, [=] { memcpy(copy.to.device, copy.from.device, bytes); });
}

int cuGraphExecKernelNodeSetParams_v2(void* graph, size_t node, const void* parameters) {
  const Launch& launch = *(const Launch*)parameters;
  const auto work = work_of(launch);
  return work ? amend(graph, node, launch.grid[0], work) : INVALID_VALUE;
}
}
