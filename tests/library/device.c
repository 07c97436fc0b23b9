/* Calls a library for cuda. With `device` it passes memory and a stream of its own, made with the driver's functions. */
#include "check.h"

int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(void**, int);
int cuCtxSetCurrent(void*);
int cuStreamCreate(void**, unsigned);
int cuStreamSynchronize(void*);
int cuMemAlloc_v2(void*, size_t);
int cuMemcpyHtoDAsync_v2(void*, const void*, size_t, void*);
int cuMemcpyDtoHAsync_v2(void*, const void*, size_t, void*);

enum { N = 5000, NON_BLOCKING = 1 };

static int32_t keys[N], sorted_keys[N];
static float values[N], sorted_values[N];

static void warn(const char* line, void* unused) { (void)unused, printf("warning: %s\n", line); }

static void fetch(const sort_main_result* result, void* stream) {
  CHECK(!cuMemcpyDtoHAsync_v2(sorted_keys, result->keys, 4 * result->keys_shape[0], stream));
  CHECK(!cuMemcpyDtoHAsync_v2(sorted_values, result->values, 4 * result->values_shape[0], stream));
}

/* The uploads are still queued when the call starts, and the download when the result is freed. */
static void sort_on_device(int n, int offset, void* stream) {
  int32_t* device_keys;
  float* device_values;
  CHECK(!cuMemAlloc_v2(&device_keys, 4 * (n + offset)) && !cuMemAlloc_v2(&device_values, 4 * (n + offset)));
  device_keys += offset, device_values += offset;
  shuffle(keys, values, n);
  CHECK(!cuMemcpyHtoDAsync_v2(device_keys, keys, 4 * n, stream) && !cuMemcpyHtoDAsync_v2(device_values, values, 4 * n, stream));
  const raddle_options options = {.stream = stream};
  sort_main_result result;
  CHECK(sort_main(device_keys, n, device_values, &result, &options) == RADDLE_OK && result.on_device);
  fetch(&result, stream);
  sort_main_free(&result);
  CHECK(sort_main(device_keys, n - 1, values, &result, NULL) == RADDLE_OK && result.on_device);
  CHECK(!cuStreamSynchronize(stream) && is_sorted(sorted_keys, sorted_values, n));
  sort_release();
  sort_main_free(&result);

  memset(sorted_values, 0, sizeof sorted_values);
  result = (sort_main_result){.keys = device_keys, .keys_shape = {n}, .values = device_values, .values_shape = {n}};
  CHECK(sort_main_into(device_keys, n, device_values, &result, &options) == RADDLE_OK && !result.owner);
  fetch(&result, stream);
  CHECK(!cuStreamSynchronize(stream) && is_sorted(sorted_keys, sorted_values, n));
}

int main(int count, char** words) {
  shuffle(keys, values, N);
  sort_main_result result = {.keys = sorted_keys, .keys_shape = {N}, .values = sorted_values, .values_shape = {N}};
  CHECK(sort_main_into(keys, N, values, &result, &(raddle_options){.warn = warn}) == RADDLE_OK && !result.on_device);
  CHECK(is_sorted(sorted_keys, sorted_values, N));
  if (count > 1 && !strcmp(words[1], "device")) {
    void *context, *stream;
    CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    CHECK(!cuStreamCreate(&stream, NON_BLOCKING));
    sort_on_device(N, 0, stream);
    sort_on_device(N - 1, 1, NULL);
    sort_on_device(3, 0, stream);
  }
  return puts(sort_target()) < 0;
}
