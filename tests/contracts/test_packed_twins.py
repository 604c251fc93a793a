"""A packed twin does what its op does, and reads no byte that it was not given."""

import pytest

from fastanchors import _packing

from ..fuzz.calls import valid_call
from ..fuzz.mutations import mutated
from ..support import scenes
from ..support.parity import assert_identical
from ..support.raw import RawCall

NAMES = ["detections", "grid_anchors"]


def twin_of(call):
    twin = RawCall(f"_{call.name}", {})
    names = [argument.name for argument in twin.op._schema.arguments[1:]]
    settings = {name: value for name, value in call.arguments.items() if name not in names}
    packed = _packing.packed(call.op, twin.op, settings)
    return twin.changed(settings=packed, **{name: call.arguments[name] for name in names})


@pytest.mark.parametrize("name", NAMES)
def test_the_same_result_or_refusal(name):
    refused = 0
    for seed in range(400):
        rng = scenes.seeded(seed)
        call = valid_call(rng, name)
        call = mutated(rng, call) if seed % 2 else call
        try:
            expected = call()
        except ValueError as error:
            refused += 1
            with pytest.raises(ValueError) as caught:
                twin_of(call)()
            assert str(caught.value) == str(error)
        else:
            assert_identical(twin_of(call)(), expected)
    assert 50 < refused < 200


@pytest.mark.parametrize("name", NAMES)
def test_bytes_of_another_length_are_refused(name):
    twin = twin_of(valid_call(scenes.seeded(1), name))
    whole = twin.arguments["settings"]
    for wrong in [*(whole[:end] for end in range(0, len(whole), 3)), whole + b"0", b"\x7f" * 999]:
        with pytest.raises(ValueError, match="settings must be"):
            twin.changed(settings=wrong)()


def test_a_setting_that_the_schema_lacks():
    call = valid_call(scenes.seeded(1), "detections")
    with pytest.raises(TypeError, match="packs"):
        twin_of(call.changed(legacy=True))
