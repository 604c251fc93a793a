#pragma once

#include "cpu/common/simd.h"

namespace fastanchors::FA_ISA {

template <class Real>
FA_INLINE Box<Real> box_at(const Real* values) {
  return {values[0], values[1], values[2], values[3]};
}

// Some of a table's rows, which are boxes or tubes.
template <class Real>
struct Members {
  const Real* table;     // [row, frame, 4], all finite
  const uint32_t* rows;  // null for the first `size` rows
  int64_t size;
  int64_t width;  // 4 * frames

  FA_INLINE int64_t row(int64_t member) const { return rows ? rows[member] : member; }
  FA_INLINE const Real* operator[](int64_t member) const { return table + row(member) * width; }
};

// A row as an overlap type takes it.
template <class Real>
FA_INLINE auto frames_of(const Real* row) {
  return [row](int frame) { return box_at(row + 4 * frame); };
}

// The same in every lane. The first frame, which is usually the only one, is loaded once.
template <class Real>
FA_INLINE auto splat_frames_of(const Real* row) {
  using V = Vec<Real>;
  return [row, first = splat_box<V>(box_at(row))](int frame) {
    return frame ? splat_box<V>(box_at(row + 4 * frame)) : first;
  };
}

// Without `Tubes`, a copy whose number of frames the compiler knows.
template <bool Tubes, class Overlap>
FA_INLINE Overlap with_known_frames(Overlap geometry) {
  if (!Tubes) geometry.frames = 1;
  return geometry;
}

template <class V>
FA_INLINE auto is_somewhere(const Box<V>& hull) {
  return hull.x1 < infinity<ScalarOf<V>>();
}

template <class V>
FA_INLINE Box<ScalarOf<V>> hull_of_lanes(const Box<V>& hulls) {
  return {least(hulls.x1), least(hulls.y1), greatest(hulls.x2), greatest(hulls.y2)};
}

}  // namespace fastanchors::FA_ISA
