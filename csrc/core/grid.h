// Anchor placement: a table of cell anchors, repeated over a grid.
#pragma once

#include "core/view.h"

namespace fastanchors {

// What the columns of one frame of an anchor mean.
enum class AnchorForm : int32_t {
  None,     // no columns: a unit square centred on the origin
  Points,   // x, y: a unit square
  Corners,  // x1, y1, x2, y2
  Centers,  // cx, cy, w, h
  Strided,  // cx, cy, w, h, stride x, stride y
  Rotated,  // cx, cy, w, h, angle
};

constexpr int kMaxFormColumns = 6;
constexpr int kMaxLevels = 16;

FA_INLINE int form_columns(AnchorForm form) {
  if (form == AnchorForm::None) return 0;
  if (form == AnchorForm::Points) return 2;
  if (form == AnchorForm::Rotated) return 5;
  return form == AnchorForm::Strided ? 6 : 4;
}

// Anchors are numbered by level, row, column, then slot.
struct LevelShape {
  int32_t height, width, slots;
  int64_t first;  // the number of the level's first anchor

  FA_INLINE int64_t size() const { return int64_t(height) * width * slots; }

  FA_INLINE Site site(int64_t anchor) const {
    const uint32_t local = uint32_t(anchor - first), cell = local / uint32_t(slots);
    const uint32_t y = cell / uint32_t(width);
    return {int32_t(y), int32_t(cell - y * width), int32_t(local - cell * slots)};
  }

  FA_INLINE int64_t anchor(Site site) const {
    return first + (int64_t(site.y) * width + site.x) * slots + site.slot;
  }
};

// The level that holds `anchor`, among levels that have a `shape`.
template <class Level>
FA_INLINE int level_of(const Level* levels, int num_levels, int64_t anchor) {
  int level = 0;
  for (int next = 1; next < num_levels; ++next) level += anchor >= levels[next].shape.first;
  return level;
}

struct GridLevel {
  LevelShape shape;
  int64_t first_cell;           // the level's first row in the table of cell anchors
  double stride[2], offset[2];  // x, y

  // What a site adds to its cell anchor's positions.
  FA_INLINE double shift(Site site, int axis) const {
    return ((axis ? site.y : site.x) + offset[axis]) * stride[axis];
  }
};

struct Grid {
  int32_t num_levels;  // 0 when there is no grid
  GridLevel levels[kMaxLevels];
  Table cells;  // [cell anchor, frame, column]
  AnchorForm form;
  int32_t frames;
  bool clip;  // limits every value to [0, 1]

  FA_INLINE const double* cell(const GridLevel& level, Site site, int frame) const {
    return cells.data + ((level.first_cell + site.slot) * frames + frame) * form_columns(form);
  }

  FA_INLINE bool is_position(int column) const { return column < 2 || form == AnchorForm::Corners; }

  // One value of an anchor, computed in float64 and rounded once. Even columns depend on the site's
  // x alone, odd ones on its y.
  template <class Real>
  FA_INLINE Real value(const GridLevel& level, Site site, int frame, int column) const {
    double exact = cell(level, site, frame)[column];
    if (is_position(column)) exact += level.shift(site, column & 1);
    return clip ? clamp(Real(exact), 0, 1) : Real(exact);
  }
};

}  // namespace fastanchors
