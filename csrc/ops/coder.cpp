#include "core/rotated_coder.h"
#include "ops/coding.h"

namespace fastanchors {
namespace {

enum class Job { DecodeBoxes, DecodePoints, EncodeBoxes };

// The checked inputs of a coding op.
class Coder {
 public:
  Coder(Call& call, Job job, const Tensor& values, const Tensor& anchors,
        const Coding<double>& coding, const AngleCoding<double>& angle = {},
        const std::optional<Tensor>& image_info = {}, const std::optional<Ints>& image_sizes = {})
      : values_(call.floating(values, job == Job::EncodeBoxes ? "boxes" : "deltas")),
        coding_(coding),
        angle_(angle),
        width_(job == Job::DecodePoints ? 2 : 4 + angle.given()) {
    require(coding.form != AnchorForm::None, "anchor_form must name the anchors' form, got 'none'");
    require(job != Job::EncodeBoxes || !coding.is_yolo(),
            "kind must have an inverse to encode with, got a YOLO kind");
    require(job != Job::DecodePoints || (coding.kind <= CodingKind::Linear && coding.bins == 1),
            "kind must be 'delta' or 'linear', with 1 bin, to decode points");

    values_.expect(values_.rank == 2 || values_.rank == 3, "[P, columns] or [N, P, columns]");
    images_ = values_.rank == 3 ? values_.size(0) : 1;
    const Input table = call.floating(anchors, "anchors");
    anchors_ = anchor_rows(table, values_.rank == 3, images_, values_.size(-2));
    frames_ = table.frames(form_columns(coding.form));
    table.expect(job != Job::DecodePoints || frames_ == 1, "[..., ", form_columns(coding.form),
                 "]");
    require_fitting_anchors(coding, angle, frames_);

    const int64_t per_set =
        frames_ * (job == Job::DecodeBoxes ? 4 * coding.bins + angle.given() : width_);
    values_.expect(values_.size(-1) % per_set == 0, "[..., a multiple of ", per_set,
                   "] for anchors of shape ", table);
    sets_ = values_.size(-1) / per_set;
    clip_ = parse_image_sizes(call, image_info, image_sizes, images_, clip_storage_);
  }

  template <class Real>
  CoderParams<Real> params() const {
    CoderParams<Real> params{};
    params.images = images_;
    params.rows = values_.size(-2);
    params.sets = sets_;
    params.frames = frames_;
    params.values = values_.rows();
    params.anchors = anchors_;
    params.coding = rounded<Real>(coding_);
    params.clip = clip_;
    return params;
  }

  const AngleCoding<double>& angle() const { return angle_; }

  Ints shape(int64_t columns) const {
    Ints sizes(values_.sizes, values_.sizes + values_.rank);
    sizes.back() = columns;
    return sizes;
  }

  Ints values_shape() const { return shape(values_.size(-1)); }
  Ints result_shape() const { return shape(sets_ * frames_ * width_); }

