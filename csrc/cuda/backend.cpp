// The library's entry, and its only contact with torch.
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <stdexcept>

#include "cuda/kernels.h"

namespace {

void* current_stream(int32_t device_index) {
  void* stream = nullptr;
  if (aoti_torch_get_current_cuda_stream(device_index, &stream) != AOTI_TORCH_SUCCESS) {
    throw std::runtime_error("fastanchors: torch could not give its current CUDA stream");
  }
  return stream;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const fastanchors::Backend*
fastanchors_cuda_backend() {
  using fastanchors::cuda::kernels;
  static const fastanchors::Backend backend{kernels<float>(), kernels<double>(), current_stream};
  return &backend;
}
