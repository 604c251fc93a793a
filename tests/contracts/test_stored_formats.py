"""What users stored with a release opens and gives the results that it gave then."""

import copy
import dataclasses
from pathlib import Path

import pytest
import torch

import fastanchors
from fastanchors.compat.torchvision import restore
from fastanchors.video_rpn import VideoRPN

from ..support.parity import assert_close

DATA = Path(__file__).parents[1] / "data"
FORMAT_1, FORMAT_2 = DATA / "format_1", DATA / "format_2"


def schemas(folder):
    return list(map(torch._C.parse_schema, (folder / "schemas.txt").read_text().splitlines()))


def stored(name, folder=FORMAT_1):
    return torch.load(folder / name, weights_only=False)


RELEASED = schemas(FORMAT_1) + schemas(FORMAT_2)


@pytest.mark.parametrize("schema", RELEASED, ids=lambda schema: schema.name + schema.overload_name)
def test_a_released_schema_stays(schema):
    """It may only gain arguments at its end, which have defaults."""
    assert torch._C._get_schema(schema.name, schema.overload_name).is_backward_compatible_with(
        schema
    )


@pytest.mark.parametrize("folder", [FORMAT_1, FORMAT_2], ids=lambda folder: folder.name)
def test_an_exported_program(folder):
    program = torch.export.load(folder / "every_op.pt2")
    called = {
        str(getattr(node.target, "_schema", "")).split("(")[0] for node in program.graph.nodes
    }
    names = {str(schema).split("(")[0] for schema in schemas(folder)}
    assert {name for name in names if folder == FORMAT_1 or "::_" not in name} <= called
    inputs, results = stored("every_op.pt", folder)
    assert_close(program.module()(*inputs), results)


@pytest.mark.parametrize("name", ["mask_rcnn", "retinanet", "fcos", "ssd"])
@torch.no_grad()
def test_an_accelerated_model(name):
    model, inputs, results = stored("models.pt")[name]
    assert all(len(image["boxes"]) >= 3 for image in results)
    with torch.profiler.profile() as profile:
        assert_close(model(*inputs), results, 1e-5)
    assert any("fastanchors::" in event.name for event in profile.events())
    stock = restore(copy.deepcopy(model))
    assert not [part for part in stock.modules() if "fastanchors" in type(part).__module__]
    assert_close(stock(*inputs), results, 1e-5)


def test_value_objects():
    rows, info = stored("values.pt")
    assert isinstance(info, fastanchors.BuildInfo) and info.instruction_set in info.instruction_sets
    for grid, coding, head, options, found, first in rows:
        for value in (grid, coding):
            rebuilt = dataclasses.replace(value)
            assert (rebuilt, hash(rebuilt)) == (value, hash(value))
        assert_close(fastanchors.detections(*head, grid, coding, **options), found)
        assert_close(found.per_image()[0], first, 0)


def test_drop_in_objects():
    for name, (drop_in, inputs, results) in stored("drop_ins.pt").items():
        assert_close(drop_in(*inputs), results, context=name)


@torch.no_grad()
def test_a_video_rpn_state_dict():
    state, inputs, results = stored("video_rpn.pt")
    rpn = VideoRPN(2, 3, pre_nms_top_n=20, post_nms_top_n=10)
    rpn.load_state_dict(state)
    assert_close(rpn(*inputs).proposals, results, 1e-5)


@torch.no_grad()
def test_the_objects_that_came_with_format_2():
    for name, (callee, args, options, results) in stored("calls.pt", FORMAT_2).items():
        function = getattr(fastanchors, callee) if isinstance(callee, str) else callee
        assert results[0].any(), name
        assert_close(function(*args, **options), results, 1e-5, context=name)


def test_accelerated_classes_stay_where_pickles_look_for_them():
    """By their source, since no one environment holds all the frameworks."""
    for line in (FORMAT_2 / "classes.txt").read_text().splitlines():
        path, name = line.split()
        assert f"\nclass {name}(" in (Path(fastanchors.__file__).parent / path).read_text()
