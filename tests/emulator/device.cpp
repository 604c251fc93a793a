// The CUDA runtime: launches, waits and memory. Workspaces can be touched only while a kernel runs,
// and host tables only while none does; AddressSanitizer reports any other access.
#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cuda/platform.cuh>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "emulator.h"

// Python reads and resets these.
struct Counters {
  int64_t launches, waits, workspace_bytes, largest_grid;
  char paths[512];  // their names, each followed by a line break
};

extern "C" {
__attribute__((visibility("default"))) Counters emulator_counters{};
// 0 draws a small number for each op, so that blocks also stride over their work.
__attribute__((visibility("default"))) int emulator_multiprocessors = 0;
// Whether the stream claims to be capturing a graph.
__attribute__((visibility("default"))) bool emulator_capturing = false;
}

namespace emulator {

std::mt19937_64 chance;

namespace {

struct Span {
  void* start;
  size_t bytes;
};

void allow(const std::vector<Span>& spans, bool allowed) {
  for (const auto& [start, bytes] : spans) {
    if (allowed) {
      ASAN_UNPOISON_MEMORY_REGION(start, bytes);
    } else {
      ASAN_POISON_MEMORY_REGION(start, bytes);
    }
  }
}

class Op final : public fastanchors::Runtime {
 public:
  void* workspace(size_t bytes) override {
    void* start = allocate(bytes);
    fill_with_garbage(start, bytes);
    ASAN_POISON_MEMORY_REGION(start, bytes);
    emulator_counters.workspace_bytes += bytes;
    return start;
  }

  void* stream() override { return this; }
  int num_threads() override { abort(); }
  void parallel_for(int64_t, int64_t, fastanchors::FunctionRef<void(int64_t, int64_t)>) override {
    abort();
  }

  void* allocate(size_t bytes) {
    return owned_.emplace_back(operator new(bytes, kAlignment)).get();
  }

  void on_device(fastanchors::FunctionRef<void()> work) const {
    allow(buffers, true);
    allow(tables, false);
    work();
    allow(buffers, false);
    allow(tables, true);
  }

  struct Copy {
    void* to;
    std::vector<char> bytes;
  };

  std::vector<Span> buffers, tables;
  std::vector<Copy> copies;  // which arrive at the next wait
  const int multiprocessors =
      emulator_multiprocessors ? emulator_multiprocessors : 1 + chance() % 3;

 private:
  static constexpr std::align_val_t kAlignment{64};

  struct Release {
    void operator()(void* start) const { operator delete(start, kAlignment); }
  };

  std::vector<std::unique_ptr<void, Release>> owned_;
};

Op* op;

}  // namespace

void fill_with_garbage(void* start, size_t bytes) { memset(start, 1 + chance() % 255, bytes); }

void track_buffer(void* start, size_t bytes) { op->buffers.push_back({start, bytes}); }

void note_path(const char* name) {
  const std::string line = std::string(name) + '\n';
  if (!strstr(emulator_counters.paths, line.c_str())) strcat(emulator_counters.paths, line.c_str());
}

void confine_to_host(fastanchors::Table& table) {
  if (table.size == 0) return;
  const size_t bytes = table.size * sizeof(double);
  op->tables.push_back({memcpy(op->allocate(bytes), table.data, bytes), bytes});
  table.data = static_cast<const double*>(op->tables.back().start);
}

void run_op(fastanchors::FunctionRef<void(fastanchors::Runtime&)> launcher) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  Op current;
  op = &current;
  launcher(current);
}

cudaError_t launch(const cudaLaunchConfig_t& config, fastanchors::FunctionRef<void()> thread) {
  const uint64_t blocks = config.gridDim.x, threads = config.blockDim.x;
  const bool together = config.numAttrs > 0 && config.attrs[0].val.cooperative;
  // Only one block a multiprocessor is sure to fit on every card.
  if (together && blocks > uint64_t(op->multiprocessors)) return cudaErrorInvalidConfiguration;
  if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > 1024 || threads % 32 != 0) {
    return cudaErrorInvalidConfiguration;
  }
  if (config.stream != op->stream()) return cudaErrorInvalidResourceHandle;
  ++emulator_counters.launches;
  emulator_counters.largest_grid = std::max<int64_t>(emulator_counters.largest_grid, blocks);
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  op->on_device([&] { run_grid(together, thread); });
  return cudaSuccess;
}

}  // namespace emulator

EXPORTED void emulator_seed(uint64_t seed) { emulator::chance.seed(seed); }

using emulator::op;

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = op->multiprocessors;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  if (stream != op->stream()) return cudaErrorInvalidResourceHandle;
  const char* source = static_cast<const char*>(from);
  op->on_device([&] { op->copies.push_back({to, {source, source + bytes}}); });
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (stream != op->stream()) return cudaErrorInvalidResourceHandle;
  ++emulator_counters.waits;
  for (const auto& [to, bytes] : op->copies)
    std::copy(bytes.begin(), bytes.end(), static_cast<char*>(to));
  op->copies.clear();
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  if (stream != op->stream()) return cudaErrorInvalidResourceHandle;
  *status = emulator_capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidConfiguration ? "invalid configuration" : "not the op's stream";
}
