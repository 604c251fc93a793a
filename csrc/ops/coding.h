// The arguments that several ops share: a box coding and image sizes.
#pragma once

#include "ops/call.h"

// A coding in a schema, in a C++ signature, and passed on.
#define FA_CODING_SCHEMA                                                          \
  "str anchor_form, float[] variances, str kind=\"delta\", float[]? means=None, " \
  "float? min_log_size=None, float? max_log_size=None, float? max_shift=None, "   \
  "bool plus_one=False, bool inclusive_corner=False, int bins=1, bool yx=False"
#define FA_CODING_PARAMETERS                                                              \
  const std::string &anchor_form, const Floats &variances, const std::string &kind,       \
      const std::optional<Floats>&means, std::optional<double> min_log_size,              \
      std::optional<double> max_log_size, std::optional<double> max_shift, bool plus_one, \
      bool inclusive_corner, int64_t bins, bool yx
#define FA_CODING_ARGUMENTS                                                             \
  anchor_form, variances, kind, means, min_log_size, max_log_size, max_shift, plus_one, \
      inclusive_corner, bins, yx

namespace fastanchors {

AnchorForm parse_form(const std::string& form, const char* name);

Coding<double> parse_coding(FA_CODING_PARAMETERS);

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
