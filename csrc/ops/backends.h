// Which table of kernels serves each device.
#pragma once

#include <string>
#include <vector>

#include "core/backend.h"

// The library exports these, for the entries in csrc/entry.
#pragma GCC visibility push(default)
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

// These are called once, on loading.
void set_cuda_backend(const Backend* backend);
void set_cuda_problem(const std::string& problem);

// torch's C interface reduces an exception to a failure code. After one, the Python module asks for
// the same memory again through torch's own interface, and throws what that raises.
using RepeatAllocation = void (*)(int64_t bytes, const std::string& device);
void set_repeat_allocation(RepeatAllocation repeat);
void repeat_allocation(int64_t bytes, const std::string& device);

// torch 2.16 turns every standard exception into a RuntimeError. The Python module's translator
// throws the Python exception that stands for the one being handled, or else returns.
using Translator = void (*)();
void set_translator(Translator translate);
[[noreturn]] void rethrow_translated();

}  // namespace fastanchors
#pragma GCC visibility pop
