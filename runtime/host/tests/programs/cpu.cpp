// Programs in the shape of generated code, each an entry point.
#include "abi.h"

#define ENTRY(name) extern "C" int name(rd_context* rd, const rd_word* in, rd_word* out)
#define CHUNK(name) static int name(rd_context* rd, const rd_word* in, long long chunk)

CHUNK(add_index) {
  for (rd_word i = chunk * 100; i < in[1] && i < rd_word(chunk + 1) * 100; i++) ((rd_word*)in[0])[i] += i;
  return 0;
}

// (xs, rounds) -> (xs + rounds * (0..len), the address at which xs was read, the result's address)
ENTRY(add_indices) {
  rd_buffer* copy = rd->calls->duplicate(rd, (rd_buffer*)in[0]);
  if (!copy || !copy->writable || ((rd_buffer*)in[0])->writable) return 1;
  rd_word arguments[] = {(rd_word)copy->writable, in[1]};
  for (rd_word round = 0; round < in[2]; round++)
    if (rd->calls->parallel(rd, add_index, arguments, (in[1] + 99) / 100)) return 1;
  out[0] = (rd_word)copy, out[1] = in[1], out[2] = (rd_word)((rd_buffer*)in[0])->readable, out[3] = arguments[0];
  return 0;
}

CHUNK(print_twice) {
  for (rd_word i = chunk * 1000; i < rd_word(chunk + 1) * 1000; i++) {
    if (rd->calls->print(rd, i, 0, &i, 1)) return 1;
    if (i >= in[1]) return rd->calls->fault(rd, i, 7, &i, 1), 1;
    if (rd->calls->print(rd, i, 1, nullptr, 0)) return 1;
  }
  return 0;
}

// (chunks, the first iteration that faults)
ENTRY(print_lines) {
  return rd->calls->print(rd, 0, 2, nullptr, 0) || rd->calls->parallel(rd, print_twice, in, in[0]) ||
         rd->calls->print(rd, 0, 3, nullptr, 0);
}

CHUNK(use_scratch) {
  rd_word bytes = in[0] * chunk;
  volatile char* scratch = (char*)rd->calls->allocate_local(rd, bytes);
  if (!scratch || (rd_word)scratch % 64) return 1;
  for (rd_word i = 0; i < bytes; i += 64) scratch[i] = chunk;
  for (rd_word i = 0; i < bytes; i += 64)
    if (scratch[i] != (char)chunk) return 1;
  if (chunk % 7) rd->calls->release_local(rd, (void*)scratch);
  return 0;
}

// (bytes for each unit of a chunk's number)
ENTRY(scratch) { return rd->calls->parallel(rd, use_scratch, in, 100); }

// (bytes, count): allocates and never touches
ENTRY(hoard) {
  for (rd_word i = 0; i < in[1]; i++)
    if (!rd->calls->on_host(rd, rd->calls->allocate(rd, in[0]), RD_OVERWRITE)) return 1;
  return 0;
}

// Every chunk waits for all the others to start, so each runs on a thread of its own.
CHUNK(probe_thread) {
  __atomic_add_fetch((rd_word*)in[0], 1, __ATOMIC_SEQ_CST);
  while (__atomic_load_n((rd_word*)in[0], __ATOMIC_SEQ_CST) < in[1]) {}
  volatile char deep[20 << 20];
  for (rd_word i = 0; i < sizeof deep; i += 4096) deep[i] = 1;
  volatile float least_normal = 0x1p-126f, subnormal = 0x1p-130f;
  __atomic_add_fetch((rd_word*)in[0] + 1, least_normal / 4 == 0, __ATOMIC_SEQ_CST);
  __atomic_add_fetch((rd_word*)in[0] + 2, subnormal * 0x1p30f == 0x1p-100f, __ATOMIC_SEQ_CST);
  return 0;
}

// (threads) -> (threads that ran, that flushed a result, that kept an operand)
ENTRY(probe_threads) {
  rd_word arguments[] = {(rd_word)out, in[0]};
  return rd->calls->print(rd, 0, 0, nullptr, 0) || rd->calls->parallel(rd, probe_thread, arguments, in[0]);
}
