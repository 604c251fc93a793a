"""opcheck, torch.compile and torch.export."""

import pytest
import torch
from torch.export import Dim

import fastanchors
from fastanchors import AnchorGrid, BoxCoding

from ..fuzz.calls import valid_call
from ..support import raw, scenes
from ..support.layouts import map_tensors, needing_grad, to_device
from ..support.parity import assert_close, assert_identical

GRID = AnchorGrid([[[-8, -8, 8, 8], [-12, -6, 12, 6]], [[-16, -16, 16, 16]]], [8, 16])
CODING = BoxCoding.torchvision()
SHAPES = [(3, 5, 7), (2, 9, 4), (5, 6, 11)]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def sample(name, seed):
    """A call with finite inputs, since opcheck takes a NaN result for a difference."""
    call = valid_call(scenes.seeded(seed), name)

    def tame(tensor):
        if not tensor.numel():  # opcheck cannot copy an empty tensor that has gaps
            return tensor.new_empty(tensor.shape)
        return (
            tensor.nan_to_num(1, 1, 1).abs().clamp(0.5, 9) if tensor.is_floating_point() else tensor
        )

    arguments = map_tensors(tame, call.arguments)
    if name == "encode_boxes":
        boxes, anchors = (scenes.boxes(scenes.seeded(seed, i), 6, scenes.scattered) for i in (0, 1))
        arguments |= {"boxes": boxes, "anchors": anchors, "anchor_form": "corners"}
    return raw.RawCall(name, arguments)


@pytest.mark.parametrize("name", raw.op_names())
@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_opcheck(name, where):
    call = sample(name, 0)
    arguments = to_device(call.arguments, torch.empty(0, device=where).device)
    if "device" in arguments:
        arguments["device"] = torch.device(where)
    # opcheck adds all results into the first, which fails if that holds integers.
    integers_first = name in ("match_anchors", "soft_nms", "soft_nms_padded")
    if not name.endswith("backward") and not integers_first:
        arguments |= {
            k: map_tensors(needing_grad, v) for k, v in arguments.items() if "image" not in k
        }
    if name == "roi_align":  # the derivative in the boxes refuses to be compiled
        arguments["boxes"] = arguments["boxes"].detach()
    positional = [item.name for item in call.op._schema.arguments if not item.kwarg_only]
    report = torch.library.opcheck(call.op, [arguments.pop(key) for key in positional], arguments)
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", raw.op_names())
def test_fakes_agree_with_the_kernels(name):
    for seed in range(1, 7):
        call = sample(name, seed)
        report = torch.library.opcheck(call.op, (), call.arguments, test_utils="test_faketensor")
        assert report == {"test_faketensor": "SUCCESS"}


def head_outputs(images, rows, columns):
    """An image batch, and scores and deltas for two levels."""
    rng = scenes.seeded(images)
    maps = [(2, 2 * rows, 2 * columns), (1, rows, columns)]
    return (
        torch.zeros(images, 1, 16 * rows, 16 * columns),
        [scenes.normal(rng, images, 3 * slots, h, w) for slots, h, w in maps],
        [scenes.normal(rng, images, 4 * slots, h, w, scale=0.3) for slots, h, w in maps],
    )


def capped_engine(images, scores, deltas):
    options = {"activation": "sigmoid", "iou_threshold": 0.5, "score_threshold": 0.3, "clip": True}
    return fastanchors.detections(
        scores, deltas, GRID, CODING, images.shape[-2:], **options, top_k=200, max_output=50
    )


def uncapped_engine(images, scores, deltas):
    objectness = [level[:, ::3] for level in scores]
    sizes = [images.shape[-2:]]
    return fastanchors.proposals(objectness, deltas, GRID, CODING, sizes, max_output=None)


