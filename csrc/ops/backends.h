// Which table of kernels serves each device.
#pragma once

#include <string>
#include <vector>

#include "core/backend.h"

namespace fastanchors {

const Backend& cpu_backend();
// Throws, with the reason, when this install has no usable CUDA kernels.
const Backend& cuda_backend();

// Those that this processor runs, slowest first. The last is in use until another is set.
std::vector<std::string> instruction_sets();
std::string instruction_set();
void set_instruction_set(const std::string& name);

// For the CUDA emulator, which works on CPU tensors.
void set_cpu_backend(const Backend* backend);

// Both are called once, on import.
void set_cuda_backend(const Backend* backend);
void set_cuda_problem(const std::string& problem);

}  // namespace fastanchors
