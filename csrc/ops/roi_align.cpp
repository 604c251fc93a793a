#include "core/roi_align.h"

#include "ops/heads.h"
#include "ops/schema.h"

namespace fastanchors {
namespace {

constexpr int64_t kHighestLevel = 64;

struct PoolingArguments {
  Reader& in;
  FA_ARGUMENT(Tensor, boxes);
  FA_ARGUMENT(Maybe<Tensor>, counts);
  FA_ARGUMENT(Maybe<Tensor>, images);
  FA_ARGUMENT(Maybe<Tensor>, levels);
  FA_ARGUMENT(Floats, strides);
  FA_ARGUMENT(int64_t, sampling_ratio);
  FA_ARGUMENT(bool, aligned);
  FA_ARGUMENT(double, canonical_scale);
  FA_ARGUMENT(int64_t, canonical_level);
  FA_ARGUMENT(Maybe<int64_t>, min_level);
  FA_ARGUMENT(double, epsilon);
  FA_ARGUMENT(double, shift);
  FA_ARGUMENT(bool, plus_one);
};

struct Arguments {
  Reader& in;
  FA_ARGUMENT(Tensors, features);
  FA_SIZE(int64_t, height);
  FA_SIZE(int64_t, width);
  PoolingArguments pooling{in};
};

struct BackwardArguments {
  Reader& in;
  FA_ARGUMENT(Tensor, grad);
  FA_SIZE(Ints, sizes);  // the number of images, then each level's height and width
  FA_ARGUMENT(bool, channels_last);
  PoolingArguments pooling{in};
};

// For a tensor of rank 5, or of rank 4 without the frames.
FeatureView view_of(const Input& input) {
  const int64_t *first = input.strides, *end = input.strides + input.rank;
  return {input, first[0], first[1], end - first == 5 ? first[2] : 0, end[-2], end[-1]};
}

Input checked_boxes(Call& call, const PoolingArguments& given) {
  const Input boxes = call.floating(given.boxes, "boxes");
  boxes.expect(boxes.rank == 2 || boxes.rank == 3, "[N, K, 4 * T] or [R, 4 * T]");
  return boxes;
}

// An input with one number for each box.
RowView per_box(const Call& call, const Maybe<Tensor>& given, const Input& boxes,
                const char* name) {
  if (!given) return {};
  const Input input = call.numeric(*given, name);
  const Ints shape(boxes.sizes, boxes.sizes + boxes.rank - 1);
  input.expect(Ints(input.sizes, input.sizes + input.rank) == shape, shape, ", one for each box");
  return input.column();
}

template <class Real>
Pooling<Real> checked_pooling(const Call& call, const PoolingArguments& given, const Input& boxes,
                              const Ints& sizes, int64_t channels, int64_t height, int64_t width) {
  Pooling<Real> pooling{};
  require(sizes.size() % 2 == 1 && sizes.size() > 1 && sizes.size() / 2 <= kMaxLevels,
          "features must have 1 to ", kMaxLevels, " levels, got ", sizes.size() / 2);
  pooling.num_levels = int32_t(sizes.size() / 2);
  require(given.strides.size() == sizes.size() / 2, "strides must have one number for each of the ",
          pooling.num_levels, " levels, got ", given.strides);
  for (int i = 0; i < pooling.num_levels; ++i) {
    pooling.levels[i] = {narrow(sizes[2 * i + 1], "a map's height"),
                         narrow(sizes[2 * i + 2], "a map's width"),
                         Real(1 / in_range(given.strides[i], 0x1p-64, 0x1p64, "strides"))};
  }
  pooling.images = narrow(sizes[0], "the batch size");
  pooling.channels = channels;
  pooling.lists = boxes.rank == 3 ? boxes.size(0) : 1;
  pooling.rows = boxes.size(-2);
  pooling.frames = boxes.frames(4);
  bounded_product({pooling.lists, pooling.rows}, INT32_MAX, "the number of boxes");
  pooling.bins_y = int32_t(in_range<int64_t>(height, 1, kMaxRepeat, "output_size"));
  pooling.bins_x = int32_t(in_range<int64_t>(width, 1, kMaxRepeat, "output_size"));
  pooling.sampling_ratio =
      int32_t(in_range<int64_t>(given.sampling_ratio, -1, kMaxSamples, "sampling_ratio"));
  pooling.aligned = given.aligned;

  pooling.boxes = boxes.rows();
  pooling.image_numbers = per_box(call, given.images, boxes, "images");
  pooling.level_numbers = per_box(call, given.levels, boxes, "levels");
  boxes.expect(given.images || pooling.lists == pooling.images, "[", pooling.images,
               ", K, 4 * T] like the features' batch, unless `images` numbers them");
  if (given.counts) {
    const Input counts = call.numeric(*given.counts, "counts");
    counts.expect(counts.rank == 1 && counts.size(0) == pooling.lists, "[", pooling.lists, "]");
    require(!counts.is_floating(), "counts must be integers, got ", given.counts->scalar_type());
    pooling.counts = counts.column();
  }

  const auto level = [](int64_t number, const char* name) {
    return Real(in_range(number, -kHighestLevel, kHighestLevel, name));
  };
  pooling.min_level =
      level(given.min_level.value_or(std::llrint(std::log2(given.strides[0]))), "min_level");
  pooling.canonical_level = level(given.canonical_level, "canonical_level");
  pooling.canonical_scale = Real(positive(given.canonical_scale, "canonical_scale"));
  pooling.epsilon = Real(in_range(given.epsilon, 0.0, 1.0, "epsilon"));
  pooling.shift = Real(in_range(given.shift, -1.0, 1.0, "shift"));
  pooling.plus = given.plus_one;
  return pooling;
}

Tensor roi_align(const Arguments& given) {
  Call call(first_level(given.features, "features"));
  const Input first = call.floating(given.features[0], "features");
  first.expect(first.rank == 4 || first.rank == 5, "[N, C, H, W] or [N, C, T, H, W]");
  const Ints shared(first.sizes, first.sizes + first.rank - 2);
  Ints sizes{first.size(0)};
  std::vector<FeatureView> maps;
  for (const Tensor& level : given.features) {
    const Input map = call.floating(level, "features");
    map.expect(map.rank == first.rank && std::equal(shared.begin(), shared.end(), map.sizes),
               shared, " + [H, W] on every level");
    sizes.insert(sizes.end(), {map.size(-2), map.size(-1)});
    maps.push_back(view_of(map));
  }
  const Input boxes = checked_boxes(call, given.pooling);
  const int64_t frames = first.rank == 5 ? first.size(2) : 1;
  require(boxes.frames(4) == frames, "boxes must have 4 columns for each of the features' ", frames,
          " frames, got shape ", boxes, " and features of shape ", first);

  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    RoiAlignParams<Real> params{checked_pooling<Real>(call, given.pooling, boxes, sizes,
                                                      first.size(1), given.height, given.width)};
    std::copy(maps.begin(), maps.end(), params.maps);
    Ints shape(boxes.sizes, boxes.sizes + boxes.rank - 1);
    shape.insert(shape.end(), shared.begin() + 1, shared.end());
    shape.insert(shape.end(), {given.height, given.width});
    params.out.dtype = first.dtype;
    Tensor pooled = call.output(params.out.data, first.dtype, shape);
    kernels.roi_align(params, call);
    return pooled;
  });
}

