// A small kernel with one bug at a time, for the emulator to catch.
#include <string_view>

#include "cuda/threads.cuh"
#include "cuda/workspace.cuh"
#include "emulator.h"

namespace {

using namespace fastanchors;
using namespace fastanchors::cuda;

constexpr int kThreads = 128;

// Reverses `table` by way of shared memory and the workspace.
__global__ void reverse(std::string_view bug, Table table, double* scratch, double* out) {
  struct Storage {
    double values[kThreads];
  };
  struct Huge {
    char bytes[48 << 10];
  };
  double* shared = block_shared<Storage>().values;
  const unsigned i = threadIdx.x;
  if (bug == "too much shared memory") block_shared<Huge>();
  shared[i + (bug == "shared overrun")] = table.data[i];
  if (bug == "divergent barrier" && i < 64) __syncthreads();
  if (bug == "divergent warp" && i % 2 == 0) __ballot_sync(kAllLanes, true);
  if (bug != "missing barrier") __syncthreads();
  if (bug == "unwritten workspace") shared[kThreads - 1 - i] += scratch[i];
  scratch[i + (bug == "workspace overrun")] = shared[kThreads - 1 - i];
  out[i + (bug == "output overrun")] = scratch[i];
}

}  // namespace

// Takes and gives 128 values. Returns whether the launch was accepted.
EXPORTED bool emulator_reverse(const char* planted, const double* values, double* out) {
  const std::string_view bug = planted;
  bool accepted = false;
  emulator::run_op([&](Runtime& runtime) {
    const Launcher launcher(runtime);
    Table table{values, kThreads};
    emulator::confine_to_host(table);
    Workspace workspace;
    double* scratch = nullptr;
    workspace.reserve(scratch, kThreads);
    if (bug != "table left on the host") workspace.upload(table);
    workspace.commit(launcher, runtime);
    if (bug == "host reads the workspace") out[0] = scratch[0];
    const unsigned threads = bug == "too many threads" ? 2048 : kThreads;
    cudaLaunchConfig_t config{bug == "empty grid" ? 0u : 1u, threads, nullptr};
    if (bug != "default stream") config.stream = static_cast<cudaStream_t>(runtime.stream());
    accepted = cudaLaunchKernelEx(&config, reverse, bug, table, scratch, out) == cudaSuccess;
  });
  return accepted;
}
