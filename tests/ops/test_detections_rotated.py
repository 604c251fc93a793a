"""The fused call on rotated codings, and with other overlaps."""

import pytest
import torch
from torch.autograd import gradcheck

import fastanchors
from fastanchors import NMS, AnchorGrid, BoxCoding, LateFactors, SoftNMS, just_above

from ..support import problems, scenes
from ..support.cuda_calls import head, rotated_head
from ..support.layouts import map_tensors
from ..support.parity import assert_close, assert_identical, check_exactly, run

FAST = NMS("probiou", greedy=False)


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_options(device, seed):
    check_exactly(
        device, "detections", **problems.engine_call(scenes.seeded(seed), 4, rotated=True)
    )


def test_detectron2_s_proposals(device, golden):
    data = golden("d2_rrpn")
    args = data.params["args"]
    cells = [args[name] for name in ("sizes", "aspect_ratios", "strides", "angles")]
    found = run(
        device,
        "proposals",
        *[[data[f"in_{name}_l{level}"] for level in (0, 1)] for name in ("logits", "deltas")],
        AnchorGrid.detectron2_rotated(*cells, offset=args["offset"]),
        BoxCoding.detectron2_rotated(args["weights"]),
        args["image_sizes"],
        top_k=args["pre_nms_topk"],
        min_size=just_above(args["min_box_size"]),
        iou_threshold=args["nms_thresh"],
        max_output=args["post_nms_topk"],
        feature_sizes=args["grid_sizes"],
    )
    for image, rows in enumerate(found.per_image()):
        assert_identical(rows.scores, data[f"out_logits_i{image}"])
        assert_close(rows.boxes, data[f"out_boxes_i{image}"])


@pytest.mark.parametrize("ending", [None, FAST], ids=["greedy", "fast"])
@pytest.mark.parametrize("max_output", [None, 150])
def test_many_candidates_equal_the_steps_one_by_one(device, ending, max_output):
    call = rotated_head(1, (26, 6), 1, classes=1, iou_threshold=0.1, ending=ending)
    found = run(device, "detections", **call, max_output=max_output)
    scores, deltas = [
        torch.cat([level[0].permute(1, 2, 0).reshape(-1, width) for level in call[name]])
        for name, width in (("scores", 1), ("deltas", 5))
    ]
    anchors = fastanchors.grid_anchors(call["anchors"], [26, 6])
    sizes = call["image_sizes"]
    boxes = run(device, "decode_boxes", deltas, anchors, call["coding"], image_sizes=sizes)
    rule = vars(ending or NMS())
    kept = run(device, "nms", boxes, scores[:, 0], 0.1, rotation="ccw_degrees", **rule)[:max_output]
    assert 10 < len(kept) < 1000
    (rows,) = found.per_image()
    assert_identical((rows.indices, rows.boxes), (kept, boxes[kept]))
    assert not found.boxes[0, len(kept) :].any()


@pytest.mark.parametrize("ending", [NMS("ios"), NMS("diou"), NMS(greedy=False)], ids=str)
def test_upright_boxes_under_other_rules(device, ending):
    call = head(2, (6, 3), iou_threshold=0.3, max_output=200)
    found = check_exactly(device, "detections", **call, ending=ending)
    assert not torch.equal(found.indices, run(device, "detections", **call).indices)


@pytest.mark.parametrize("ending", [LateFactors(), SoftNMS("gaussian")], ids=["late", "soft"])
def test_the_other_endings(device, ending):
    factors = [scenes.scores(scenes.seeded(3), 2, 3, side, side) for side in (4, 2)]
    call = rotated_head(3, (4, 2), factors=factors, top_k=60, max_output=40, ending=ending)
    assert check_exactly(device, "detections", **call).boxes.shape == (2, 40, 5)


def test_gradients():
    call = map_tensors(torch.Tensor.double, rotated_head(4, (3, 2), max_output=70))
    levels = [level.requires_grad_() for level in call.pop("deltas")]
    for level in levels:
        level.data[:, 4::5] /= 50  # so that some boxes are clipped
    assert gradcheck(
        lambda *deltas: fastanchors.detections(deltas=deltas, **call).boxes, levels, fast_mode=True
    )


def test_under_torch_compile():
    call = rotated_head(5, max_output=20, ending=FAST)
    compiled = torch.compile(
        lambda: fastanchors.detections(**call), fullgraph=True, backend="aot_eager"
    )
    assert_identical(compiled(), fastanchors.detections(**call))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (rotated_head(0, scale_to_image=True), "scale_to_image cannot"),
        (rotated_head(0, plus_one=True), "plus_one cannot"),
        (rotated_head(0, ending=NMS("diou")), "diou"),
        (rotated_head(0, deltas=head(0)["deltas"]), "deltas must have 5 values"),
        (rotated_head(0, anchors=head(0)["anchors"]), "'rotated' form"),
        (head(0, ending=FAST), "probiou"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        fastanchors.detections(**call)
