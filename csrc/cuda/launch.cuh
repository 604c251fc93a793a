// Every launch and every wait goes through a Launcher, on torch's current stream.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/runtime.h"
#include "core/view.h"

namespace fastanchors::cuda {

template <class Integer>
FA_INLINE constexpr Integer ceil_div(Integer count, std::common_type_t<Integer> size) {
  return (count + size - 1) / size;
}

class Launcher {
 public:
  explicit Launcher(Runtime& runtime) : stream_(static_cast<cudaStream_t>(runtime.stream())) {
    int device = 0;
    check(cudaGetDevice(&device));
    check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, device));
  }

  int64_t multiprocessors() const { return multiprocessors_; }

  // The grid may be smaller than `blocks`, so every kernel strides over its work.
  template <class... Parameters, class... Arguments>
  void launch(void (*kernel)(Parameters...), int64_t blocks, int threads,
              const Arguments&... arguments) const {
    if (blocks == 0) return;
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(unsigned(std::min(blocks, kMaxBlocksEach * multiprocessors())));
    config.blockDim = dim3(threads);
    config.stream = stream_;
    check(cudaLaunchKernelEx(&config, kernel, arguments...));
  }

  // Waits for the stream.
  template <class T>
  std::vector<T> read_back(const T* source, int64_t count) const {
    std::vector<T> values(count);
    check(
        cudaMemcpyAsync(values.data(), source, count * sizeof(T), cudaMemcpyDeviceToHost, stream_));
    check(cudaStreamSynchronize(stream_));
    return values;
  }

 private:
  static constexpr int64_t kMaxBlocksEach = 256;

  static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // or torch's next check would report it again
    throw std::runtime_error(std::string("fastanchors: CUDA error: ") + cudaGetErrorString(status));
  }

  cudaStream_t stream_;
  int multiprocessors_ = 0;
};

}  // namespace fastanchors::cuda
