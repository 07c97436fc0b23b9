// Runs a kernel's threads as fibres, each until it returns or reaches a barrier.
//
// Blocks, warps and lanes take their turns in shuffled order, and a warp runs as far ahead of the others as it may.
#undef _FORTIFY_SOURCE  // a fortified `longjmp` refuses to change stacks
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <numeric>
#include <random>

#include "shim.h"

shim_index threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr size_t STACK_BYTES = 512 << 10, STACK_GUARD_BYTES = 64 << 10;

enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, RETURNED };

struct Fibre {
  jmp_buf place;
  bool has_stack, orders_memory;
  State state;
  Word offer;
} fibres[MOST_THREADS];

jmp_buf scheduler;
const Word* arguments;
int block_votes;
Word warp_offers[WARP];
std::minstd_rand generator(seed + 1);

// `swapcontext` would make a system call each time.
__attribute__((noinline)) void switch_to(jmp_buf to, jmp_buf from) {
  if (!_setjmp(from)) _longjmp(to, 1);
}

void pause_at(State state, Word offer) {
  Fibre& fibre = fibres[threadIdx.x];
  fibre.state = state, fibre.offer = offer;
  switch_to(scheduler, fibre.place);
}

void run_kernels_forever() {
  for (;;) running->start(arguments), pause_at(RETURNED, 0);
}

void resume(unsigned thread) {
  threadIdx.x = thread;
  if (fibres[thread].has_stack) return switch_to(fibres[thread].place, scheduler);
  fibres[thread].has_stack = true;
  char* stack = (char*)mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stack == MAP_FAILED || mprotect(stack, STACK_GUARD_BYTES, PROT_NONE)) fail("there is no room for a stack");
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack, context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, run_kernels_forever, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

std::vector<unsigned> shuffled(unsigned first, unsigned end) {
  std::vector<unsigned> numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  std::shuffle(numbers.begin(), numbers.end(), generator);
  return numbers;
}

// Until each of its threads has returned or waits for the block.
void run_warp(unsigned first, unsigned end) {
  for (times.warp_barrier = 0;;) {
    for (unsigned thread : shuffled(first, end))
      if (fibres[thread].state == READY) resume(thread);
    auto any = [&](auto test) { return std::any_of(fibres + first, fibres + end, test); };
    if (!any([](Fibre& fibre) { return fibre.state == AT_WARP_BARRIER; })) return;
    if (any([](Fibre& fibre) { return fibre.state == AT_BLOCK_BARRIER; })) fail("deadlock: a warp waits at two kinds of barrier");
    for (unsigned thread = first; thread < first + WARP; thread++) {
      const bool waits = thread < end && fibres[thread].state == AT_WARP_BARRIER;
      warp_offers[thread - first] = waits ? fibres[thread].offer : poison * 0x0101010101010101ULL;
      if (!waits) continue;
      fibres[thread].state = READY;
      if (fibres[thread].orders_memory) times.warp_barrier = ++times.now;
    }
  }
}

void run_block(unsigned threads) {
  memset(running->shared, poison, running->shared_end - running->shared);
  std::for_each(fibres, fibres + threads, [](Fibre& fibre) { fibre.state = READY; });
  times.block = times.now + 1;
  for (bool some_wait = true; some_wait;) {
    times.block_barrier = ++times.now;
    for (unsigned warp : shuffled(0, (threads + WARP - 1) / WARP)) run_warp(warp * WARP, std::min(threads, (warp + 1) * WARP));
    some_wait = false, block_votes = 0;
    for (Fibre* fibre = fibres; fibre < fibres + threads; fibre++)
      if (fibre->state == AT_BLOCK_BARRIER) fibre->state = READY, block_votes += fibre->offer, some_wait = true;
  }
}

}  // namespace

void run_kernel(const shim_kernel& kernel, unsigned blocks, unsigned threads, const Word* words) {
  running = &kernel, arguments = words, device_state = words[0];
  gridDim.x = blocks, blockDim.x = threads, times.kernel = ++times.now;
  for (unsigned block : shuffled(0, blocks)) blockIdx.x = block, run_block(threads);
  running = nullptr;
}

int shim_meet_block(int vote) { return pause_at(AT_BLOCK_BARRIER, vote), block_votes; }

const Word* shim_meet_warp(unsigned mask, Word word, bool orders_memory) {
  if (mask != ~0u) fail("the shim knows only whole warps, not the mask %#x", mask);
  fibres[threadIdx.x].orders_memory = orders_memory;
  return pause_at(AT_WARP_BARRIER, word), warp_offers;
}

void fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  fputs("CUDA shim: ", stderr);
  vfprintf(stderr, format, values);
  va_end(values);
  if (running) fprintf(stderr, ", in thread %u of block %u of %s", threadIdx.x, blockIdx.x, running->name);
  fprintf(stderr, " (seed %llu)\n", seed);
  _exit(70);
}
