#include "ops/coding.h"

#include "ops/overlap.h"

namespace fastanchors {

AnchorForm parse_form(const std::string& form, const char* name) {
  return choice<AnchorForm>(form, name,
                            {{"corners", AnchorForm::Corners},
                             {"centers", AnchorForm::Centers},
                             {"points", AnchorForm::Points},
                             {"strided", AnchorForm::Strided},
                             {"rotated", AnchorForm::Rotated},
                             {"none", AnchorForm::None}});
}

Coding<double> CodingArguments::parse() const {
  Coding<double> coding;
  coding.form = parse_form(anchor_form, "anchor_form");
  coding.kind = choice<CodingKind>(kind, "kind",
                                   {{"delta", CodingKind::Delta},
                                    {"linear", CodingKind::Linear},
                                    {"distance", CodingKind::Distance},
                                    {"corners", CodingKind::Distance},
                                    {"yolov3", CodingKind::YoloV3},
                                    {"yolov5", CodingKind::YoloV5}});
  require(!coding.is_yolo() || coding.form == AnchorForm::Strided, "anchor_form must be 'strided' ",
          "for kind '", kind, "', got '", anchor_form, "'");
  require(variances.size() == 2 || variances.size() == 4, "variances must have 2 or 4 values, got ",
          variances);
  require(!means || means->size() == 4, "means must have 4 values, got ",
          means ? means->size() : 0);
  for (int i = 0; i < 4; ++i) {
    // A corner is a distance whose first two values count the other way.
    const double sign = i < 2 && coding.kind == CodingKind::Distance && kind == "corners" ? -1 : 1;
    coding.variances[i] = sign * positive(variances[i * variances.size() / 4], "variances");
    coding.means[i] = means ? sign * finite((*means)[i], "means") : 0;
  }
  coding.max_log_size = not_nan(max_log_size.value_or(INFINITY), "max_log_size");
  coding.min_log_size = in_range<double>(min_log_size.value_or(-INFINITY), -INFINITY,
                                         coding.max_log_size, "min_log_size");
  coding.max_shift = in_range<double>(max_shift.value_or(INFINITY), 0, INFINITY, "max_shift");
  coding.plus = plus_one;
  coding.corner_offset = inclusive_corner ? -1 : 0;
  coding.bins = int32_t(in_range<int64_t>(bins, 1, kMaxRepeat, "bins"));
  coding.swap = yx;
  return coding;
}

AngleCoding<double> AngleArguments::parse(const Coding<double>& coding) const {
  AngleCoding<double> angle{};
  if (!rotation) return angle;
  require(coding.plus == 0 && coding.corner_offset == 0,
          "plus_one and inclusive_corner must be False for rotated boxes");
  angle.rotation = parse_rotation(rotation);
  angle.variance = positive(angle_variance, "angle_variance");
  angle.mean = finite(angle_mean, "angle_mean");
  const double half_turn = in_degrees(angle.rotation) ? 180 : M_PI;
  angle.quarter_turn = half_turn / 2;
  angle.one_degree = half_turn / 180;
  if (angle_range) {
    const Floats& range = *angle_range;
    const double halves = range.size() == 2 ? (range[1] - range[0]) / half_turn : 0;
    require(std::abs(halves - 1) < 1e-6 || std::abs(halves - 2) < 1e-6,
            "angle_range must be (low, ", "high), a half or a whole turn apart in ", *rotation,
            ", got ", range);
    angle.low = range[0];
    angle.period = range[1] - range[0];
  }
  angle.sigmoid = angle_sigmoid;
  angle.anchor_axes = anchor_axes;
  angle.long_side_first = long_side_first;
  angle.clipping = choice<Clipping>(clipping, "clipping",
                                    {{"center", Clipping::Center}, {"upright", Clipping::Upright}});
  return angle;
}

void require_fitting_anchors(const Coding<double>& coding, const AngleCoding<double>& angle,
                             int64_t frames) {
  require(angle.given() || coding.form != AnchorForm::Rotated,
          "a coding must have an angle for anchor_form 'rotated', got an upright one");
  require(!angle.given() || frames == 1, "frames must be 1 for rotated boxes, got ", frames);
}

ImageSizes parse_image_sizes(const Call& call, const std::optional<Tensor>& image_info,
                             const std::optional<Ints>& image_sizes, int64_t images,
                             Floats& storage) {
  require(!image_info || !image_sizes, "image_info and image_sizes cannot both be given");
  ImageSizes sizes{};
  sizes.given = image_info || image_sizes;
  if (image_sizes) {
    const int64_t count = int64_t(image_sizes->size());
    require(count == 2 || count == 2 * images, "image_sizes must be one (height, width), or one ",
            "for each of ", images, " images, got ", *image_sizes);
    for (int64_t side : *image_sizes) storage.push_back(narrow(side, "image_sizes"));
    sizes.table = {storage.data(), count};
  } else if (image_info) {
    // Python's fractions come as float64 on the CPU. As a table, they need no copy to a GPU.
    const bool numbers = image_info->is_cpu() && image_info->scalar_type() == ScalarType::Double;
    const Input info = numbers ? Call(*image_info).numeric(*image_info, "image_sizes")
                               : call.numeric(*image_info, "image_sizes");
    const bool shared = info.rank == 1 || (info.rank == 2 && info.size(0) == 1);
    info.expect((shared || (info.rank == 2 && info.size(0) == images)) &&
                    (info.size(-1) == 2 || info.size(-1) == 3),
                "[2 or 3] or [", images, ", 2 or 3]");
    sizes.tensor = {info, shared ? 0 : info.strides[0], 0, info.strides[info.rank - 1]};
    sizes.has_scale = info.size(-1) == 3;
    if (numbers) {
      const int64_t rows = sizes.tensor.image_stride == 0 ? std::min<int64_t>(images, 1) : images;
      for (int64_t image = 0; image < rows; ++image) {
        const ImageSize<double> size = sizes.of<double>(image);
        storage.insert(storage.end(), {size.height, size.width, size.scale});
      }
      sizes = {true, {}, true, {storage.data(), int64_t(storage.size())}};
    }
  }
  return sizes;
}

RowView anchor_rows(const Input& anchors, bool batched, int64_t images, int64_t rows) {
  const bool per_image = batched && anchors.rank == 3;
  const bool fits =
      (per_image ? anchors.size(0) == images || anchors.size(0) == 1 : anchors.rank == 2) &&
      anchors.size(-2) == rows;
  if (batched) {
    anchors.expect(fits, "[", rows, ", columns] or [", images, ", ", rows, ", columns]");
  } else {
    anchors.expect(fits, "[", rows, ", columns]");
  }
  RowView view = anchors.rows();
  if (per_image && anchors.size(0) == 1) view.image_stride = 0;
  return view;
}

}  // namespace fastanchors
