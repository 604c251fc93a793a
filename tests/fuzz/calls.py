"""Small valid calls of every op, from the modules in ``ops``."""

import importlib
import pkgutil

from . import ops

_MODULES = [
    importlib.import_module(f"{ops.__name__}.{found.name}")
    for found in pkgutil.iter_modules(ops.__path__)
]
GENERATORS = {name: module.valid_call for module in _MODULES for name in module.OPS}


def valid_call(rng, name):
    return GENERATORS[name](rng, name)
