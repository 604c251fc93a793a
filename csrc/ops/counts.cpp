#include "ops/counts.h"

#include <atomic>
#include <mutex>
#include <utility>

namespace fastanchors {
namespace {

std::atomic<bool> counting{false};
std::mutex mutex;
std::map<std::string, int64_t> totals;

}  // namespace

void count_work(const char* what, int64_t amount) {
  if (!counting.load(std::memory_order_relaxed)) return;
  const std::lock_guard lock(mutex);
  totals[what] += amount;
}

void start_counting() { counting = true; }

std::map<std::string, int64_t> stop_counting() {
  counting = false;
  const std::lock_guard lock(mutex);
  return std::exchange(totals, {});
}

}  // namespace fastanchors
