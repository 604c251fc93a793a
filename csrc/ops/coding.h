// The arguments that several ops share: a box coding and image sizes.
#pragma once

#include "core/rotated_coding.h"
#include "ops/schema.h"

namespace fastanchors {

AnchorForm parse_form(const std::string& form, const char* name);

struct CodingArguments {
  Reader& in;
  FA_ARGUMENT(std::string, anchor_form);
  FA_ARGUMENT(Floats, variances);
  FA_ARGUMENT(std::string, kind, "\"delta\"");
  FA_ARGUMENT(Maybe<Floats>, means, "None");
  FA_ARGUMENT(Maybe<double>, min_log_size, "None");
  FA_ARGUMENT(Maybe<double>, max_log_size, "None");
  FA_ARGUMENT(Maybe<double>, max_shift, "None");
  FA_ARGUMENT(bool, plus_one, "False");
  FA_ARGUMENT(bool, inclusive_corner, "False");
  FA_ARGUMENT(int64_t, bins, "1");
  FA_ARGUMENT(bool, yx, "False");

  Coding<double> parse() const;
};

// Without a rotation, the coding is upright.
struct AngleArguments {
  Reader& in;
  FA_ARGUMENT(Maybe<std::string>, rotation, "None");
  FA_ARGUMENT(double, angle_variance, "1.0");
  FA_ARGUMENT(double, angle_mean, "0.0");
  FA_ARGUMENT(bool, angle_sigmoid, "False");
  FA_ARGUMENT(Maybe<Floats>, angle_range, "None");
  FA_ARGUMENT(bool, anchor_axes, "False");
  FA_ARGUMENT(bool, long_side_first, "False");
  FA_ARGUMENT(std::string, clipping, "\"center\"");

  AngleCoding<double> parse(const Coding<double>& coding) const;
};

void require_fitting_anchors(const Coding<double>& coding, const AngleCoding<double>& angle,
                             int64_t frames);

template <class Real>
AngleCoding<Real> rounded(const AngleCoding<double>& exact) {
  return {exact.rotation,     Real(exact.variance),     Real(exact.mean),       Real(exact.low),
          Real(exact.period), Real(exact.quarter_turn), Real(exact.one_degree), exact.sigmoid,
          exact.anchor_axes,  exact.long_side_first,    exact.clipping};
}

template <class Real>
Coding<Real> rounded(const Coding<double>& exact) {
  Coding<Real> coding;
  coding.kind = exact.kind;
  coding.form = exact.form;
  for (int i = 0; i < 4; ++i) {
    coding.variances[i] = Real(exact.variances[i]);
    coding.means[i] = Real(exact.means[i]);
  }
  coding.min_log_size = Real(exact.min_log_size);
  coding.max_log_size = Real(exact.max_log_size);
  coding.max_shift = Real(exact.max_shift);
  coding.plus = Real(exact.plus);
  coding.corner_offset = Real(exact.corner_offset);
  coding.bins = exact.bins;
  coding.swap = exact.swap;
  return coding;
}

// `storage` backs the result's table.
ImageSizes parse_image_sizes(const Call& call, const std::optional<Tensor>& image_info,
                             const std::optional<Ints>& image_sizes, int64_t images,
                             Floats& storage);

// Checks anchors of shape [rows, columns], or [images, rows, columns] in a batch.
RowView anchor_rows(const Input& anchors, bool batched, int64_t images, int64_t rows);

}  // namespace fastanchors