def single_ops(images, scores, deltas):
    maps = [level.shape[-2:] for level in scores]
    anchors = fastanchors.grid_anchors(GRID, maps)
    priors = fastanchors.ssd_priors(images.shape[-2:], maps, [8, 16], [16, 32], [], [[2], []])
    rows = torch.cat([x.movedim(1, -1).reshape(x.shape[0], -1, 4) for x in deltas], dim=1)
    boxes = fastanchors.decode_boxes(rows, anchors, CODING, image_sizes=images.shape[-2:])
    ranks = rows[..., 0]
    turned = torch.cat([boxes[0], rows[0, :, :1]], 1)
    return (
        priors,
        fastanchors.decode_points(rows, anchors, CODING),
        fastanchors.encode_boxes(boxes, anchors, CODING),
        fastanchors.topk_per_level(scores, 100),
        fastanchors.nms(boxes[0], ranks[0], 0.5, max_output=20),
        fastanchors.batched_nms(boxes[0], ranks[0], ranks[1] > 0, fastanchors.just_below(0.5)),
        fastanchors.nms_padded(boxes, ranks, 0.5),
        fastanchors.nms_padded(boxes, ranks, 0.5, max_output=30),
        fastanchors.soft_nms(boxes[0], ranks[0], method="linear"),
        fastanchors.soft_nms_padded(boxes, ranks, method="gaussian", max_output=30),
        fastanchors.merge_boxes(boxes[0], ranks[0], 0.5, extras=rows[0]),
        fastanchors.merge_boxes(boxes, ranks, 0.5, max_output=30),
        fastanchors.paste_masks(
            deltas[0][0, :3], boxes[0, :3], images.shape[-2:], rule="detectron2"
        ),
        fastanchors.prototype_masks(
            deltas[1][0], rows[0, :3], boxes[0, :3], images.shape[-2:], threshold=0.5
        ),
        fastanchors.box_iou(boxes[:, :3], anchors, overlap="ios"),
        fastanchors.nms(turned, ranks[0], 0.5, rotation="cw_radians", greedy=False),
        fastanchors.assign_levels(boxes, canonical_scale=32),
        fastanchors.match_anchors(anchors, boxes[:, :3], 0.5, force="low_quality"),
    )


PROGRAMS = [capped_engine, uncapped_engine, single_ops]


@pytest.mark.parametrize("program", PROGRAMS)
def test_one_compilation_serves_every_size(program):
    compiled = torch.compile(program, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in [(7, 5, 11), (2, 9, 4), (5, 6, 13)]:
            assert_identical(compiled(*head_outputs(*shape)), program(*head_outputs(*shape)))


def test_the_default_compiler():
    compiled = torch.compile(capped_engine, fullgraph=True, dynamic=True)
    for shape in SHAPES:
        assert_identical(compiled(*head_outputs(*shape)), capped_engine(*head_outputs(*shape)))


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("strict", [False, True])
def test_export_with_dynamic_batch_and_image_size(program, strict):
    class Program(torch.nn.Module):
        def forward(self, images, scores, deltas):
            return program(images, scores, deltas)

    free = {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    dynamic = (free, [free, free], [free, free])
    inputs = head_outputs(*SHAPES[0])
    exported = torch.export.export(
        Program(), inputs, dynamic_shapes=dynamic, strict=strict
    ).module()
    for shape in SHAPES:
        assert_identical(exported(*head_outputs(*shape)), program(*head_outputs(*shape)))


def test_compiled_gradients():
    def loss(deltas, anchors):
        boxes = fastanchors.decode_boxes(deltas, anchors, CODING, image_sizes=(150, 150))
        return boxes.square().mean() + fastanchors.decode_points(deltas, anchors, CODING).mean()

    rng = scenes.seeded(1)
    inputs = scenes.normal(rng, 2, 30, 8).requires_grad_(), scenes.boxes(rng, 30).requires_grad_()
    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_close(*[torch.autograd.grad(f(*inputs), inputs) for f in (compiled, loss)])
