"""Every parameter of every op is really read, as its type.

The stable ABI checks only the number of arguments, so a mistyped one would be silent garbage.
"""

import pytest

from ..fuzz.calls import valid_call
from ..fuzz.mutations import mutated_in
from ..fuzz.runner import verify
from ..support import raw, scenes
from ..support.layouts import map_tensors

# Parameters that come with a coding, and that these ops have no use for.
LIMITS = {"min_log_size", "max_log_size", "max_shift", "inclusive_corner"}
WITHOUT_EFFECT = {
    "encode_boxes": {*LIMITS, "bins"},
    "encode_rotated_boxes": {*LIMITS, "bins", "plus_one", "clipping"},
    "decode_rotated_boxes": {"plus_one", "inclusive_corner"},  # which are refused
    "decode_points": {*LIMITS, "bins", "kind"},
}
# They must agree with each other or with a shape, so changing one alone may only be refused.
BOUND = {"anchors_per_cell", "bins", "feature_sizes", "frames", "device"}
BOUND_IN_ONE_OP = {("_box_iou_backward", "aligned")}  # it decides the gradient's shape


def is_bound(name, parameter):
    return parameter.name in BOUND or (name, parameter.name) in BOUND_IN_ONE_OP


def effect_of(name, parameter):
    """What changing it does: ``"result"``, else ``"refusal"``, else None."""
    effect = None
    for seed in range(2000):
        rng = scenes.seeded(seed)
        valid = valid_call(rng, name)
        call = mutated_in(rng, valid, parameter)
        try:
            result = call()
        except ValueError:
            effect = "refusal"
            if is_bound(name, parameter):
                break
            continue
        before = valid()
        if repr(map_tensors(lambda x: x.tolist(), result)) != repr(
            map_tensors(lambda x: x.tolist(), before)
        ):
            verify(valid, before)
            verify(call, result)
            return "result"
    return effect


@pytest.mark.parametrize("name", raw.op_names())
def test_each_parameter_changes_the_result_as_in_the_reference(name):
    unused = WITHOUT_EFFECT.get(name.strip("_").removesuffix("_backward"), ())
    for parameter in raw.RawCall(name, {}).op._schema.arguments:
        if parameter.name not in unused:
            expected = ["result", "refusal"] if is_bound(name, parameter) else ["result"]
            assert effect_of(name, parameter) in expected, parameter.name
