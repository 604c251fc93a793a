#include "cpu/kernels.h"

namespace fastanchors::FA_ISA {

// A constant, so that loading the library runs no code of an instruction set that may be missing.
extern constexpr Backend kBackend{kernels<float>(), kernels<double>(), nullptr};

}  // namespace fastanchors::FA_ISA
