// Prints a digest of each kernel's results on seeded calls. It needs no torch, so it can be built
// for another processor and run under QEMU.
#include "calls.h"

namespace fastanchors {
namespace FA_ISA {
extern const Backend kBackend;
}

namespace {

template <class Real>
void print_digests(const Kernels<Real>& kernels, int seeds) {
  const auto run = [&](const char* name, void (*call)(Calls<Real>&)) {
    for (int seed = 0; seed < seeds; ++seed) {
      Trial<Real> trial(seed);
      Calls<Real> c{kernels, trial};
      call(c);
      std::printf("%s float%zu seed=%d %016lx\n", name, 8 * sizeof(Real), seed, trial.digest());
    }
  };
#define FA_RUN(name, Params) run(#name, calls::name<Real>);
  FA_KERNELS(FA_RUN)
}

}  // namespace
}  // namespace fastanchors

int main(int, char** arguments) {
  using namespace fastanchors;
  print_digests(FA_ISA::kBackend.float32, std::atoi(arguments[1]));
  print_digests(FA_ISA::kBackend.float64, std::atoi(arguments[1]));
}
