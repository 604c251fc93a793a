#pragma once

#include <vector>

#include "cuda/launch.cuh"

namespace fastanchors::cuda {

// A call's scratch memory, in one allocation. All that is handed to it must stay where it is until
// `commit` has filled in the pointers.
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
  void upload(Table& table) { add_upload(&table.data, table.data, table.size * sizeof(double)); }

  // Will point `pointer` at a copy of `value`, made after all pointers in it have been filled in.
  template <class T>
  void upload(const T*& pointer, const T& value) {
    add_upload(&pointer, &value, sizeof(T));
  }

  // Zeroing and uploading share one launch, whose arguments carry the uploads. So a captured graph
  // holds the values and not an address in host memory.
  void commit(const Launcher& launcher, Runtime& runtime);

 private:
  struct Region {
    void* pointer;
    size_t offset, bytes;
    bool zeroed;
  };

  struct Upload {
    void* pointer;
    const void* source;
    size_t offset, bytes;
  };

  void add(void* pointer, int64_t count, size_t item_bytes, bool zeroed);
  void add_upload(void* pointer, const void* source, size_t bytes);

  std::vector<Region> regions_;
  std::vector<Upload> uploads_;
  size_t bytes_ = 0, upload_bytes_ = 0;
};

}  // namespace fastanchors::cuda
