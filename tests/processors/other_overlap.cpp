// Runs the CPU's greedy NMS with an overlap that breaks all of IoU's bounds, beside brute force.
// Prints, for each scene, whether the two agree, how many went, and the ways that were taken.
#include <cstdio>
#include <set>
#include <string>

#include "core/geometry/upright.h"
#include "cpu/suppress/greedy.h"
#include "trial.h"

namespace fastanchors::FA_ISA {
namespace {

// The intersection over the smaller box, with the least that an overlap type can say of pruning.
struct OverSmaller : Upright<float> {
  template <class V, class A, class B>
  V overlap(A a, B b) const {
    V sum{};
    for (int frame = 0; frame < frames; ++frame) {
      const Box<V> p = a(frame), q = b(frame);
      const V shared = max_of(min_of(p.x2, q.x2) - max_of(p.x1, q.x1), V{}) *
                       max_of(min_of(p.y2, q.y2) - max_of(p.y1, q.y1), V{});
      sum += max_of(shared / min_of(area(p, 0), area(q, 0)), V{});
    }
    return sum / float(frames);
  }

  struct Pruning {
    Pruning(const OverSmaller& geometry, float, int32_t ignored = 0)
        : geometry(geometry), ignored(ignored) {}

    bool is_possible() const { return ignored == 0; }
    bool has_short_reach() const { return false; }

    template <class V>
    auto may_exceed(const Box<V>& hull, const HullBounds<V>& others) const {
      return geometry.may_overlap(hull, others.outer);
    }

    bool reach(const Box<float>& hull, const float (&largest)[2], float (&out)[2]) const {
      out[0] = midpoint(hull.x2 - hull.x1, largest[0]);
      out[1] = midpoint(hull.y2 - hull.y1, largest[1]);
      return is_somewhere(hull);
    }

    Upright<float> geometry;
    int32_t ignored;
  };
};

struct Ways final : Trial<float> {
  using Trial::Trial;
  void count(const char* what, int64_t) override { taken.insert(what); }
  std::set<std::string> taken;
};

// One box in a hundred is `large` times the size of the others.
void compare(int64_t count, int32_t frames, double large) {
  Ways draw(1);
  std::vector<float> table;
  for (int64_t i = 0; i < count; ++i) {
    const double side = 12 * std::sqrt(count), x = draw.between(0, side), y = draw.between(0, side);
    for (int frame = 0; frame < frames; ++frame) {
      const double size = draw.between(2, 9) * (i % 100 == 99 ? large : 1);
      for (double value : {x, y, x + size, y + size}) table.push_back(float(value));
    }
  }
  const OverSmaller geometry{{frames, 0}};
  const Members<float> members{table.data(), nullptr, count, 4 * frames};
  std::vector<uint32_t> kept(count), expected;
  kept.resize(greedy_nms(members, geometry, 0.6f, count, kept.data(), draw));
  for (uint32_t i = 0; i < count; ++i) {
    const auto suppresses = [&](uint32_t j) {
      return geometry.overlap<float>(frames_of(members[j]), frames_of(members[i])) > 0.6f;
    };
    if (std::none_of(expected.begin(), expected.end(), suppresses)) expected.push_back(i);
  }
  std::printf("%s,%zu", kept == expected ? "same" : "different", count - kept.size());
  for (const std::string& way : draw.taken) std::printf(",%s", way.c_str());
  std::printf("\n");
}

}  // namespace
}  // namespace fastanchors::FA_ISA

int main() {
  for (int frames : {1, 2}) {
    for (int count : {160, 161, 4000, 4100}) {
      for (double large : {4, 100}) fastanchors::FA_ISA::compare(count, frames, large);
    }
  }
}
