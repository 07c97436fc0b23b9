// Sorts keys with values in the middle of an OpenACC program, without their leaving the GPU. docs/c.md builds it.
#include <cstdio>
#include <vector>

#include "sort.h"

int main() {
  // This starts the GPU's primary context. Without one, GCC's OpenACC would make a context of its own.
  std::fprintf(stderr, "%s\n", sort_target());

  const int n = 1000003;
  std::vector<int32_t> key_storage(n);
  std::vector<float> value_storage(n);
  int32_t* keys = key_storage.data();
  float* values = value_storage.data();
  int status, misplaced = 0;
  bool on_device;

#pragma acc data create(keys[0 : n], values[0 : n])
  {
#pragma acc parallel loop present(keys[0 : n], values[0 : n])
    for (int i = 0; i < n; i++) {
      keys[i] = i * 7919LL % n;
      values[i] = keys[i] * 0.5f;
    }

    // After an `async` region, pass its stream: `options.stream = acc_get_cuda_stream(queue)`.
#pragma acc host_data use_device(keys, values)
    {
      sort_main_result in_place = {keys, {n}, values, {n}, false, nullptr};
      status = sort_main_into(keys, n, values, &in_place, nullptr);
      on_device = in_place.on_device;
    }

#pragma acc parallel loop present(keys[0 : n], values[0 : n]) reduction(+ : misplaced)
    for (int i = 0; i < n; i++) misplaced += keys[i] != i || values[i] != i * 0.5f;
  }

  if (status != RADDLE_OK) return std::fprintf(stderr, "%s\n", sort_error()), 1;
  std::fprintf(stderr, "%s pointers\n", on_device ? "device" : "host");
  std::printf("%d keys, %d misplaced\n", n, misplaced);
  return misplaced != 0;
}
