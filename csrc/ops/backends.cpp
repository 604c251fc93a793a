#include "ops/backends.h"

#include <atomic>

#include "ops/check.h"

namespace fastanchors {

// setup.py compiles csrc/cpu once into each of these namespaces.
#if defined(__x86_64__)
namespace baseline {
extern const Backend kBackend;
}
namespace avx2 {
extern const Backend kBackend;
}
namespace avx512 {
extern const Backend kBackend;
}
#else
namespace neon {
extern const Backend kBackend;
}
#endif

namespace {

struct InstructionSet {
  const char* name;
  const Backend* backend;
};

std::vector<InstructionSet> detect() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  std::vector<InstructionSet> sets{{"baseline", &baseline::kBackend}};
  // Every processor with AVX2 and BMI2 also has F16C, which older Clangs cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
    sets.push_back({"avx2", &avx2::kBackend});
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
      sets.push_back({"avx512", &avx512::kBackend});
    }
  }
  return sets;
#else
  return {{"neon", &neon::kBackend}};
#endif
}

const std::vector<InstructionSet> supported = detect();
std::atomic<const Backend*> cpu{supported.back().backend};
const Backend* cuda = nullptr;
std::string cuda_problem = "libfastanchors_cuda.so is not loaded";
RepeatAllocation repeater = nullptr;
Translator translator = nullptr;

}  // namespace

const Backend& cpu_backend() { return *cpu.load(std::memory_order_relaxed); }

const Backend& cuda_backend() {
  if (cuda == nullptr) throw std::runtime_error("fastanchors has no CUDA kernels: " + cuda_problem);
  return *cuda;
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : supported) names.push_back(set.name);
  return names;
}

std::string instruction_set() {
  for (const InstructionSet& set : supported) {
    if (set.backend == cpu) return set.name;
  }
  return "emulator";
}

void set_instruction_set(const std::string& name) {
  for (const InstructionSet& set : supported) {
    if (name == set.name) return set_cpu_backend(set.backend);
  }
  fail("name must be one of ", instruction_sets(), " on this processor, got '", name, "'");
}

void set_cpu_backend(const Backend* backend) { cpu = backend; }
void set_cuda_backend(const Backend* backend) { cuda = backend; }
void set_cuda_problem(const std::string& problem) { cuda_problem = problem; }
void set_repeat_allocation(RepeatAllocation repeat) { repeater = repeat; }

void repeat_allocation(int64_t bytes, const std::string& device) {
  if (repeater != nullptr) repeater(bytes, device);
}

void set_translator(Translator translate) { translator = translate; }

void rethrow_translated() {
  if (translator != nullptr) translator();
  throw;
}

}  // namespace fastanchors
