// For ops in which one thread makes one item of the result.
#pragma once

#include "cuda/threads.cuh"
#include "cuda/workspace.cuh"

namespace fastanchors::cuda {

constexpr int kItemThreads = 256;

template <class Op>
__global__ void __launch_bounds__(kItemThreads, 2)
    elementwise_kernel(const __grid_constant__ Op op, int64_t count) {
  for_each_item(count, [&](int64_t item) { op(item); });
}

// Runs `op(item)` for each item. `table`, if given, is a member of `op` and is uploaded first.
template <class Op>
void run_elementwise(const Op& op, int64_t count, Table* table, Runtime& runtime) {
  if (count == 0) return;
  const Launcher launcher(runtime);
  Workspace workspace;
  if (table != nullptr) workspace.upload(*table);
  workspace.commit(launcher, runtime);
  launcher.launch(elementwise_kernel<Op>, ceil_div(count, kItemThreads), kItemThreads, op, count);
}

}  // namespace fastanchors::cuda
