// Runs a block's threads as fibers. Each warp runs alone up to its next block barrier, and each
// lane alone up to its next warp operation, both in shuffled order. Lockstep would hide a missing
// barrier.
#include <algorithm>
#include <cstdio>
#include <cuda/platform.cuh>
#include <numeric>
#include <vector>

#include "emulator.h"
#include "fiber.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr size_t kMaxSharedBytes = 48 << 10;

enum class Waiting { ForWarp, ForBlock, Exited };

struct Stop {
  Waiting waiting;
  Place place;

  bool operator==(const Stop& other) const {
    return waiting == other.waiting && place.line == other.place.line &&
           place.file == other.place.file;
  }
};

// A thread holds a fiber from its start to its exit, so one without barriers keeps reusing the
// same.
std::vector<Fiber*> idle;
Fiber scheduler;
Fiber* fibers[1024];
const fastanchors::FunctionRef<void()>* body;

Stop last_stop{};
uint32_t offered[32], agreed[32];
bool block_vote, block_verdict;

std::vector<void**> shared_slots;
size_t shared_bytes;

[[noreturn]] void fail(const char* problem, const Place& place) {
  fprintf(stderr, "emulator: %s at %s:%d, block %u, thread %u\n", problem, place.file, place.line,
          blockIdx.x, threadIdx.x);
  abort();
}

void stop(Waiting waiting, Place place) {
  last_stop = {waiting, place};
  fibers[threadIdx.x]->switch_to(scheduler);
}

void run_threads() {
  for (;;) {
    (*body)();
    stop(Waiting::Exited, {"the kernel's end", 0});
  }
}

Stop run_lane(unsigned thread) {
  threadIdx.x = thread;
  Fiber*& fiber = fibers[thread];
  if (fiber == nullptr) {
    if (idle.empty()) idle.push_back(new Fiber(run_threads));
    fiber = idle.back();
    idle.pop_back();
  }
  scheduler.switch_to(*fiber);
  if (last_stop.waiting == Waiting::Exited) {
    idle.push_back(fiber);
    fiber = nullptr;
  }
  return last_stop;
}

// Stricter than CUDA, where a thread that has exited need not arrive.
void require_same(const Stop& a, const Stop& b, const char* problem) {
  if (!(a == b)) fail(problem, a.waiting == Waiting::Exited ? b.place : a.place);
}

Stop run_warp(unsigned warp) {
  for (;;) {
    const unsigned draw = unsigned(chance()), first = draw % 32, step = draw / 32 % 32 | 1;
    const Stop reached = run_lane(32 * warp + first);
    for (unsigned i = 1; i < 32; ++i) {
      require_same(run_lane(32 * warp + (first + i * step) % 32), reached, "a warp diverges");
    }
    if (reached.waiting != Waiting::ForWarp) return reached;
    std::copy_n(offered, 32, agreed);
  }
}

}  // namespace

void run_block(fastanchors::FunctionRef<void()> thread) {
  body = &thread;
  std::vector<unsigned> warps(blockDim.x / 32);
  std::iota(warps.begin(), warps.end(), 0);
  for (bool exited = false; !exited;) {
    block_vote = false;
    std::shuffle(warps.begin(), warps.end(), chance);
    const Stop reached = run_warp(warps[0]);
    for (size_t i = 1; i < warps.size(); ++i) {
      require_same(run_warp(warps[i]), reached, "a block diverges");
    }
    block_verdict = block_vote;
    exited = reached.waiting == Waiting::Exited;
  }
  for (void** slot : shared_slots) {
    free(*slot);
    *slot = nullptr;
  }
  shared_slots.clear();
  shared_bytes = 0;
}

bool meet_block(bool vote, Place place) {
  block_vote |= vote;
  stop(Waiting::ForBlock, place);
  return block_verdict;
}

const uint32_t* meet_warp(unsigned mask, uint32_t value, Place place) {
  if (mask != ~0u) fail("only whole warps are modelled", place);
  offered[threadIdx.x % 32] = value;
  stop(Waiting::ForWarp, place);
  return agreed;
}

void* shared_memory(void*& slot, size_t bytes) {
  if (slot == nullptr) {
    if ((shared_bytes += bytes) > kMaxSharedBytes) fail("too much shared memory", {});
    slot = malloc(bytes);
    fill_with_garbage(slot, bytes);
    shared_slots.push_back(&slot);
  }
  return slot;
}

}  // namespace emulator
