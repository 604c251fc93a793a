// The indexes read a row's frames as upright boxes. So for them a rotated box gets one more quad,
// in front: its hull at the threshold, which counts as the row's only frame.
#pragma once

#include "core/geometry/hulls.h"
#include "core/geometry/rotated.h"
#include "cpu/common/rows.h"
#include "cpu/common/scratch.h"

namespace fastanchors::FA_ISA {

template <class Real, class Type>
struct Hulled {
  Type type;
  int32_t frames = 1;
  static constexpr Real plus = 0;

  static constexpr int32_t quads() { return 1 + kRotatedQuads; }

  // The members in this form. `table` holds their rows.
  Members<Real> rows_of(const Members<Real>& members, Real threshold, Scratch<Real>& table) const {
    const typename Type::Pruning pruning(type, threshold);
    const int64_t width = 4 * quads();
    Real* const rows = table.reserve(members.size * width);
    for_each_vector<Real>(members.size, [&](int64_t, auto lane) FA_BODY {
      const auto hull = pruning.template hull<Vec<Real>>([&](int quad) FA_BODY {
        return load_boxes<Real>([&](int i) { return members[lane(i)] + 4 * quad; });
      });
      store_boxes<Real>([&](int i) { return rows + lane(i) * width; }, hull);
    });
    for (int64_t i = 0; i < members.size; ++i) {
      memcpy(rows + i * width + 4, members[i], kRotatedQuads * sizeof(Box<Real>));
    }
    return {rows, nullptr, members.size, width};
  }

  template <class V, class A, class B>
  FA_INLINE V overlap(A a, B b) const {
    return type.template overlap<V>([&](int quad) FA_BODY { return a(quad + 1); },
                                    [&](int quad) FA_BODY { return b(quad + 1); });
  }

  template <class V>
  FA_INLINE Box<V> frame_hull(const Box<V>& hull) const {
    return hull;
  }

  template <class V, class Row>
  FA_INLINE Box<V> hull(Row row) const {
    return row(0);
  }

  // As Upright's. Hulls must meet, and be of like size.
  class Pruning {
   public:
    FA_INLINE Pruning(const Hulled& geometry, Real threshold, int32_t ignored = 0)
        : possible_(ignored == 0),
          growth_(1 / typename Type::Pruning(geometry.type, threshold).least_size()) {}

    FA_INLINE bool is_possible() const { return possible_; }
    FA_INLINE bool has_short_reach() const { return false; }

    template <class V>
    FA_INLINE auto may_exceed(const Box<V>& hull, const HullBounds<V>& others) const {
      const V size = size_of(hull), most = growth_ * size;
      return meet(hull, others.outer) & (size <= growth_ * max_of(others.widest, others.tallest)) &
             (others.least_area <= most * most);
    }

    FA_INLINE bool reach(const Box<Real>& hull, const Real (&largest)[2], Real (&out)[2]) const {
      const Real size = size_of(hull);
      out[0] = midpoint(hull.x2 - hull.x1, min_of(largest[0], growth_ * size));
      out[1] = midpoint(hull.y2 - hull.y1, min_of(largest[1], growth_ * size));
      return is_somewhere(hull) && size <= growth_ * max_of(largest[0], largest[1]);
    }

   private:
    template <class V>
    static FA_INLINE V size_of(const Box<V>& hull) {
      return max_of(hull.x2 - hull.x1, hull.y2 - hull.y1);
    }

    bool possible_;
    Real growth_;  // the most that one hull's size can be of the other's; it may be infinite
  };
};

template <class Overlap>
constexpr bool kIsHulled = false;
template <class Real, class Type>
constexpr bool kIsHulled<Hulled<Real, Type>> = true;

}  // namespace fastanchors::FA_ISA
