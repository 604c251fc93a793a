// The boundary between the ops, which see tensors, and the kernels, which see pointers. A backend
// (one CPU instruction set, CUDA, the CUDA emulator) is a table of kernels.
#pragma once

#include <cstddef>

#include "core/assign_levels.h"
#include "core/coder_backward.h"
#include "core/detections.h"
#include "core/match_anchors.h"
#include "core/topk.h"

namespace fastanchors {

// A borrowed callable.
template <class Signature>
class FunctionRef;

template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class F>
  FunctionRef(const F& function)
      : object_(&function), call_([](const void* object, Args... args) -> Result {
          return (*static_cast<const F*>(object))(args...);
        }) {}

  Result operator()(Args... args) const { return call_(object_, args...); }

 private:
  const void* object_;
  Result (*call_)(const void*, Args...);
};

// What a kernel may ask of torch during one call. The op has already made its device current.
class Runtime {
 public:
  // Uninitialised device memory from torch's allocator, aligned to 64 bytes at least. It lasts
  // until the op returns.
  virtual void* workspace(size_t bytes) = 0;
  // Torch's current CUDA stream.
  virtual void* stream() = 0;
  virtual int num_threads() = 0;
  // Runs body(begin, end) over parts of [0, count) on torch's threads, and rethrows what it throws.
  virtual void parallel_for(int64_t count, int64_t grain,
                            FunctionRef<void(int64_t, int64_t)> body) = 0;

 protected:
  ~Runtime() = default;
};

// Allocates outputs with the given number of places per image. A kernel calls it exactly once, from
// the calling thread, and writes every element.
template <class Outputs>
using Allocate = FunctionRef<Outputs(int64_t)>;

// Arguments are already checked. Any size may be 0.
template <class Real>
struct Kernels {
  void (*grid_anchors)(const GridAnchorsParams<Real>&, Runtime&);
  void (*decode_boxes)(const CoderParams<Real>&, Runtime&);
  void (*decode_boxes_backward)(const CoderBackwardParams<Real>&, Runtime&);
  void (*decode_points)(const CoderParams<Real>&, Runtime&);
  void (*decode_points_backward)(const CoderBackwardParams<Real>&, Runtime&);
  void (*encode_boxes)(const CoderParams<Real>&, Runtime&);
  void (*topk_per_level)(const TopkParams<Real>&, Runtime&);
  void (*nms)(const NmsParams<Real>&, Allocate<NmsOutputs>, Runtime&);
  void (*detections)(const DetectionsParams<Real>&, Allocate<DetectionsOutputs<Real>>, Runtime&);
  void (*assign_levels)(const AssignLevelsParams<Real>&, Runtime&);
  void (*match_anchors)(const MatchAnchorsParams<Real>&, Runtime&);
};

struct Backend {
  Kernels<float> float32;
  Kernels<double> float64;
  void* (*current_stream)(int32_t device_index);  // null on the CPU
};

}  // namespace fastanchors
