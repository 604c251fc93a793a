// A head's output tensors, in each layout that users have, as views of one kind.
#pragma once

#include "ops/grid.h"

namespace fastanchors {

class Head {
 public:
  // Each tensor is [N, P], [N, P, K], [N, A * K, H, W] or [N, A, K, H, W].
  Head(Call& call, const std::vector<Tensor>& tensors, const char* name);

  size_t size() const { return levels_.size(); }
  const Input& operator[](size_t level) const { return levels_[level]; }

  // The shape that a tensor has by itself. A 4-D one needs to be told its `slots`.
  LevelShape shape(size_t level, int64_t slots, int64_t first) const;

  // Checks the tensors against the levels' shapes, writes a view of each level and returns K.
  // One tensor of rows may hold all the levels.
  int64_t view(int64_t images, const std::vector<LevelShape>& shapes, MapView* views) const;

 private:
  const char* name_;
  std::vector<Input> levels_;
};

// The first of the tensors, which tells the device.
const Tensor& first_level(const std::vector<Tensor>& tensors, const char* name);

}  // namespace fastanchors
