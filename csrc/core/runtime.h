// What a kernel gets from its op, besides its parameters.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fastanchors {

// A borrowed callable.
template <class Signature>
class FunctionRef;

template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  FunctionRef() = default;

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
  // Runs body(begin, end) over shares of [0, count) on torch's threads, and rethrows what it
  // throws.
  virtual void parallel_for(int64_t count, int64_t grain,
                            FunctionRef<void(int64_t, int64_t)> body) = 0;
  // Notes an amount of work, or that a kernel took one of its ways, for the tests to see. Any
  // thread may call it.
  virtual void count(const char* /* what */, int64_t /* amount */ = 1) {}

 protected:
  ~Runtime() = default;
};

// Allocates outputs with the given number of places per image. A kernel calls it exactly once, from
// the calling thread, and writes every element.
template <class Outputs>
using Allocate = FunctionRef<Outputs(int64_t)>;

}  // namespace fastanchors
