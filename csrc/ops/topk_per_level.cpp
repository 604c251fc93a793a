#include "core/topk_per_level.h"

#include "ops/heads.h"
#include "ops/schema.h"

namespace fastanchors {
namespace {

struct Arguments {
  Reader& in;
  FA_ARGUMENT(Tensors, scores);
  FA_SIZE(int64_t, k);
};

std::tuple<Tensor, Tensor> topk_per_level(const Arguments& given) {
  Call call(first_level(given.scores, "scores"));
  const Head head(call, given.scores, "scores");
  limit(given.k, "k");
  const int64_t images = narrow(head[0].size(0), "the batch size");
  std::vector<LevelShape> shapes;
  for (size_t i = 0; i < head.size(); ++i) {
    head[i].expect(head[i].rank == 2 || head[i].rank == 4, "[N, P] or [N, A, H, W]");
    const int64_t first = i ? shapes.back().first + shapes.back().size() : 0;
    shapes.push_back(head.shape(i, head[i].size(1), first));
  }
  MapView views[kMaxLevels];
  head.view(images, shapes, views);

  return call.dispatch([&](const auto& kernels, auto real) {
    TopkPerLevelParams<decltype(real)> params{};
    params.images = images;
    params.num_levels = int32_t(shapes.size());
    for (size_t i = 0; i < shapes.size(); ++i) {
      params.levels[i] = {shapes[i], views[i], std::min(given.k, shapes[i].size()), params.places};
      params.places += params.levels[i].k;
    }
    Tensor values = call.output(params.values, {images, params.places});
    Tensor indices = call.output(params.indices, {images, params.places});
    kernels.topk_per_level(params, call);
    return std::make_tuple(values, indices);
  });
}

}  // namespace

FA_REGISTER_TWINS("topk_per_level", "(Tensor values, Tensor indices)", topk_per_level)

}  // namespace fastanchors
