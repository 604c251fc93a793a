#pragma once

#include <algorithm>
#include <atomic>

#include "core/runtime.h"

namespace fastanchors::FA_ISA {

// How many threads are worth waking for work of about so many nanoseconds.
inline int64_t threads_for(Runtime& runtime, double nanoseconds) {
  constexpr double kLeastShare = 40e3;
  if (nanoseconds < 2 * kLeastShare) return 1;
  return int64_t(std::min<double>(runtime.num_threads(), nanoseconds / kLeastShare));
}

// Runs task(0) ... task(count - 1), which may differ in length, on up to `threads` threads.
template <class Task>
void run_tasks(Runtime& runtime, int64_t threads, int64_t count, Task task) {
  if (threads <= 1 || count <= 1) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  runtime.count("threads");
  std::atomic<int64_t> next{0};
  runtime.parallel_for(std::min(threads, count), 1, [&](int64_t, int64_t) {
    for (int64_t i; (i = next.fetch_add(1, std::memory_order_relaxed)) < count;) task(i);
  });
}

struct Range {
  int64_t begin, end;

  // One of `tasks` equal shares of [0, count).
  static Range share(int64_t count, int64_t task, int64_t tasks) {
    return {count * task / tasks, count * (task + 1) / tasks};
  }

  int64_t size() const { return end - begin; }
};

}  // namespace fastanchors::FA_ISA
