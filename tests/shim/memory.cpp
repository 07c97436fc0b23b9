// The device's memory, and the checks on each access that a kernel makes.
//
// Kernels are compiled with `-fsanitize=thread,bounds`, but without the sanitisers' libraries: the hooks are here.
#include <sys/mman.h>

#include <algorithm>

#include "shim.h"

namespace {

// Each allocation lies in the middle of a slot of its own, so all that is near it is a guard zone.
constexpr Word SLOT_BYTES = 4ULL << 30, GUARD_BYTES = 1 << 30, SLOTS = 2048;
constexpr int UNBACKED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

const Word arena = Word(mmap(nullptr, SLOTS * SLOT_BYTES, PROT_NONE, UNBACKED, -1, 0));
Word sizes[SLOTS], used;

Word slot_of(Word address) { return (address - arena) / SLOT_BYTES; }

struct Visit {
  Word time : 48, thread : 16;
};

// The latest visits of each kind to a cell. Cells that collide evict each other, which may hide a race but invents none.
struct History {
  Word address;
  Visit visits[3];
};

constexpr Word SHARED_HISTORIES = 1 << 16, DEVICE_HISTORY_BITS = 16;
History shared_histories[SHARED_HISTORIES], device_histories[1 << DEVICE_HISTORY_BITS];

// Whether nothing orders an earlier visit before what the running thread does now.
bool is_concurrent(Visit visit, bool is_shared) {
  if (visit.time < times.block) return !is_shared && visit.time >= times.kernel;
  const bool in_this_warp = visit.thread / WARP == threadIdx.x / WARP;
  return visit.thread != threadIdx.x && visit.time >= std::max(times.block_barrier, in_this_warp ? times.warp_barrier : 0);
}

struct Race {
  Word address, bytes, held;
  shim_access earlier, later;
  unsigned thread;
  bool is_shared, crosses_blocks;
};

void report(const Race& race) {
  static const char* const NAMES[] = {"read", "write", "atomic update"};
  fail("race: no barrier lies between the %s of %s memory by thread %u of %s block and the %s", NAMES[race.earlier],
       race.is_shared ? "shared" : "device", race.thread, race.crosses_blocks ? "another" : "this", NAMES[race.later]);
}

// Threads may all write one value to a cell of the device. A hook comes before its write, so the next visit judges it.
Race rewrite;

void judge_rewrite() {
  if (rewrite.address && memcmp((const void*)rewrite.address, &rewrite.held, rewrite.bytes)) report(rewrite);
  rewrite.address = 0;
}

void record(History& history, Word address, Word bytes, shim_access access, bool is_shared) {
  if (history.address != address) history = {address, {}};
  for (shim_access earlier : {SHIM_READ, SHIM_WRITE, SHIM_ATOMIC_UPDATE}) {
    const Visit visit = history.visits[earlier];
    if ((earlier == access && access != SHIM_WRITE) || !is_concurrent(visit, is_shared)) continue;
    rewrite = {address, bytes, 0, earlier, access, unsigned(visit.thread), is_shared, visit.time < times.block};
    if (earlier != access || is_shared || bytes > sizeof(Word)) report(rewrite);
    memcpy(&rewrite.held, (const void*)address, bytes);
  }
  // Another thread's read must outlive this one's, in case this thread goes on to write.
  if (!is_concurrent(history.visits[access], is_shared)) history.visits[access] = {times.now, threadIdx.x};
}

}  // namespace

Word memory_size() {
  static const Word bytes = std::min(setting("SHIM_MEMORY", ~0ULL), SLOT_BYTES - 2 * GUARD_BYTES);
  return bytes;
}

Word memory_left() { return memory_size() - used; }

void* allocate(Word bytes) {
  if (bytes > memory_left()) return nullptr;
  const Word slot = std::find(sizes, sizes + SLOTS, 0) - sizes;
  void* start = (void*)(arena + slot * SLOT_BYTES + GUARD_BYTES);
  if (arena == Word(MAP_FAILED) || slot == SLOTS || mprotect(start, bytes, PROT_READ | PROT_WRITE)) fail("there is no room for an allocation");
  used += sizes[slot] = bytes;
  return memset(start, poison, bytes);
}

void release(void* start) {
  require_on_device(start, 1);
  Word& bytes = sizes[slot_of(Word(start))];
  mmap(start, bytes, PROT_NONE, UNBACKED | MAP_FIXED, -1, 0);
  used -= bytes, bytes = 0;
}

bool is_on_device(const void* address) { return slot_of(Word(address)) < SLOTS; }

void require_on_device(const void* start, Word bytes) {
  judge_rewrite();
  const Word slot = slot_of(Word(start)), offset = (Word(start) - arena) % SLOT_BYTES - GUARD_BYTES;
  if (slot >= SLOTS) fail("out of bounds: %p is not device memory", start);
  if (offset > sizes[slot] || bytes > sizes[slot] - offset)
    fail("out of bounds: %llu bytes at offset %lld of an allocation of %llu", bytes, (long long)offset, sizes[slot]);
}

void shim_touch(const volatile void* start, unsigned long bytes, shim_access access) {
  const Word address = Word(start);
  if (slot_of(address) < SLOTS) {
    require_on_device((const void*)start, bytes);
    // Neighbouring cells keep neighbouring histories, and each allocation starts somewhere else.
    const Word at = (address / std::clamp(bytes, 1UL, 8UL) + slot_of(address) * 40503) % std::size(device_histories);
    if (address - device_state >= DEVICE_STATE_BYTES) record(device_histories[at], address, bytes, access, false);
  } else if (running && address >= Word(running->shared) && address < Word(running->shared_end)) {
    record(shared_histories[address % SHARED_HISTORIES], address, bytes, access, true);
  }
}

#define HOOKS(bytes) \
  void __tsan_read##bytes(void* at) { shim_touch(at, bytes, SHIM_READ); } \
  void __tsan_write##bytes(void* at) { shim_touch(at, bytes, SHIM_WRITE); }

extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* at, unsigned long bytes) { shim_touch(at, bytes, SHIM_READ); }
void __tsan_write_range(void* at, unsigned long bytes) { shim_touch(at, bytes, SHIM_WRITE); }
void* __tsan_memset(void* to, int byte, size_t bytes) { return __tsan_write_range(to, bytes), memset(to, byte, bytes); }
void* __tsan_memcpy(void* to, void* from, size_t bytes) {
  return __tsan_read_range(from, bytes), __tsan_write_range(to, bytes), memcpy(to, from, bytes);
}
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}

struct Source { const char* file; unsigned line; };
void __ubsan_handle_out_of_bounds(Source* source, long index) {
  fail("out of bounds: index %ld of a shared or local array, on line %u of the .cu", index, source->line);
}
}
