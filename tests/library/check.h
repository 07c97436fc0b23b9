#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sort.h"

#define CHECK(condition) \
  if (!(condition)) fprintf(stderr, "line %d: %s\n%s\n", __LINE__, #condition, sort_error()), exit(1)

/* Each key of 0..n comes once, and its value is half of it. 7919 must not divide n. */
static void shuffle(int32_t* keys, float* values, int n) {
  for (int i = 0; i < n; i++) keys[i] = (int32_t)(i * 7919LL % n), values[i] = (float)keys[i] / 2;
}

static int is_sorted(const int32_t* keys, const float* values, int n) {
  for (int i = 0; i < n; i++)
    if (keys[i] != i || values[i] != (float)i / 2) return 0;
  return 1;
}
