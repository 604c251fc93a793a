// Loading libfastanchors_cuda.so hands its kernels to the library of ops.
#include "ops/backends.h"

extern "C" const fastanchors::Backend* fastanchors_cuda_backend();

__attribute__((constructor)) static void register_kernels() {
  fastanchors::set_cuda_backend(fastanchors_cuda_backend());
}
