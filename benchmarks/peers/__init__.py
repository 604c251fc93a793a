"""The other ways to do each job, each through its best call. Set-up is never timed."""

import importlib.util
import os
from types import ModuleType

from ..case import Unavailable

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def require(name: str) -> ModuleType:
    """Imports an optional peer."""
    if name == "openvino" and importlib.util.find_spec("openvino_telemetry"):
        raise Unavailable("it would report usage; uninstall openvino-telemetry")
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Unavailable(str(error)) from error
