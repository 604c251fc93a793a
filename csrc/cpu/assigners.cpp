// A thread takes an image through all the steps of core/assigners/steps.h.
#include <utility>

#include "core/assigners/steps.h"
#include "core/key.h"
#include "cpu/common/parallel.h"
#include "cpu/common/read.h"
#include "cpu/kernels.h"

namespace fastanchors::FA_ISA {
namespace {

// A table is an array of structs of vectors.
template <class Real>
struct VectorTeam {
  using V = Vec<Real>;
  using Ranked = assigners::Ranked<Real>;
  static constexpr int kLanes = FA_ISA::kLanes<Real>, kThreads = 1;

  template <class Mask>
  static FA_INLINE uint32_t bits(Mask mask) {
    return mask_bits(mask);
  }

  template <class Test>
  static FA_INLINE uint32_t vote(Test test) {
    decltype(V{} < V{}) mask{};
    for (int lane = 0; lane < kLanes; ++lane) mask[lane] = -int(test(lane));
    return mask_bits(mask);
  }

  static FA_INLINE int first_of(uint32_t lanes) { return __builtin_ctz(lanes); }
  static FA_INLINE Real lane(const V& values, int lane) { return values[lane]; }
  static FA_INLINE Real own(const V& values, int lane) { return values[lane]; }

  template <int Step = kLanes / 2>
  static FA_INLINE Real least(V values) {
    values = min_of(values, gather([&](int lane) FA_BODY { return values[lane ^ Step]; }));
    if constexpr (Step > 1) return least<Step / 2>(values);
    return values[0];
  }

  template <class Lane>
  static FA_INLINE V gather(Lane lane) {
    return FA_ISA::gather<Real>(lane);
  }

  template <class Offset>
  static FA_INLINE V read(const Buffer& buffer, uint32_t lanes, Offset offset) {
    if (holds<Real>(buffer) && lanes == first_lanes<Real>(kLanes)) {
      return gather([&](int lane) FA_BODY { return buffer.as<Real>()[offset(lane)]; });
    }
    V values{};
    for_each_bit(lanes, [&](int lane) FA_BODY { values[lane] = buffer.real<Real>(offset(lane)); });
    return values;
  }

  template <class Body>
  static FA_INLINE void for_each(int count, Body body) {
    for (int i = 0; i < count; ++i) body(i);
  }

  static FA_INLINE uint32_t exchange_if(uint32_t* word, uint32_t expected, uint32_t next) {
    const uint32_t held = *word;
    if (held == expected) *word = next;
    return held;
  }

  template <class Row>
  static FA_INLINE const Row& load(const Row* table, int64_t vector) {
    return table[vector];
  }

  template <class Row>
  static FA_INLINE void store(Row* table, int64_t vector, const Row& rows) {
    table[vector] = rows;
  }

  template <template <class> class Row>
  static FA_INLINE Row<Real> row(const Row<V>* table, uint64_t index) {
    Row<Real> row;
    const Real* from = reinterpret_cast<const Real*>(table + index / kLanes) + index % kLanes;
    for_each_field(row,
                   [&](int i) { memcpy(field<Real>(row, i), from + i * kLanes, sizeof(Real)); });
    return row;
  }

  template <template <class> class Row>
  static FA_INLINE void set_row(Row<V>* table, uint64_t index, Row<Real> row) {
    Real* to = reinterpret_cast<Real*>(table + index / kLanes) + index % kLanes;
    for_each_field(row, [&](int i) { memcpy(to + i * kLanes, field<Real>(row, i), sizeof(Real)); });
  }

  template <template <class> class Row>
  static FA_INLINE Row<V> spread(Row<Real> row) {
    Row<V> rows;
    for_each_field(row, [&](int i) {
      Real value;
      memcpy(&value, field<Real>(row, i), sizeof value);
      FA_ISA::store(field<V>(rows, i), splat<V>(value));
    });
    return rows;
  }

  template <class T, int Size>
  struct Notes {
    T items[Size];
    T* data() { return items; }
  };

  // The best entries so far that come before a ceiling, in order. Where one belongs cannot be
  // predicted, so it passes through all places without a branch.
  struct Best {
    Key<Real> keys[kMaxPicks], ceiling;
    int capacity;

    static FA_INLINE Key<Real> key_of(Ranked entry) { return make_key(-entry.cost, entry.index); }

    FA_INLINE Best(int capacity, Ranked limit) : ceiling(key_of(limit)), capacity(capacity) {
      std::fill_n(keys, capacity, ceiling);
    }

    FA_INLINE void offer(Ranked entry) {
      const Key<Real> key = key_of(entry);
      Key<Real> moving = key;
      for (int i = 0, count = capacity; i < count; ++i) {
        const Key<Real> held = keys[i];
        keys[i] = held < moving ? held : moving;
        moving = held > key ? held : key;
      }
    }

    FA_INLINE int size() const {
      return capacity - int(std::count(keys, keys + capacity, ceiling));
    }
    FA_INLINE Real worst() const { return cost(capacity - 1); }
    FA_INLINE Real cost(int place) const { return -key_value<Real>(keys[place]); }
    FA_INLINE uint32_t index(int place) const { return key_index(keys[place]); }

    template <class Visit>
    FA_INLINE void for_each(Visit visit) const {
      for (int place = 0, count = size(); place < count; ++place) visit(place, index(place));
    }
  };

 private:
  template <class Field, class Row>
  static FA_INLINE char* field(Row& row, int index) {
    return reinterpret_cast<char*>(&row) + index * sizeof(Field);
  }

  template <class Row, class Visit>
  static FA_INLINE void for_each_field(const Row&, Visit visit) {
#pragma GCC unroll 16
    for (int i = 0; i < int(sizeof(Row) / sizeof(Real)); ++i) visit(i);
  }
};

template <class Step, class Team>
__attribute__((noinline)) void run_step(const assigners::Scene<Team>& scene, int64_t tasks) {
  for (int64_t task = 0; task < tasks; ++task) Step::run(scene, task);
}

}  // namespace

template <class Real>
void match_by_cost(const AssignerParams<Real>& params, Runtime& runtime) {
  using Team = VectorTeam<Real>;
  if (params.images == 0 || params.num_anchors == 0) return;
  const double work = params.images * (10.0 * params.num_anchors + 2e3 * params.num_boxes);
  const int64_t threads = std::min(threads_for(runtime, work), params.images);
  std::atomic<int64_t> next{0};
  run_tasks(runtime, threads, threads, [&](int64_t) {
    assigners::Tables<Team> tables(params);
    const auto bytes = [](auto* table, int64_t count) {
      return 64 * divide_up(count * sizeof *table, 64);
    };
    int64_t used = 0;
    tables.for_each_table([&](auto*& table, int64_t count) { used += bytes(table, count); });
    const Scratch<char> memory(std::exchange(used, 0));
    tables.for_each_table([&](auto*& table, int64_t count) {
      table = reinterpret_cast<std::remove_reference_t<decltype(table)>>(memory.data() + used);
      used += bytes(table, count);
    });
    for (int64_t image; (image = next.fetch_add(1, std::memory_order_relaxed)) < params.images;) {
      const assigners::Scene<Team> scene{tables, params, image};
      assigners::run_steps(params, tables, [&](auto step, int64_t tasks) {
        run_step<decltype(step)>(scene, tasks);
      });
    }
  });
}

FA_INSTANTIATE(match_by_cost);

}  // namespace fastanchors::FA_ISA
