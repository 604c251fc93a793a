// A phased kernel is a loop on the device. All its blocks run at once and meet at a barrier after
// each phase, so the data decides how many phases there are, and the launches stay the same.
#pragma once

#include <cooperative_groups.h>

#include "cuda/launch.cuh"
#include "cuda/threads.cuh"

namespace fastanchors::cuda {

constexpr int kPhasedWarps = kPhasedThreads / kWarp;

class Phases {
 public:
  static constexpr int kVoteWords = 3;

  // The first of the words must be 0 before any thread votes.
  FA_DEVICE explicit Phases(uint32_t* votes) : votes_(votes) {}

  // Ends a phase. Every thread may then read all that was written before.
  FA_DEVICE void end() const { cooperative_groups::this_grid().sync(); }

  // The same, and returns the union of all threads' flags. Few threads should have any.
  FA_DEVICE uint32_t end_with_vote(uint32_t flags) {
    if (flags != 0) atomicOr(votes_ + turn_, flags);
    // The next word was last read two votes ago, which every block has left behind.
    turn_ = turn_ + 1 == kVoteWords ? 0 : turn_ + 1;
    if (block_id() == 0 && thread_id() == 0) votes_[turn_] = 0;
    end();
    return votes_[(turn_ + kVoteWords - 1) % kVoteWords];  // a kept address would take registers
  }

  // The same for one flag, which any number of threads may have.
  FA_DEVICE bool end_with_any(bool flag) {
    return end_with_vote(__syncthreads_or(flag) && thread_id() == 0);
  }

 private:
  uint32_t* votes_;
  uint32_t turn_ = 0;
};

struct PhaseMemory {
  alignas(16) char bytes[34 << 10];
};

// Shared memory that lasts for one phase. All phases use the same bytes.
template <class Storage>
FA_DEVICE Storage& phase_shared() {
  static_assert(sizeof(Storage) <= sizeof(PhaseMemory) && alignof(Storage) <= alignof(PhaseMemory));
  return *reinterpret_cast<Storage*>(block_shared<PhaseMemory>().bytes);
}

// The block's copy of something aligned to 16 bytes. It ends with a barrier.
template <class T>
FA_DEVICE const T& copy_to_shared(const T* source) {
  struct Copy {
    uint4 quads[ceil_div(sizeof(T), sizeof(uint4))];
  };
  Copy& copy = block_shared<Copy>();
  for (uint32_t i = thread_id(); i < sizeof(Copy) / sizeof(uint4); i += kPhasedThreads) {
    copy.quads[i] = reinterpret_cast<const uint4*>(source)[i];
  }
  __syncthreads();
  return *reinterpret_cast<const T*>(&copy);
}

// Shares out tasks when only the device knows how many each list has, so that a crowded list
// spreads over the card and an empty one costs one read. `tasks_of(list)` must not change during
// the phase. `Workers` is how many take tasks in each block, and all threads of one run `body(list,
// task)`.
template <int Workers, class TasksOf, class Body>
FA_DEVICE void share_tasks(int64_t lists, TasksOf tasks_of, Body body) {
  // With many lists, a block keeps to its own and need not count the others' tasks.
  const bool own = lists > 4 * int64_t(num_blocks());
  if (own) announce_path("lists by block");
  const uint32_t stride = own ? num_blocks() : 1, blocks = own ? 1 : num_blocks();
  uint32_t next = (Workers == 1 ? 0 : warp_id()) * blocks + (own ? 0 : block_id());
  for (int64_t first = own ? block_id() : 0; first < lists; first += kWarp * stride) {
    const int64_t mine = first + lane_id() * stride;
    const uint32_t through = inclusive_lane_sum(mine < lists ? tasks_of(mine) : 0);
    for (;; next += Workers * blocks) {
      const uint32_t owner = __popc(lanes_with(through <= next));
      const uint32_t before = owner == 0 ? 0 : from_lane(through, owner - 1);
      if (owner == kWarp) {
        next -= before;
        break;
      }
      body(first + owner * stride, next - before);
    }
  }
}

template <class TasksOf, class Body>
FA_DEVICE void for_each_block_task(int64_t lists, TasksOf tasks_of, Body body) {
  share_tasks<1>(lists, tasks_of, body);
}

template <class TasksOf, class Body>
FA_DEVICE void for_each_warp_task(int64_t lists, TasksOf tasks_of, Body body) {
  share_tasks<kPhasedWarps>(lists, tasks_of, body);
}

// One warp for each item.
template <class Body>
FA_DEVICE void for_each_warp_item(int64_t count, Body body) {
  const int64_t step = num_blocks() * kPhasedWarps;
  for (int64_t i = warp_id() * num_blocks() + block_id(); i < count; i += step) body(i);
}

}  // namespace fastanchors::cuda
