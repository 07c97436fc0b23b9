/* Calls a library with no size fixed, on each side of each border between its classes. Every sum is exact. */
#include <stdio.h>
#include <stdlib.h>

#include "sizes.h"

static int is_right(int n, int d, int k) {
  float *x = calloc(n * d + 1, 4), *w = calloc(k * d + 1, 4), *outer = calloc(k * d + 1, 4), *buckets = calloc(k * d + 1, 4);
  for (int at = 0; at < n * d; at++) x[at] = rand() % 5 - 2;
  for (int at = 0; at < k * d; at++) w[at] = rand() % 5 - 2;
  for (int i = 0; i < n; i++) {
    int best = 0;
    float most = -1e9f;
    for (int j = 0; j < k; j++) {
      float score = 0;
      for (int t = 0; t < d; t++) score += x[i * d + t] * w[j * d + t];
      for (int t = 0; t < d; t++) outer[j * d + t] += score * x[i * d + t];
      if (score > most) most = score, best = j;
    }
    for (int t = 0; t < d; t++) buckets[best * d + t] += x[i * d + t];
  }
  sizes_main_result result;
  int agrees = sizes_main(x, n, d, w, k, &result, NULL) == RADDLE_OK;
  for (int at = 0; agrees && at < k * d; at++) agrees = result.outer[at] == outer[at] && result.buckets[at] == buckets[at];
  if (!agrees) fprintf(stderr, "wrong for n=%d d=%d k=%d %s\n", n, d, k, sizes_error());
  sizes_main_free(&result), free(x), free(w), free(outer), free(buckets);
  return agrees;
}

int main(void) {
  const int widths[] = {0, 1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 20, 21, 25, 32, 33, 49, 64, 65, 1024, 1025};
  const int counts[] = {1, 8, 9, 16, 24, 25, 33, 104, 105, 257, 513, 1025};
  int all = 1;
  for (int d = 0; d < 22; d++)
    for (int k = 0; k < 12; k++) all &= is_right(0, widths[d], counts[k]) & is_right(widths[d] > 99 ? 37 : 1031, widths[d], counts[k]);
  return puts(sizes_target()), !all;
}
