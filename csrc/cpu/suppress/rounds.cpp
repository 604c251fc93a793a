#include "cpu/suppress/rounds.h"

#include <vector>

#include "cpu/common/parallel.h"
#include "cpu/kernels.h"
#include "cpu/select/sort.h"
#include "cpu/suppress/any_overlap.h"
#include "cpu/suppress/greedy.h"

namespace fastanchors::FA_ISA {
namespace {

// Writes the rows that stay, best first, and returns how many.
template <class Real>
int64_t surviving_rows(const Ranked<Real>& ranked, const Suppression<Real>& rule, bool grouped,
                       uint32_t* rows, Runtime& runtime) {
  const int64_t width = 4 * rule.geometry.quads(),
                limit = std::min(rule.max_per_group, rule.max_output);
  const auto greedy = [&](const uint32_t* members, int64_t size, uint32_t* kept) {
    const Members<Real> own{ranked.boxes.data(), members, size, width};
    if (!rule.is_plain()) return nms_by_any_overlap(own, rule, limit, kept, runtime);
    return greedy_nms(own, rule.geometry.upright(), rule.iou_threshold, limit, kept, runtime);
  };
  if (!grouped) return greedy(nullptr, ranked.size, rows);
  const std::vector<uint32_t> ends = list_by_group(ranked.groups.data(), ranked.size, rows);
  std::vector<uint8_t> stays(ranked.size);
  const int64_t groups = int64_t(ends.size());
  const int64_t threads = threads_for(runtime, 0.5 * kSuppressNanoseconds * double(ranked.size));
  const int64_t tasks = threads == 1 ? 1 : std::min(groups, 16 * threads);
  run_tasks(runtime, threads, tasks, [&](int64_t task) {
    const Range share = Range::share(groups, task, tasks);
    for (int64_t group = share.begin; group < share.end; ++group) {
      const uint32_t begin = group ? ends[group - 1] : 0;
      uint32_t* own = rows + begin;
      const int64_t kept = greedy(own, ends[group] - begin, own);
      for (int64_t i = 0; i < kept; ++i) stays[own[i]] = 1;
    }
  });
  int64_t count = 0;
  for (int64_t row = 0; row < ranked.size; ++row) {
    rows[count] = uint32_t(row);
    count += stays[row];
  }
  return std::min(count, rule.max_output);
}

template <class Real>
void keep_rows(Ranked<Real>& ranked, const uint32_t* rows, int64_t count, int quads, bool grouped) {
  Box<Real>* boxes = reinterpret_cast<Box<Real>*>(ranked.boxes.data());
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = rows[i];
    ranked.keys[i] = ranked.keys[row];
    if (grouped) ranked.groups[i] = ranked.groups[row];
    for (int quad = 0; quad < quads; ++quad) {
      boxes[i * quads + quad] = boxes[row * quads + quad];
    }
  }
  ranked.size = count;
}

// How many more candidates are likely to fill the cap, going by the share that stayed so far.
int64_t next_round(int64_t done, int64_t left, int64_t kept, int64_t cap) {
  const double per_kept = done ? 1.5 * double(done) / double(kept + 1) : 3;
  const double size = std::max({per_kept * double(cap - kept), 0.5 * double(done), 128.0});
  return 2 * size >= double(left) ? left : int64_t(size);
}

}  // namespace

// A round's candidates follow the boxes kept so far, which stay again and do their suppressing.
// If NMS is not greedy, they follow all boxes so far.
template <class Real>
Ranked<Real> suppress(Key<Real>* keys, int64_t count, const Suppression<Real>& rule, bool grouped,
                      Load<Real> load, Runtime& runtime) {
  const int64_t cap = grouped ? rule.max_output : std::min(rule.max_output, rule.max_per_group);
  Ranked<Real> ranked;
  for (int64_t done = 0, kept = 0; done < count && kept < cap;) {
    const int64_t size = next_round(done, count - done, kept, cap);
    ranked.reserve(size, rule.geometry.quads(), grouped);

    Key<Real>* round = keys + done;
    partition_best(round, count - done, size);
    sort_keys(round, size, ranked.keys.data() + ranked.size);
    load(round, size, ranked);
    done += size;
    runtime.count("rounds");
    runtime.count("boxes loaded", size);

    Scratch<uint32_t> rows(ranked.size);
    kept = surviving_rows(ranked, rule, grouped, rows.data(), runtime);
    if (rule.greedy || done == count || kept >= cap) {
      keep_rows(ranked, rows.data(), kept, rule.geometry.quads(), grouped);
    }
  }
  return ranked;
}

FA_INSTANTIATE(suppress);

}  // namespace fastanchors::FA_ISA
