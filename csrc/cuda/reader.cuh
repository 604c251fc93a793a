#pragma once

#include "core/view.h"
#include "cuda/threads.cuh"

namespace fastanchors::cuda {

// Calls body(read), where read(i) gives the floating value at `first + i`. A loop in `body` then
// asks for the dtype only once.
template <class Real, class Body>
FA_DEVICE void with_reader(const Buffer& buffer, int64_t first, Body body) {
  const auto with = [&](auto* data, auto widen) {
    body([=](int64_t i) { return Real(widen(data[i])); });
  };
  if (buffer.dtype == DType::Float16) {
    with(buffer.as<uint16_t>() + first, [](uint16_t bits) { return widen_float16(bits); });
  } else if (buffer.dtype == DType::BFloat16) {
    with(buffer.as<uint16_t>() + first, [](uint16_t bits) { return widen_bfloat16(bits); });
  } else if (sizeof(Real) == 4 || buffer.dtype == DType::Float32) {
    with(buffer.as<float>() + first, [](float value) { return value; });
  } else {
    with(buffer.as<double>() + first, [](double value) { return value; });
  }
}

}  // namespace fastanchors::cuda
