"""Whole models. Each module here is a framework, and lists its ``FAMILIES``.

A module that cannot be imported, or raises :class:`Unavailable`, gives one row that says why.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from functools import partial
from typing import NoReturn

from ..case import Settings, Unavailable
from ..models import Family


def families() -> Iterator[Family]:
    """Every framework's, with its name in front."""
    for module in pkgutil.iter_modules(__path__):
        if module.name.startswith("_"):
            continue
        try:
            listed = importlib.import_module(f"{__name__}.{module.name}").FAMILIES
        except (ImportError, Unavailable) as error:
            yield Family(module.name, partial(_fail, Unavailable(str(error))))
        except Exception as error:  # a broken framework must not cost the others their rows
            yield Family(module.name, partial(_fail, error))
        else:
            yield from (Family(f"{module.name} {each.name}", each.build) for each in listed)


def _fail(error: Exception, settings: Settings) -> NoReturn:
    raise error
