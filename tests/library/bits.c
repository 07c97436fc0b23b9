/* A library is built for fewer instructions than this processor may have, and so counts bits in another way. */
#include "bits.h"

enum { COUNT = 1003 };

int main(void) {
  int32_t narrow[COUNT];
  uint64_t wide[COUNT];
  for (int i = 0; i < COUNT; i++) wide[i] = ~(i * 0x9e3779b97f4a7c15u) >> i % 64, narrow[i] = (int32_t)wide[i];
  bits_main_result counts;
  if (bits_main(narrow, COUNT, wide, &counts, 0) != RADDLE_OK) return 2;
  for (int i = 0; i < COUNT; i++)
    if (counts.item0[i] != __builtin_popcount(narrow[i]) || (int)counts.item1[i] != __builtin_popcountll(wide[i])) return 1;
  return 0;
}
