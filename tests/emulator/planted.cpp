// Small kernels with one bug at a time, for the emulator to catch.
#include <numeric>
#include <string_view>

#include "cuda/phases.cuh"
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

// Each block copies its share of `values`, and one then adds up the copies: the last to take a
// ticket or, after a barrier of the grid, the first.
__global__ void add_up(std::string_view bug, bool by_ticket, const double* values, double* copies,
                       uint32_t* ticket, double* out) {
  if (threadIdx.x == 0) {
    const auto is_last = [&] { return atomicAdd(ticket, 1u) == gridDim.x - 1; };
    const bool early = bug == "ticket before the work";
    bool last = early && is_last();
    for (unsigned i = blockIdx.x; i < kThreads; i += gridDim.x) copies[i] = values[i];
    __threadfence();
    if (by_ticket && !early) last = is_last();
    if (last) *out = std::accumulate(copies, copies + kThreads, 0.0);
  }
  if (by_ticket || (bug == "divergent grid" && blockIdx.x == 1)) return;
  if (bug != "missing grid barrier") Phases(nullptr).end();
  if (blockIdx.x == 0 && threadIdx.x == 0) *out = std::accumulate(copies, copies + kThreads, 0.0);
}

}  // namespace

// Takes 128 values.
EXPORTED double emulator_add_up(const char* planted, bool by_ticket, const double* values) {
  const std::string_view bug = planted;
  double sum = 0;
  emulator::run_op([&](Runtime& runtime) {
    const Launcher launcher(runtime);
    Workspace workspace;
    double* copies = nullptr;
    uint32_t* ticket = nullptr;
    workspace.reserve(copies, kThreads);
    workspace.reserve_zeroed(ticket, 1);
    workspace.commit(launcher, runtime);
    if (by_ticket || bug == "blocks not launched together") {
      launcher.launch(add_up, 4, kWarp, bug, by_ticket, values, copies, ticket, &sum);
    } else {
      launcher.launch_phased(add_up, 4, bug, by_ticket, values, copies, ticket, &sum);
    }
  });
  return sum;
}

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
    cudaLaunchConfig_t config{bug == "empty grid" ? 0u : 1u, threads, nullptr, nullptr, 0};
    if (bug != "default stream") config.stream = static_cast<cudaStream_t>(runtime.stream());
    accepted = cudaLaunchKernelEx(&config, reverse, bug, table, scratch, out) == cudaSuccess;
  });
  return accepted;
}
