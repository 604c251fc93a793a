// fastanchors._cpu. Importing it registers the ops; its functions report and choose the kernels.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "ops/backends.h"

PYBIND11_MODULE(_cpu, module) {
  using namespace fastanchors;
#ifdef __clang__
  module.attr("compiler") = "Clang " __clang_version__;
#else
  module.attr("compiler") = "GCC " __VERSION__;
#endif
  module.attr("cuda_major") = FA_CUDA_MAJOR;
  module.def("instruction_sets", instruction_sets);
  module.def("instruction_set", instruction_set);
  module.def("set_instruction_set", set_instruction_set);
  module.def("set_cpu_backend",
             [](uintptr_t address) { set_cpu_backend(reinterpret_cast<const Backend*>(address)); });
  module.def("set_cuda_backend", [](uintptr_t address) {
    set_cuda_backend(reinterpret_cast<const Backend*>(address));
  });
  module.def("set_cuda_problem", set_cuda_problem);
}
