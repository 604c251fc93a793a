// What the emulator's own files share.
#pragma once

#include <cuda_runtime.h>

#include <random>

#include "core/view.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace emulator {

extern std::mt19937_64 chance;

// Runs every block to its end. They can meet at a barrier only if launched `together`.
void run_grid(bool together, fastanchors::FunctionRef<void()> thread);
void fill_with_garbage(void* start, size_t bytes);

// Runs `launcher` as one op: alone, and on the emulator's stream and memory.
void run_op(fastanchors::FunctionRef<void(fastanchors::Runtime&)> launcher);
// Within `run_op`, moves a table to memory that a kernel cannot read.
void confine_to_host(fastanchors::Table& table);

}  // namespace emulator