 private:
  Input values_;
  Coding<double> coding_;
  AngleCoding<double> angle_;
  int64_t width_, images_, sets_;
  int32_t frames_;
  RowView anchors_;
  ImageSizes clip_;
  Floats clip_storage_;
};

Tensor forward(Call& call, Job job, const Coder& coder) {
  return call.dispatch([&](const auto& kernels, auto real) {
    auto params = coder.params<decltype(real)>();
    Tensor result = call.output(params.out, coder.result_shape());
    if (coder.angle().given()) {
      (job == Job::DecodeBoxes ? kernels.decode_rotated_boxes : kernels.encode_rotated_boxes)(
          {params, rounded<decltype(real)>(coder.angle())}, call);
      return result;
    }
    const auto kernel = job == Job::DecodeBoxes    ? kernels.decode_boxes
                        : job == Job::DecodePoints ? kernels.decode_points
                                                   : kernels.encode_boxes;
    kernel(params, call);
    return result;
  });
}

// The anchors' gradient is [images, rows, sets, columns], or empty when it is not wanted.
std::tuple<Tensor, Tensor> backward(Call& call, Job job, const Coder& coder, const Tensor& grad,
                                    bool anchors_grad) {
  const Input incoming = call.floating(grad, "grad");
  const Ints shape = coder.result_shape();
  incoming.expect(Ints(incoming.sizes, incoming.sizes + incoming.rank) == shape, shape);
  return call.dispatch([&](const auto& kernels, auto real) {
    using Real = decltype(real);
    CoderBackwardParams<Real> params{coder.params<Real>(), incoming.rows(), nullptr, nullptr};
    const CoderParams<Real>& sizes = params.forward;
    const int64_t columns = sizes.frames * form_columns(sizes.coding.form);
    Tensor of_values = call.output(params.grad_values, coder.values_shape());
    Tensor of_anchors =
        call.output(params.grad_anchors,
                    anchors_grad ? Ints{sizes.images, sizes.rows, sizes.sets, columns} : Ints{0});
    if (!anchors_grad) params.grad_anchors = nullptr;
    if (coder.angle().given()) {
      kernels.decode_rotated_boxes_backward({params, rounded<Real>(coder.angle())}, call);
    } else {
      (job == Job::DecodeBoxes ? kernels.decode_boxes_backward : kernels.decode_points_backward)(
          params, call);
    }
    return std::make_tuple(of_values, of_anchors);
  });
}

// What the upright ops have in place of AngleArguments.
struct NoAngle {
  Reader& in;
};

AngleCoding<double> parse_angle(const NoAngle&, const Coding<double>&) { return {}; }

AngleCoding<double> parse_angle(const AngleArguments& given, const Coding<double>& coding) {
  require(given.rotation.has_value(), "rotation must be given for rotated boxes, got None");
  return given.parse(coding);
}

template <Job job, class Angle>
struct Arguments {
  Reader& in;
  Tensor values = in.read<Tensor>(job == Job::EncodeBoxes ? "boxes" : "deltas", "", false);
  FA_ARGUMENT(Tensor, anchors);
  CodingArguments coding{in};
  Angle angle{in};

  Coder check(Call& call) const {
    const Coding<double> parsed = coding.parse();
    return {call, job, values, anchors, parsed, parse_angle(angle, parsed)};
  }
};

template <class Angle>
struct Arguments<Job::DecodeBoxes, Angle> {
  Reader& in;
  Tensor values = in.read<Tensor>("deltas", "", false);
  FA_ARGUMENT(Tensor, anchors);
  CodingArguments coding{in};
  Angle angle{in};
  FA_ARGUMENT(Maybe<Tensor>, image_info, "None");
  FA_SIZE(Maybe<Ints>, image_sizes, "None");

  Coder check(Call& call) const {
    const Coding<double> parsed = coding.parse();
    return {call,   Job::DecodeBoxes,           values,     anchors,
            parsed, parse_angle(angle, parsed), image_info, image_sizes};
  }
};

template <Job job, class Angle>
struct BackwardArguments {
  Reader& in;
  FA_ARGUMENT(Tensor, grad);
  FA_ARGUMENT(bool, anchors_grad);
  Arguments<job, Angle> forward{in};
};

template <Job job, class Angle = NoAngle>
Tensor forward_op(const Arguments<job, Angle>& given) {
  Call call(given.values);
  return forward(call, job, given.check(call));
}

template <Job job, class Angle = NoAngle>
std::tuple<Tensor, Tensor> backward_op(const BackwardArguments<job, Angle>& given) {
  Call call(given.forward.values);
  return backward(call, job, given.forward.check(call), given.grad, given.anchors_grad);
}

constexpr auto decode_rotated = forward_op<Job::DecodeBoxes, AngleArguments>;
constexpr auto encode_rotated = forward_op<Job::EncodeBoxes, AngleArguments>;
constexpr auto decode_rotated_backward = backward_op<Job::DecodeBoxes, AngleArguments>;

}  // namespace

FA_REGISTER_TWINS("decode_boxes", "Tensor", forward_op<Job::DecodeBoxes>)
FA_REGISTER_TWINS("decode_points", "Tensor", forward_op<Job::DecodePoints>)
FA_REGISTER_TWINS("encode_boxes", "Tensor", forward_op<Job::EncodeBoxes>)
FA_REGISTER_TWINS("decode_rotated_boxes", "Tensor", decode_rotated)
FA_REGISTER_TWINS("encode_rotated_boxes", "Tensor", encode_rotated)
FA_REGISTER_OP("_decode_rotated_boxes_backward", "(Tensor, Tensor)", decode_rotated_backward)
FA_REGISTER_OP("_decode_boxes_backward", "(Tensor, Tensor)", backward_op<Job::DecodeBoxes>)
FA_REGISTER_OP("_decode_points_backward", "(Tensor, Tensor)", backward_op<Job::DecodePoints>)

}  // namespace fastanchors
