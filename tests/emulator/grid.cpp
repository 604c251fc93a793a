// Runs a grid's threads as fibers. Each warp runs alone up to its next block barrier, and each lane
// alone up to its next warp operation, both in shuffled order. Lockstep would hide a missing
// barrier.
//
// Several blocks are resident. One runs for a random while, and can lose its turn at any barrier or
// after any atomic operation, so another may act on a ticket before the work that follows it.
#include <algorithm>
#include <cstdio>
#include <cuda/platform.cuh>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "emulator.h"
#include "fiber.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr size_t kMaxSharedBytes = 48 << 10;
constexpr unsigned kResidentBlocks = 3;  // unless all must be

enum class Waiting { ForWarp, ForBlock, ForGrid, Exited };

struct Stop {
  Waiting waiting;
  Place place;

  bool operator==(const Stop& other) const {
    return waiting == other.waiting && place.line == other.place.line &&
           place.file == other.place.file;
  }
};

// A fiber is held from a start to an exit, so threads without barriers keep reusing the same.
class FiberPool {
 public:
  explicit FiberPool(void (*entry)()) : entry_(entry) {}

  Fiber* take() {
    if (idle_.empty()) return new Fiber(entry_);
    Fiber* fiber = idle_.back();
    idle_.pop_back();
    return fiber;
  }

  void give_back(Fiber*& fiber) { idle_.push_back(std::exchange(fiber, nullptr)); }

 private:
  void (*entry_)();
  std::vector<Fiber*> idle_;
};

struct Block {
  unsigned number;
  Fiber* scheduler;
  Fiber* paused = scheduler;  // the scheduler, or a thread that lost its turn
  Fiber* threads[1024] = {};
  unsigned thread = 0;
  Stop last_stop{};
  bool waits = false;  // for the grid, or at its end
  uint32_t offered[32], agreed[32];
  int votes, counted;
  std::vector<std::pair<const void*, std::unique_ptr<char[]>>> shared;
  size_t shared_bytes = 0;

  Block(unsigned number, Fiber* scheduler) : number(number), scheduler(scheduler) {}
};

Fiber host;
Block* block;
const fastanchors::FunctionRef<void()>* body;
bool cooperative;

[[noreturn]] void fail(const char* problem, const Place& place) {
  fprintf(stderr, "emulator: %s at %s:%d, block %u, thread %u\n", problem, place.file, place.line,
          blockIdx.x, threadIdx.x);
  abort();
}

void stop(Waiting waiting, Place place) {
  block->last_stop = {waiting, place};
  block->threads[threadIdx.x]->switch_to(*block->scheduler);
}

void end_turn(Fiber* running) {
  block->paused = running;
  block->thread = threadIdx.x;
  running->switch_to(host);
}

FiberPool thread_fibers([] {
  for (;;) {
    (*body)();
    stop(Waiting::Exited, {"the kernel's end", 0});
  }
});

Stop run_lane(unsigned thread) {
  threadIdx.x = thread;
  Fiber*& fiber = block->threads[thread];
  if (fiber == nullptr) fiber = thread_fibers.take();
  block->scheduler->switch_to(*fiber);
  if (block->last_stop.waiting == Waiting::Exited) thread_fibers.give_back(fiber);
  return block->last_stop;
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
    std::copy_n(block->offered, 32, block->agreed);
  }
}

// Each pass takes the running block to its next barrier.
FiberPool block_fibers([] {
  for (std::vector<unsigned> warps;;) {
    warps.resize(blockDim.x / 32);
    std::iota(warps.begin(), warps.end(), 0);
    std::shuffle(warps.begin(), warps.end(), chance);
    block->votes = 0;
    const Stop reached = run_warp(warps[0]);
    for (size_t i = 1; i < warps.size(); ++i) {
      require_same(run_warp(warps[i]), reached, "a block diverges");
    }
    block->counted = block->votes;
    block->waits = reached.waiting != Waiting::ForBlock;
    if (block->waits || chance() % 4 == 0) end_turn(block->scheduler);
  }
});

void give_turn(Block& next) {
  block = &next;
  blockIdx = next.number;
  threadIdx = next.thread;
  host.switch_to(*next.paused);
}

}  // namespace

void run_grid(bool together, fastanchors::FunctionRef<void()> thread) {
  body = &thread;
  cooperative = together;
  std::vector<unsigned> unstarted(gridDim.x);
  std::iota(unstarted.begin(), unstarted.end(), 0);
  std::shuffle(unstarted.begin(), unstarted.end(), chance);
  std::vector<std::unique_ptr<Block>> running, waiting;
  for (bool some_exited = false;;) {
    for (; !unstarted.empty() && (together || running.size() < kResidentBlocks);
         unstarted.pop_back()) {
      running.push_back(std::make_unique<Block>(unstarted.back(), block_fibers.take()));
    }
    if (running.empty()) {
      if (waiting.empty()) return;
      for (const auto& other : waiting) {
        if (some_exited) fail("a grid diverges", other->last_stop.place);
        require_same(other->last_stop, waiting[0]->last_stop, "a grid diverges");
        other->waits = false;
      }
      running.swap(waiting);
    }
    std::swap(running[chance() % running.size()], running.back());
    give_turn(*running.back());
    if (!block->waits) continue;
    if (block->last_stop.waiting == Waiting::Exited) {
      some_exited = true;
      block_fibers.give_back(block->scheduler);
    } else {
      waiting.push_back(std::move(running.back()));
    }
    running.pop_back();
  }
}

void meet_grid(Place place) {
  if (!cooperative) fail("a grid barrier needs a cooperative launch", place);
  stop(Waiting::ForGrid, place);
}

int meet_block(bool vote, Place place) {
  block->votes += vote;
  stop(Waiting::ForBlock, place);
  return block->counted;
}

const uint32_t* meet_warp(unsigned mask, uint32_t value, Place place) {
  if (mask != ~0u) fail("only whole warps are modelled", place);
  block->offered[threadIdx.x % 32] = value;
  stop(Waiting::ForWarp, place);
  return block->agreed;
}

void after_atomic() {
  if (gridDim.x > 1 && chance() % 2 == 0) end_turn(block->threads[threadIdx.x]);
}

void* shared_memory(const void* name, size_t bytes) {
  for (const auto& [known, memory] : block->shared) {
    if (known == name) return memory.get();
  }
  if ((block->shared_bytes += bytes) > kMaxSharedBytes) fail("too much shared memory", {});
  void* memory = block->shared.emplace_back(name, new char[bytes]).second.get();
  fill_with_garbage(memory, bytes);
  return memory;
}

}  // namespace emulator
