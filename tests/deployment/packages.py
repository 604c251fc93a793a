"""The way from a module to a loaded AOTInductor package."""

import torch

from ..support.exporting import saved_and_loaded


def compiled(module, inputs, dynamic_shapes=None):
    program = saved_and_loaded(module, inputs, dynamic_shapes)
    return torch._inductor.aoti_load_package(torch._inductor.aoti_compile_and_package(program))
