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

template <class Integer>
FA_INLINE constexpr Integer round_up(Integer count, std::common_type_t<Integer> size) {
  return ceil_div(count, size) * size;
}

// More would be refused by drivers before CUDA 12.1.
constexpr size_t kMaxArgumentBytes = 4096;

// The threads of a block in a phased kernel; see phases.cuh.
constexpr int kPhasedThreads = 512;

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
    start(kernel, std::min(blocks, kMaxBlocksEach * multiprocessors_), threads, nullptr,
          arguments...);
  }

  // All blocks of a phased kernel run at once, so there is at most one for each multiprocessor.
  template <class... Parameters, class... Arguments>
  void launch_phased(void (*kernel)(Parameters...), int64_t blocks,
                     const Arguments&... arguments) const {
    cudaLaunchAttribute together{};
    together.id = cudaLaunchAttributeCooperative;
    together.val.cooperative = 1;
    start(kernel, std::clamp<int64_t>(blocks, 1, multiprocessors_), kPhasedThreads, &together,
          arguments...);
  }

  // A call that will `read_back` asks this first, while nothing has been captured.
  void require_no_capture() const {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    check(cudaStreamIsCapturing(stream_, &status));
    if (status == cudaStreamCaptureStatusNone) return;
    throw std::runtime_error(
        "fastanchors: this call waits for the GPU to learn the size of its result, which a CUDA "
        "graph cannot capture. Give max_output to fix the size, and use nms_padded in place of nms "
        "or batched_nms.");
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

  template <class... Parameters, class... Arguments>
  void start(void (*kernel)(Parameters...), int64_t blocks, int threads,
             cudaLaunchAttribute* attribute, const Arguments&... arguments) const {
    static_assert((round_up(sizeof(Parameters), 8) + ...) <= kMaxArgumentBytes);
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(unsigned(blocks));
    config.blockDim = dim3(threads);
    config.stream = stream_;
    config.attrs = attribute;
    config.numAttrs = attribute != nullptr;
    check(cudaLaunchKernelEx(&config, kernel, arguments...));
  }

  static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // or torch's next check would report it again
    std::string message = std::string("fastanchors: CUDA error: ") + cudaGetErrorString(status);
    if (status == cudaErrorNoKernelImageForDevice) {
      message += ". Build again with this GPU's architecture in TORCH_CUDA_ARCH_LIST.";
    }
    throw std::runtime_error(message);
  }

  cudaStream_t stream_;
  int multiprocessors_ = 0;
};

}  // namespace fastanchors::cuda
