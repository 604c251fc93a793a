#include "core/assign_levels.h"

#include "ops/schema.h"

namespace fastanchors {
namespace {

constexpr int64_t kHighestLevel = 64;

struct Arguments {
  Reader& in;
  FA_ARGUMENT(Tensor, boxes);
  FA_ARGUMENT(int64_t, min_level, "2");
  FA_ARGUMENT(int64_t, max_level, "5");
  FA_ARGUMENT(double, canonical_scale, "224.0");
  FA_ARGUMENT(int64_t, canonical_level, "4");
  FA_ARGUMENT(double, epsilon, "1e-06");
  FA_ARGUMENT(bool, plus_one, "False");
};

Tensor assign_levels(const Arguments& given) {
  Call call(given.boxes);
  const Input boxes = call.floating(given.boxes, "boxes");
  boxes.expect(boxes.rank == 2 || boxes.rank == 3, "[P, 4 * T] or [N, P, 4 * T]");
  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    AssignLevelsParams<Real> params;
    params.images = boxes.rank == 3 ? boxes.size(0) : 1;
    params.rows = boxes.size(-2);
    params.frames = boxes.frames(4);
    params.boxes = boxes.rows();
    params.min_level = Real(in_range<int64_t>(given.min_level, 0, kHighestLevel, "min_level"));
    params.max_level = Real(in_range(given.max_level, given.min_level, kHighestLevel, "max_level"));
    params.canonical_level =
        Real(in_range<int64_t>(given.canonical_level, 0, kHighestLevel, "canonical_level"));
    params.canonical_scale = Real(positive(given.canonical_scale, "canonical_scale"));
    params.epsilon = Real(in_range(given.epsilon, 0.0, 1.0, "epsilon"));
    params.plus = given.plus_one;
    Tensor levels = call.output(params.out, Shape(boxes.sizes, boxes.rank - 1));
    kernels.assign_levels(params, call);
    return levels;
  });
}

}  // namespace

FA_REGISTER_OP("assign_levels", "Tensor", assign_levels)

}  // namespace fastanchors
