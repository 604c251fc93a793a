#include "core/box_iou.h"

#include "ops/overlap.h"

namespace fastanchors {
namespace {

struct Arguments {
  Reader& in;
  FA_ARGUMENT(Tensor, a);
  FA_ARGUMENT(Tensor, b);
  OverlapArguments overlap{in};
  FA_ARGUMENT(bool, aligned, "False");
  FA_ARGUMENT(bool, plus_one, "False");
};

Tensor box_iou(const Arguments& given) {
  Call call(given.a);
  const Input a = call.floating(given.a, "a"), b = call.floating(given.b, "b");
  a.expect(a.rank == 2 || a.rank == 3, "[P, columns] or [N, P, columns]");
  b.expect(b.rank == 2 || b.rank == 3, "[G, columns] or [N, G, columns]");
  b.expect(b.size(-1) == a.size(-1), "[..., ", a.size(-1), "] like a");
  b.expect(a.rank + b.rank < 6 || b.size(0) == a.size(0), "[", a.size(0), ", G, columns] like a");
  b.expect(!given.aligned || b.size(-2) == a.size(-2), "[..., ", a.size(-2),
           ", columns] to be aligned with a");
  const bool batched = a.rank == 3 || b.rank == 3;
  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    BoxIouParams<Real> params;
    params.images = batched ? narrow((a.rank == 3 ? a : b).size(0), "the batch size") : 1;
    params.rows = narrow(a.size(-2), "the number of boxes in a");
    params.columns = narrow(b.size(-2), "the number of boxes in b");
    params.a = a.rows();
    params.b = b.rows();
    params.geometry = given.overlap.parse<Real>(a, given.plus_one);
    params.aligned = given.aligned;
    const int64_t sizes[] = {params.images, params.rows, params.columns};
    Tensor result = call.output(params.out, Shape(sizes + !batched, 1 + batched + !given.aligned));
    kernels.box_iou(params, call);
    return result;
  });
}

}  // namespace

FA_REGISTER_TWINS("box_iou", "Tensor", box_iou)

}  // namespace fastanchors
