#pragma once

#include <vector>

#include "cuda/launch.cuh"

namespace fastanchors::cuda {

// A call's scratch memory, in one allocation. The pointers and tables handed to it must stay where
// they are until `commit` has filled them in.
class Workspace {
 public:
  template <class T>
  void reserve(T*& pointer, int64_t count) {
    add(&pointer, count, sizeof(T), false);
  }

  template <class T>
  void reserve_zeroed(T*& pointer, int64_t count) {
    add(&pointer, count, sizeof(T), true);
  }

  // Will point `table` at a copy on the device.
  void upload(Table& table);

  // Zeroing and uploading share one launch, whose arguments carry the tables. So a captured graph
  // holds the values and not an address in host memory.
  void commit(const Launcher& launcher, Runtime& runtime);

 private:
  struct Part {
    void* pointer;
    size_t offset, bytes;
    bool zeroed;
  };

  void add(void* pointer, int64_t count, size_t item_bytes, bool zeroed);

  std::vector<Part> parts_;
  std::vector<Table*> tables_;
  std::vector<double> values_;  // of all the tables
  size_t bytes_ = 0;
};

}  // namespace fastanchors::cuda
