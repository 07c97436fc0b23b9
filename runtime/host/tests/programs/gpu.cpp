// Programs in the shape of generated code, for the kernels of the fake device.
#include "abi.h"

#define ENTRY(name) extern "C" int name(rd_context* rd, const rd_word* in, rd_word* out)

enum { INCREMENT, PRINT };

static_assert(sizeof(rd_device_state) == 104, "the runtime's DeviceState has this size");

// Faults on an element that is `limit` or more.
static rd_buffer* increment(rd_context* rd, rd_buffer* from, rd_word length, rd_word limit) {
  rd_buffer* to = rd->calls->allocate(rd, length * 8);
  rd_word arguments[] = {(rd_word)rd->calls->on_device(rd, to, RD_OVERWRITE),
                         (rd_word)rd->calls->on_device(rd, from, RD_READ), length, limit};
  if (!arguments[0] || !arguments[1] || rd->calls->launch(rd, INCREMENT, 1, 32, arguments, 4, 0)) return nullptr;
  return to;
}

// (xs, rounds, limit) -> xs + rounds
ENTRY(count_up) {
  rd_buffer* xs = rd->calls->duplicate(rd, (rd_buffer*)in[0]);
  for (rd_word round = 0; xs && round < in[2]; round++) {
    rd_buffer* next = increment(rd, round ? xs : (rd_buffer*)in[0], in[1], in[3]);
    rd->calls->release(rd, xs);
    xs = next;
  }
  out[0] = (rd_word)xs, out[1] = in[1];
  return !xs;
}

// (xs, count, limit) -> xs + 2, with the first `count` elements doubled on the host between the two steps
ENTRY(double_some) {
  rd_buffer* xs = increment(rd, (rd_buffer*)in[0], in[1], in[3]);
  for (rd_word i = 0, x; xs && i < in[2]; i++) {
    if (xs->readable) x = ((rd_word*)xs->readable)[i];
    else if (rd->calls->peek(rd, xs, i * 8, 8, &x)) return 1;
    x *= 2;
    if (xs->writable) ((rd_word*)xs->writable)[i] = x;
    else if (rd->calls->poke(rd, xs, i * 8, 8, &x)) return 1;
  }
  if (!xs || rd->calls->print(rd, 0, 0, nullptr, 0)) return 1;
  out[0] = (rd_word)increment(rd, xs, in[1], -1), out[1] = in[1];
  return !out[0];
}

// (lines, the first line that faults)
ENTRY(print_lines) { return rd->calls->launch(rd, PRINT, 1, 32, in, 2, 1); }