// The gradients of all the levels, flat and one after the other, in the working precision.
Tensor roi_align_backward(const BackwardArguments& given) {
  Call call(given.grad);
  const Input grad = call.floating(given.grad, "grad");
  const Input boxes = checked_boxes(call, given.pooling);
  grad.expect(grad.rank == 5 && grad.size(2) == boxes.frames(4) &&
                  grad.size(0) == (boxes.rank == 3 ? boxes.size(0) : 1) * boxes.size(-2),
              "[boxes, C, T, h, w]");
  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    RoiAlignBackwardParams<Real> params{
        checked_pooling<Real>(call, given.pooling, boxes, given.sizes, grad.size(1), grad.size(3),
                              grad.size(4)),
        view_of(grad), given.channels_last};
    const Pooling<Real>& pooling = params.pooling;
    for (int i = 0; i < pooling.num_levels; ++i) {
      const auto& level = pooling.levels[i];
      params.starts[i + 1] =
          params.starts[i] + bounded_product({pooling.images, pooling.channels, pooling.frames,
                                              level.height, level.width},
                                             int64_t(1) << 40, "the elements of a level");
    }
    Tensor gradients = call.output(params.out, {params.starts[pooling.num_levels]});
    kernels.roi_align_backward(params, call);
    return gradients;
  });
}

}  // namespace

FA_REGISTER_TWINS("roi_align", "Tensor", roi_align)
FA_REGISTER_OP("_roi_align_backward", "Tensor", roi_align_backward)

}  // namespace fastanchors
