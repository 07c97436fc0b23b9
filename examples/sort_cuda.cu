// Sorts what a kernel of the caller's has made, on the caller's stream. docs/c.md builds it.
#include <cstdio>

#include "sort.h"

__global__ void shuffle(int32_t* keys, float* values, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) keys[i] = i * 7919LL % n, values[i] = keys[i] * 0.5f;
}

__global__ void count_misplaced(const int32_t* keys, const float* values, int n, int* count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n && (keys[i] != i || values[i] != i * 0.5f)) atomicAdd(count, 1);
}

int main() {
  const int n = 1000003, threads = 256, blocks = (n + threads - 1) / threads;
  cudaStream_t stream;
  int32_t* keys;
  float* values;
  int *count, misplaced = n;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaMalloc(&keys, n * sizeof *keys);
  cudaMalloc(&values, n * sizeof *values);
  cudaMalloc(&count, sizeof *count);
  cudaMemsetAsync(count, 0, sizeof *count, stream);
  shuffle<<<blocks, threads, 0, stream>>>(keys, values, n);

  raddle_options options = {};
  options.stream = stream;
  sort_main_result sorted;
  if (sort_main(keys, n, values, &sorted, &options) != RADDLE_OK) return std::fprintf(stderr, "%s\n", sort_error()), 1;
  count_misplaced<<<blocks, threads, 0, stream>>>(sorted.keys, sorted.values, n, count);
  sort_main_free(&sorted);

  cudaMemcpyAsync(&misplaced, count, sizeof misplaced, cudaMemcpyDeviceToHost, stream);
  cudaStreamSynchronize(stream);
  std::printf("%d keys, %d misplaced\n", n, misplaced);
  return misplaced != 0;
}
