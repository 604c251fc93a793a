#include "ops/heads.h"

namespace fastanchors {
namespace {

// The level that starts at row `first`. Where a level is empty or an axis has one element, a stride
// may be anything, so the products are left to wrap.
MapView view_of_rows(const Input& rows, const LevelShape& shape, int64_t first) {
  const uint64_t step = uint64_t(rows.strides[1]), cell = step * uint64_t(shape.slots);
  MapView view{rows,          rows.strides[0], int64_t(cell * uint64_t(shape.width)),
               int64_t(cell), int64_t(step),   rows.rank == 3 ? rows.strides[2] : 0};
  if (rows.data != nullptr && shape.size() > 0) {
    view.data = rows.as<char>() + first * rows.strides[1] * element_bytes(rows.dtype);
  }
  return view;
}

MapView view_of_map(const Input& map, int64_t channels) {
  const int64_t* stride = map.strides;
  if (map.rank == 5) return {map, stride[0], stride[3], stride[4], stride[1], stride[2]};
  return {map, stride[0], stride[2], stride[3], int64_t(uint64_t(stride[1]) * channels), stride[1]};
}

}  // namespace

const Tensor& first_level(const std::vector<Tensor>& tensors, const char* name) {
  require(!tensors.empty(), name, " must have at least one level, got none");
  return tensors[0];
}

Head::Head(Call& call, const std::vector<Tensor>& tensors, const char* name) : name_(name) {
  require(tensors.size() <= kMaxLevels, name, " must have at most ", kMaxLevels, " levels, got ",
          tensors.size());
  levels_.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    const Input& level = levels_.emplace_back(call.floating(tensor, name));
    level.expect(level.rank >= 2 && level.rank <= 5,
                 "[N, P], [N, P, K], [N, A * K, H, W] or [N, A, K, H, W]");
  }
}

LevelShape Head::shape(size_t level, int64_t slots, int64_t first) const {
  const Input& input = levels_[level];
  if (input.rank <= 3) return level_shape(1, input.size(1), 1, first);
  return level_shape(input.size(-2), input.size(-1), input.rank == 5 ? input.size(1) : slots,
                     first);
}

int64_t Head::view(int64_t images, const std::vector<LevelShape>& shapes, MapView* views) const {
  const bool joined = size() == 1 && levels_[0].rank <= 3;
  require(joined || size() == shapes.size(), name_, " must have ", shapes.size(), " levels, got ",
          size());
  int64_t channels = 0;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const LevelShape& shape = shapes[i];
    const Input& input = levels_[joined ? 0 : i];
    int64_t own;
    if (input.rank <= 3) {
      const int64_t rows = joined ? shapes.back().first + shapes.back().size() : shape.size();
      input.expect(input.size(0) == images && input.size(1) == rows, "[", images, ", ", rows,
                   ", K], a row for each anchor");
      own = input.rank == 3 ? input.size(2) : 1;
      views[i] = view_of_rows(input, shape, joined ? shape.first : 0);
    } else {
      const bool split = input.rank == 5;
      input.expect(input.size(0) == images && input.size(-2) == shape.height &&
                       input.size(-1) == shape.width &&
                       (split ? input.size(1) == shape.slots : input.size(1) % shape.slots == 0),
                   "[", images, ", ", shape.slots, split ? ", K, " : " * K, ", shape.height, ", ",
                   shape.width, "] at level ", i);
      own = split ? input.size(2) : input.size(1) / shape.slots;
      views[i] = view_of_map(input, own);
    }
    require(i == 0 || own == channels, name_, " must have ", channels,
            " values per anchor at every level, got ", own, " at level ", i);
    channels = own;
  }
  return channels;
}

}  // namespace fastanchors
