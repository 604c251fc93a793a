#include "ops/call.h"

#include <pthread.h>
#include <torch/csrc/stable/ops.h>

#include <atomic>
#include <exception>
#include <numeric>

#include "ops/backends.h"

namespace fastanchors {
namespace {

constexpr int64_t kMaxOutputElements = int64_t(1) << 40;

// A forked child has its parent's OpenMP pool without the threads, and would wait for them forever.
bool forked = false;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

std::optional<DType> readable(int32_t dtype) {
  if (dtype == aoti_torch_dtype_float32()) return DType::Float32;
  if (dtype == aoti_torch_dtype_int64()) return DType::Int64;
  if (dtype == aoti_torch_dtype_float16()) return DType::Float16;
  if (dtype == aoti_torch_dtype_bfloat16()) return DType::BFloat16;
  if (dtype == aoti_torch_dtype_float64()) return DType::Float64;
  if (dtype == aoti_torch_dtype_int32()) return DType::Int32;
  if (dtype == aoti_torch_dtype_int16()) return DType::Int16;
  if (dtype == aoti_torch_dtype_int8()) return DType::Int8;
  if (dtype == aoti_torch_dtype_uint8() || dtype == aoti_torch_dtype_bool()) return DType::UInt8;
  return std::nullopt;
}

std::string device_name(int32_t type, int32_t index) {
  if (type == aoti_torch_device_type_cpu()) return "cpu";
  if (type == aoti_torch_device_type_cuda())
    return index < 0 ? "cuda" : "cuda:" + std::to_string(index);
  if (type == aoti_torch_device_type_meta()) return "meta";
  if (type == aoti_torch_device_type_mps()) return "mps";
  if (type == aoti_torch_device_type_xpu()) return "xpu";
  return "device type " + std::to_string(type);
}

template <class T>
T query(AOTITorchError (*getter)(AtenTensorHandle, T*), const Tensor& tensor) {
  T value;
  TORCH_ERROR_CODE_CHECK(getter(tensor.get(), &value));
  return value;
}

}  // namespace

int32_t Input::frames(int columns) const {
  const int64_t width = size(-1);
  require(width > 0 && width % columns == 0 && width / columns <= kMaxRepeat, name, " must have ",
          columns, " columns for each of 1 to ", kMaxRepeat, " frames, got shape ", *this);
  return int32_t(width / columns);
}

std::ostream& operator<<(std::ostream& out, const Input& input) {
  return out << Ints(input.sizes, input.sizes + input.rank);
}

Call::Call(const Tensor& first)
    : device_type_(query(aoti_torch_get_device_type, first)),
      device_index_(query(aoti_torch_get_device_index, first)) {
  require(!is_meta(), "the inputs must hold data, got a meta tensor");
  select_backend();
}

Call::Call(std::optional<Device> device, std::optional<ScalarType> dtype)
    : device_type_(device ? int32_t(device->type()) : aoti_torch_device_type_cpu()),
      device_index_(device ? device->index() : -1),
      float64_(dtype == ScalarType::Double) {
  require(!dtype || float64_ || dtype == ScalarType::Float,
          "dtype must be float32 or float64, got ", dtype.value_or(ScalarType::Float));
  select_backend();
}

void Call::select_backend() {
  if (device_type_ == aoti_torch_device_type_cpu() || is_meta()) {
    backend_ = &cpu_backend();
  } else if (device_type_ == aoti_torch_device_type_cuda()) {
    backend_ = &cuda_backend();
    try {
      if (device_index_ < 0) device_index_ = torch::stable::accelerator::getCurrentDeviceIndex();
      guard_.emplace(device_index_);
    } catch (const std::runtime_error&) {
      explain_failure({1}, aoti_torch_dtype_uint8());
      throw;
    }
  } else {
    fail("device must be the CPU or a CUDA device, got ", device_name(device_type_, device_index_));
  }
}

Input Call::numeric(const Tensor& tensor, const char* name) const {
  const int32_t type = query(aoti_torch_get_device_type, tensor);
  const int32_t index = guard_ || type != device_type_ ? tensor.get_device_index() : device_index_;
  if (type != device_type_ || index != device_index_) {
    fail(name, " must be on ", device_name(device_type_, device_index_),
         " like the other inputs, got ", device_name(type, index));
  }
  require(query(aoti_torch_get_layout, tensor) == aoti_torch_layout_strided(), name,
          " must be a dense tensor, got a sparse one");
  const std::optional<DType> dtype = readable(query(aoti_torch_get_dtype, tensor));
  if (!dtype) fail(name, " must have a real or integer dtype, got ", tensor.scalar_type());
  return {{tensor.const_data_ptr(), *dtype},
          name,
          tensor.dim(),
          query(aoti_torch_get_sizes, tensor),
          query(aoti_torch_get_strides, tensor)};
}

Input Call::floating(const Tensor& tensor, const char* name) {
  const Input input = numeric(tensor, name);
  if (!input.is_floating()) {
    fail(name, " must be float16, bfloat16, float32 or float64, got ", tensor.scalar_type());
  }
  float64_ |= input.dtype == DType::Float64;
  return input;
}

void Call::explain_failure(const Shape& shape, int32_t dtype) const {
  const auto bytes = int64_t(aoti_torch_dtype_element_size(dtype));
  const int64_t total =
      std::accumulate(shape.sizes, shape.sizes + shape.rank, bytes, std::multiplies());
  repeat_allocation(total, device_name(device_type_, device_index_));
}

Tensor Call::allocate(const Shape& shape, int32_t dtype) {
  int64_t strides[Shape::kMaxRank];
  double elements = 1;
  for (int64_t axis = shape.rank; axis-- > 0;) {
    strides[axis] = int64_t(elements);
    elements *= double(std::max<int64_t>(shape.sizes[axis], 1));
    if (elements > double(kMaxOutputElements)) {
      fail("a result must have at most ", kMaxOutputElements, " elements, got shape ",
           Ints(shape.sizes, shape.sizes + shape.rank));
    }
  }
  AtenTensorHandle handle;
  if (aoti_torch_empty_strided(shape.rank, shape.sizes, strides, dtype, device_type_, device_index_,
                               &handle) != AOTI_TORCH_SUCCESS) {
    explain_failure(shape, dtype);
    throw std::runtime_error("fastanchors could not allocate a tensor on " +
                             device_name(device_type_, device_index_));
  }
  return Tensor(handle);
}

Tensor Call::output(void*& data, DType dtype, const Shape& sizes) {
  Tensor tensor = allocate(sizes, dtype == DType::Float16    ? aoti_torch_dtype_float16()
                                  : dtype == DType::BFloat16 ? aoti_torch_dtype_bfloat16()
                                  : dtype == DType::Float32  ? aoti_torch_dtype_float32()
                                                             : aoti_torch_dtype_float64());
  data = tensor.data_ptr();
  return tensor;
}

void* Call::workspace(size_t bytes) {
  workspaces_.push_back(allocate({int64_t(bytes)}, aoti_torch_dtype_uint8()));
  return workspaces_.back().data_ptr();
}

void* Call::stream() {
  return backend_->current_stream ? backend_->current_stream(device_index_) : nullptr;
}

int Call::num_threads() { return forked ? 1 : int(torch::stable::get_num_threads()); }

void Call::parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= grain) return body(0, count);
  // An exception that crossed torch's C interface would lose its type and message.
  std::atomic_flag failed = ATOMIC_FLAG_INIT;
  std::exception_ptr error;
  torch::stable::parallel_for(0, count, grain, [&](int64_t begin, int64_t end) {
    try {
      body(begin, end);
    } catch (...) {
      if (!failed.test_and_set()) error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace fastanchors
