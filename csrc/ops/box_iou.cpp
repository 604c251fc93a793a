#include "core/box_iou.h"

#include "core/box_iou_backward.h"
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

struct BackwardArguments {
  Reader& in;
  FA_ARGUMENT(Tensor, grad);
  FA_ARGUMENT(bool, of_b);
  FA_ARGUMENT(Tensor, a);
  FA_ARGUMENT(Tensor, b);
  FA_ARGUMENT(std::string, overlap, "\"iou\"");
  FA_ARGUMENT(bool, aligned, "False");
  FA_ARGUMENT(bool, plus_one, "False");
};

// The two inputs, checked against each other.
struct Pairs {
  const Input a, b;
  const bool aligned, batched = a.rank == 3 || b.rank == 3;
  int64_t images, rows, columns;

  template <class Given>
  Pairs(Call& call, const Given& given)
      : a(call.floating(given.a, "a")), b(call.floating(given.b, "b")), aligned(given.aligned) {
    a.expect(a.rank == 2 || a.rank == 3, "[P, columns] or [N, P, columns]");
    b.expect(b.rank == 2 || b.rank == 3, "[G, columns] or [N, G, columns]");
    b.expect(b.size(-1) == a.size(-1), "[..., ", a.size(-1), "] like a");
    b.expect(a.rank + b.rank < 6 || b.size(0) == a.size(0), "[", a.size(0), ", G, columns] like a");
    b.expect(!aligned || b.size(-2) == a.size(-2), "[..., ", a.size(-2),
             ", columns] to be aligned with a");
    images = batched ? narrow((a.rank == 3 ? a : b).size(0), "the batch size") : 1;
    rows = narrow(a.size(-2), "the number of boxes in a");
    columns = narrow(b.size(-2), "the number of boxes in b");
  }

  // Of their overlaps.
  Shape shape() const {
    const int64_t sizes[] = {images, rows, columns};
    return Shape(sizes + !batched, 1 + batched + !aligned);
  }
};

Tensor box_iou(const Arguments& given) {
  Call call(given.a);
  const Pairs pairs(call, given);
  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    BoxIouParams<Real> params{pairs.images,   pairs.rows,
                              pairs.columns,  pairs.a.rows(),
                              pairs.b.rows(), given.overlap.parse<Real>(pairs.a, given.plus_one),
                              given.aligned};
    Tensor result = call.output(params.out, pairs.shape());
    kernels.box_iou(params, call);
    return result;
  });
}

// For upright boxes. The result is [N, runs, rows, columns], for the caller to sum over the runs.
Tensor box_iou_backward(const BackwardArguments& given) {
  Call call(given.a);
  const Pairs pairs(call, given);
  const Input grad = call.floating(given.grad, "grad");
  const Shape shape = pairs.shape();
  grad.expect(std::equal(shape.sizes, shape.sizes + shape.rank, grad.sizes, grad.sizes + grad.rank),
              Ints(shape.sizes, shape.sizes + shape.rank), " like the overlaps");
  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    BoxIouBackwardParams<Real> params;
    const Input &own = given.of_b ? pairs.b : pairs.a, &others = given.of_b ? pairs.a : pairs.b;
    params.images = pairs.images;
    params.rows = own.size(-2);
    params.other_rows = others.size(-2);
    params.runs = given.aligned ? 1 : (params.other_rows + kOthersInRun - 1) / kOthersInRun;
    params.own = own.rows();
    params.others = others.rows();
    params.grad = given.aligned ? grad.column() : grad.rows();
    if (given.of_b && !given.aligned) std::swap(params.grad.row_stride, params.grad.column_stride);
    params.geometry =
        parse_overlap<Real>(given.overlap, Rotation::None, own.frames(4), given.plus_one)
            .measured();
    params.own_is_first = !given.of_b;
    params.aligned = given.aligned;
    Tensor result =
        call.output(params.out, {params.images, params.runs, params.rows, own.size(-1)});
    kernels.box_iou_backward(params, call);
    return result;
  });
}

}  // namespace

FA_REGISTER_TWINS("box_iou", "Tensor", box_iou)
FA_REGISTER_OP("_box_iou_backward", "Tensor", box_iou_backward)

}  // namespace fastanchors
