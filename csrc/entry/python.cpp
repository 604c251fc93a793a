// fastanchors._native. Importing it loads the library of ops; its functions report and choose the
// kernels.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "ops/backends.h"
#include "ops/counts.h"

namespace {

[[noreturn]] void raise_in_python(PyObject* type, const std::exception& error) {
  const pybind11::gil_scoped_acquire lock;
  pybind11::set_error(type, error.what());
  throw pybind11::error_already_set();
}

void translate() {
  // A thread that Python does not know has no Python caller, and might wait forever for its lock.
  if (PyGILState_GetThisThreadState() == nullptr) return;
  try {
    throw;
  } catch (const std::invalid_argument& error) {
    raise_in_python(PyExc_ValueError, error);
  } catch (const std::bad_alloc& error) {
    raise_in_python(PyExc_MemoryError, error);
  }
}

}  // namespace

PYBIND11_MODULE(_native, module) {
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
  module.def("start_counting", start_counting);
  module.def("stop_counting", stop_counting);
  module.def("set_cuda_problem", set_cuda_problem);
  set_translator(translate);
  set_repeat_allocation([](int64_t bytes, const std::string& device) {
    using pybind11::arg;
    const pybind11::gil_scoped_acquire lock;
    const pybind11::object torch = pybind11::module_::import("torch");
    torch.attr("empty")(bytes, arg("dtype") = torch.attr("uint8"), arg("device") = device);
  });
}
