// One call of an op: its device, its working precision, and its access to torch. This is the only
// place that knows the stable ABI's tensor functions.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <algorithm>

#include "core/backend.h"
#include "core/view.h"
#include "ops/check.h"
#include "ops/counts.h"

namespace fastanchors {

using torch::headeronly::ScalarType;
using torch::stable::Device;
using torch::stable::Tensor;

using Ints = std::vector<int64_t>;
using Floats = std::vector<double>;
using Tensors = std::vector<Tensor>;
template <class T>
using Maybe = std::optional<T>;

// The sizes of a result.
struct Shape {
  static constexpr int kMaxRank = 6;
  int64_t rank, sizes[kMaxRank];

  Shape(const int64_t* first, int64_t count) : rank(count) { std::copy_n(first, count, sizes); }
  Shape(std::initializer_list<int64_t> list) : Shape(list.begin(), int64_t(list.size())) {}
  Shape(const Ints& list) : Shape(list.data(), int64_t(list.size())) {}
};

// A checked input tensor. It prints as its shape.
struct Input : Buffer {
  const char* name;
  int64_t rank;
  const int64_t* sizes;
  const int64_t* strides;

  // A negative axis counts from the end.
  int64_t size(int64_t axis) const { return sizes[axis < 0 ? rank + axis : axis]; }

  template <class... Parts>
  void expect(bool condition, const Parts&... shape) const {
    require(condition, name, " must have shape ", shape..., ", got ", *this);
  }

  // For [row, column] or [image, row, column].
  RowView rows() const {
    return {*this, rank == 3 ? strides[0] : 0, strides[rank - 2], strides[rank - 1]};
  }

  // For [row] or [image, row].
  RowView column() const { return {*this, rank == 2 ? strides[0] : 0, strides[rank - 1], 0}; }

  // The frames of tubes that lie along the last axis, `columns` values to a frame.
  int32_t frames(int columns) const;
};

std::ostream& operator<<(std::ostream& out, const Input& input);

class Call final : public Runtime {
 public:
  // On the device of the op's first tensor.
  explicit Call(const Tensor& first);
  // For an op without tensors.
  Call(std::optional<Device> device, std::optional<ScalarType> dtype);

  // A floating input. One that is float64 makes the whole call float64.
  Input floating(const Tensor& tensor, const char* name);
  // An integer or floating input that has no say in the precision.
  Input numeric(const Tensor& tensor, const char* name) const;

  // Calls body(kernels, Real{}) in the working precision.
  template <class Body>
  auto dispatch(Body body) {
    return float64_ ? body(backend_->float64, double{}) : body(backend_->float32, float{});
  }

  // Allocates a dense tensor of float, double, bool or int64_t, and points `data` at its elements.
  template <class T>
  Tensor output(T*& data, const Shape& sizes) {
    const int32_t dtype = std::is_same_v<T, float>    ? aoti_torch_dtype_float32()
                          : std::is_same_v<T, double> ? aoti_torch_dtype_float64()
                          : std::is_same_v<T, bool>   ? aoti_torch_dtype_bool()
                                                      : aoti_torch_dtype_int64();
    Tensor tensor = allocate(sizes, dtype);
    data = static_cast<T*>(tensor.data_ptr());
    return tensor;
  }

  // The same for any floating dtype.
  Tensor output(void*& data, DType dtype, const Shape& sizes);

  void* workspace(size_t bytes) override;
  void* stream() override;
  int num_threads() override;
  void parallel_for(int64_t count, int64_t grain,
                    FunctionRef<void(int64_t, int64_t)> body) override;
  void count(const char* what, int64_t amount) override { count_work(what, amount); }

  bool is_meta() const { return device_type_ == aoti_torch_device_type_meta(); }

 private:
  void select_backend();
  // Lets torch raise its own error for a tensor that it could not make, if Python is there.
  void explain_failure(const Shape& shape, int32_t dtype) const;
  Tensor allocate(const Shape& shape, int32_t dtype);

  int32_t device_type_, device_index_;
  bool float64_ = false;
  const Backend* backend_;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
  std::vector<Tensor> workspaces_;
};

}  // namespace fastanchors
