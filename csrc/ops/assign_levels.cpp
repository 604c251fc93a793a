#include "ops/call.h"

namespace fastanchors {
namespace {

constexpr int64_t kHighestLevel = 64;

Tensor assign_levels(const Tensor& box_tensor, int64_t min_level, int64_t max_level,
                     double canonical_scale, int64_t canonical_level, double epsilon,
                     bool plus_one) {
  Call call(box_tensor);
  const Input boxes = call.floating(box_tensor, "boxes");
  boxes.expect(boxes.rank == 2 || boxes.rank == 3, "[P, 4 * T] or [N, P, 4 * T]");
  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    AssignLevelsParams<Real> params;
    params.images = boxes.rank == 3 ? boxes.size(0) : 1;
    params.rows = boxes.size(-2);
    params.frames = boxes.frames(4);
    params.boxes = boxes.rows();
    params.min_level = Real(in_range<int64_t>(min_level, 0, kHighestLevel, "min_level"));
    params.max_level = Real(in_range(max_level, min_level, kHighestLevel, "max_level"));
    params.canonical_level =
        Real(in_range<int64_t>(canonical_level, 0, kHighestLevel, "canonical_level"));
    params.canonical_scale = Real(positive(canonical_scale, "canonical_scale"));
    params.epsilon = Real(in_range(epsilon, 0.0, 1.0, "epsilon"));
    params.plus = plus_one;
    Tensor levels = call.output(params.out, Ints(boxes.sizes, boxes.sizes + boxes.rank - 1));
    kernels.assign_levels(params, call);
    return levels;
  });
}

}  // namespace

FA_REGISTER_OP("assign_levels",
               "(Tensor boxes, int min_level=2, int max_level=5, float canonical_scale=224.0, "
               "int canonical_level=4, float epsilon=1e-06, bool plus_one=False) -> Tensor",
               assign_levels)

}  // namespace fastanchors
