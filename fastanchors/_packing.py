"""The settings of an op's packed twin, which csrc/ops/schema.h describes."""

import struct
from collections.abc import Mapping
from typing import Any

_PLAIN = (type(None), bool, int, float, str)


def packed(op: Any, twin: Any, settings: Mapping[str, Any]) -> bytes:
    """The bytes that stand for those arguments of ``op`` that ``twin`` lacks."""
    own = {argument.name for argument in twin._schema.arguments}
    wanted = [argument for argument in op._schema.arguments if argument.name not in own]
    if {argument.name for argument in wanted} != set(settings):
        raise TypeError(f"{twin} packs {[a.name for a in wanted]}, got {list(settings)}")
    return b"".join([_encoded(a.type, settings[a.name], a.name) for a in wanted])


def require_constant(*values: Any) -> None:
    """Raises the ``TypeError`` of an unhashable key for a tensor, or what else may change."""
    for value in values:
        if isinstance(value, tuple):
            require_constant(*value)
        elif not isinstance(value, _PLAIN) and type(value).__module__ != "numpy":
            raise TypeError(f"a {type(value).__name__} cannot be remembered")


def _encoded(schema_type: Any, value: Any, name: str) -> bytes:
    kind = schema_type.kind()
    if kind == "OptionalType":
        if value is None:
            return _whole(0, name)
        return _whole(1, name) + _encoded(schema_type.getElementType(), value, name)
    if kind == "StringType":
        return _whole(len(value.encode()), name) + value.encode()
    if kind == "ListType":
        element = schema_type.getElementType()
        return _whole(len(value), name) + b"".join([_encoded(element, v, name) for v in value])
    return struct.pack("d", value) if kind == "FloatType" else _whole(value, name)


def _whole(value: int, name: str) -> bytes:
    if not -(2**63) <= value < 2**63:
        raise ValueError(f"{name} must fit in 64 bits, got {value}")
    return struct.pack("q", value)
