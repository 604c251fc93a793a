"""Calls that look right and could be misread. Each gives the right answer, or names the cause."""

import contextlib
import multiprocessing

import numpy as np
import pytest
import torch
from torchvision import tv_tensors

import fastanchors as fa
from fastanchors import AnchorGrid, BoxCoding
from fastanchors.compat import detect_and_track, detectron, retinaface, ssd
from fastanchors.compat.torchvision import BoxCoder

from ..support import scenes
from ..support.parity import assert_identical, run

GRID, CODING = AnchorGrid.torchvision([32], [0.5, 1, 2], [16]), BoxCoding.torchvision()
ANCHORS = fa.grid_anchors(GRID, [(2, 2)])
BOXES, SCORES = torch.tensor([[0.0, 0, 10, 10]] * 2), torch.tensor([0.9, 0.8])
PLAIN = {"activation": "sigmoid", "iou_threshold": 0.5}


def head(channels=3):
    return scenes.normal(scenes.seeded(0), 1, channels, 2, 2), torch.zeros(1, 12, 2, 2)


@pytest.mark.parametrize(
    "call",
    [
        lambda on: fa.decode_boxes(BOXES, on(BOXES), CODING),
        lambda on: fa.decode_boxes(on(BOXES), BOXES, CODING),
        lambda on: fa.decode_boxes(BOXES, BOXES, CODING, image_sizes=on(torch.ones(2))),
        lambda on: fa.decode_points(BOXES, on(BOXES), CODING),
        lambda on: fa.encode_boxes(BOXES, on(BOXES), CODING),
        lambda on: fa.match_anchors(BOXES, on(BOXES), 0.5),
        lambda on: fa.nms(BOXES, on(SCORES), 0.5),
        lambda on: fa.nms_padded(BOXES[None], on(SCORES[None]), 0.5, max_output=2),
        lambda on: fa.topk_per_level([BOXES, on(BOXES)], 1),
        lambda on: fa.detections(*head(), on(ANCHORS), CODING, max_output=2, **PLAIN),
    ],
)
def test_a_meta_tensor_among_real_ones(call):
    with pytest.raises(ValueError, match="like the other inputs"):
        call(lambda tensor: tensor.to("meta"))


SHAPES = [
    (3, 480, 640),
    (480, 640, 3),
    (1, 480, 640),
    (3.0, 480.0, 640.0),
    torch.Size([480, 640, 1]),
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("form", [lambda s: s, lambda s: [s], np.array, torch.tensor])
def test_an_images_shape_is_no_size(shape, form):
    sizes = form(shape)
    if shape[2] == 1 and not isinstance(sizes, (list, torch.Size)):
        return assert_identical(
            fa.decode_boxes(BOXES, BOXES, CODING, image_sizes=sizes),
            fa.decode_boxes(BOXES, BOXES, CODING, image_sizes=(480, 640)),
        )
    with pytest.raises(ValueError, match=r"image_sizes .* image's shape"):
        fa.decode_boxes(BOXES, BOXES, CODING, image_sizes=sizes)
    with pytest.raises(ValueError, match=r"image_sizes .* image's shape"):
        fa.proposals(*head(), GRID, CODING, sizes)


@pytest.mark.parametrize("scale", [1, 2, 1.6, 3.0, np.float32(4)])
@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
def test_detectrons_im_info_is_a_size(scale, form):
    found = fa.proposals(*head(), GRID, CODING, form([[30, 40, scale]]), min_size=8)
    assert_identical(found, fa.proposals(*head(), GRID, CODING, (30, 40), min_size=8 * scale))


def test_drop_ins_refuse_a_shape_with_the_channels_first():
    config, shape = {"min_sizes": [[16]], "steps": [8], "clip": False}, (3, 480, 640)
    assert retinaface.PriorBox(config, (480, 640, 3))().shape == (4800, 4)
    with pytest.raises(ValueError, match="channels first"):
        retinaface.PriorBox(config, shape)
    with pytest.raises(ValueError, match="channels first"):
        detectron.clip_tiled_boxes(BOXES.clone(), shape)
    with pytest.raises(ValueError, match="image's shape"):
        detectron.GenerateProposals(ANCHORS[:3], 1 / 16)(*head(), [shape])


QUADS = torch.tensor([[0.0, 0, 10, 0, 10, 5, 0, 5]] * 2)
DETS = torch.cat([QUADS, SCORES[:, None]], 1)
WIDE_CALLS = {
    "nms": lambda **t: fa.nms(QUADS, SCORES, 0.5, **t),
    "batched_nms": lambda **t: fa.batched_nms(QUADS, SCORES, SCORES, 0.5, **t),
    "nms_padded": lambda **t: fa.nms_padded(QUADS[None], SCORES[None], 0.5, **t),
    "match_anchors": lambda **t: fa.match_anchors(QUADS, QUADS, 0.5, **t),
    "assign_levels": lambda **t: fa.assign_levels(QUADS, **t),
    "decode_boxes": lambda **t: fa.decode_boxes(QUADS, QUADS, CODING, **t),
    "points with strides": lambda **t: fa.decode_boxes(
        QUADS, BOXES, BoxCoding.distance("points"), **t
    ),
    "encode_boxes": lambda **t: fa.encode_boxes(QUADS, QUADS, CODING, **t),
    "detections": lambda **t: fa.detections(SCORES[None], QUADS[None], QUADS, CODING, **PLAIN, **t),
    "proposals": lambda **t: fa.proposals(
        [SCORES[None]], [QUADS[None]], QUADS, CODING, (9, 9), **t
    ),
    "box_iou": lambda **t: fa.box_iou(QUADS, QUADS, **t),
    "detectron.nms": lambda **t: detectron.nms(DETS, 0.5, **t),
    "bbox_transform": lambda **t: detectron.bbox_transform(QUADS, QUADS, **t),
    "bbox_transform_inv": lambda **t: detectron.bbox_transform_inv(QUADS, QUADS, **t),
    "map_rois": lambda **t: detectron.map_rois_to_fpn_levels(BOXES.repeat(1, 2), 2, 5, **t),
    "distribute": lambda **t: detectron.distribute(torch.ones(2, 9), 2, 5, **t),
    "box_results": lambda **t: detectron.box_results_with_nms_and_limit(
        BOXES, QUADS.repeat(1, 4), **t
    ),
}


@pytest.mark.parametrize("name", WIDE_CALLS)
def test_a_width_does_not_make_tubes(name):
    WIDE_CALLS[name](frames=2)
    WIDE_CALLS[name](frames=np.int64(2))
    for wrong in ({}, {"frames": 3}):
        with pytest.raises(ValueError, match="frames="):
            WIDE_CALLS[name](**wrong)


def test_yolo_rows_are_no_tubes():
    with pytest.raises(ValueError, match=r"shape \[2, 84\].*frames=T"):
        fa.nms(torch.ones(2, 84), SCORES, 0.5)


def test_detect_and_track_reads_the_width_as_its_original_does():
    assert_identical(detect_and_track.nms(DETS, 0.5), detectron.nms(DETS, 0.5, frames=2))


@pytest.mark.parametrize(
    ("scores", "anchors"),
    [
        (torch.zeros(1, 6, 2, 2), GRID),
        (torch.zeros(1, 6, 2, 2), ANCHORS),
        (torch.zeros(1, 3, 2, 2, 2), GRID),
        (torch.zeros(1, 12, 2), ANCHORS),
    ],
)
def test_an_rpn_has_one_score_an_anchor(scores, anchors):
    with pytest.raises(ValueError, match="one objectness value"):
        fa.proposals([scores], [head()[1]], anchors, CODING, (32, 32))


def test_a_softmax_over_one_class():
    with pytest.raises(ValueError, match="2 or more classes under a softmax"):
        fa.detections(*head(), GRID, CODING, activation="softmax", iou_threshold=0.5)


@pytest.mark.parametrize("per_level", [{"top_k": 2, "top_k_per": "level"}, {"nms_per": "level"}])
def test_joined_rows_have_no_levels_without_a_grid(per_level):
    rows = torch.ones(1, 12), torch.zeros(1, 12, 4)
    with pytest.raises(ValueError, match="one tensor for each level"):
        fa.detections(*rows, ANCHORS, CODING, **PLAIN, **per_level)
    with pytest.raises(ValueError, match="one tensor for each level"):
        fa.detections(
            [rows[0]], [rows[1]], ANCHORS, CODING, **PLAIN, **per_level, feature_sizes=[1, 1]
        )
    with pytest.raises(ValueError, match="one tensor for each level"):
        fa.proposals(*rows, ANCHORS, CODING, (32, 32))
    levels = [table.split(6, 1) for table in rows]
    found = fa.proposals(*levels, ANCHORS, CODING, (32, 32), top_k=1, max_output=None)
    assert found.indices.tolist() == [[0, 6]]


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, lambda m: list(np.array(m))])
def test_a_mask_is_no_list_of_classes(form):
    with pytest.raises(TypeError, match="classes must be an integer, got"):
        fa.detections(*head(9), GRID, CODING, classes=form([False, True, False]), **PLAIN)


@pytest.mark.parametrize(
    "name", ["background", "top_k", "max_output", "score_threshold", "min_size"]
)
def test_false_is_not_zero(name):
    fa.detections(*head(9), GRID, CODING, **PLAIN, **{name: 0})
    with pytest.raises(TypeError, match=name):
        fa.detections(*head(9), GRID, CODING, **PLAIN, **{name: False})


def test_a_setting_that_changes_in_place():
    threshold = torch.tensor(0.0)
    assert fa.detections(*head(), GRID, CODING, score_threshold=threshold, **PLAIN).counts > 0
    assert (
        fa.detections(*head(), GRID, CODING, score_threshold=threshold.add_(1), **PLAIN).counts == 0
    )


@pytest.mark.parametrize(
    ("call", "right"),
    [
        (lambda b: fa.nms(b, SCORES, 0.5), "XYXY"),
        (lambda b: fa.batched_nms(b, SCORES, SCORES, 0.5), "XYXY"),
        (lambda b: fa.assign_levels(b), "XYXY"),
        (lambda b: fa.match_anchors(b, BOXES, 0.5), "XYXY"),
        (lambda b: fa.match_anchors(BOXES, b, 0.5), "XYXY"),
        (lambda b: fa.encode_boxes(b, BOXES, CODING), "XYXY"),
        (lambda b: fa.decode_boxes(BOXES, b, CODING), "XYXY"),
        (lambda b: fa.decode_boxes(BOXES, b, BoxCoding.ssd()), "CXCYWH"),
        (lambda b: fa.decode_points(BOXES, b, CODING), "XYXY"),
        (lambda b: fa.detections(SCORES[None], BOXES[None], b, CODING, **PLAIN), "XYXY"),
        (lambda b: BoxCoder((1, 1, 1, 1)).encode([b], [BOXES]), "XYXY"),
        (lambda b: BoxCoder((1, 1, 1, 1)).encode_single(b.to(torch.int32), BOXES), "XYXY"),
        (lambda b: ssd.jaccard(b, BOXES), "XYXY"),
        (lambda b: ssd.point_form(b), "CXCYWH"),
        (lambda b: detectron.bbox_transform(b, BOXES), "XYXY"),
    ],
)
def test_boxes_that_say_their_format(call, right):
    def marked(name):
        return tv_tensors.BoundingBoxes(BOXES, format=name, canvas_size=(20, 20))

    assert_identical(call(marked(right)), call(BOXES))
    with pytest.raises(ValueError, match=f"{right} format, got XYWH"):
        call(marked("XYWH"))


@contextlib.contextmanager
def flushing(flush):
    torch.set_flush_denormal(flush)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("flush", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_thresholds_next_to_zero(device, flush, dtype):
    boxes = torch.tensor([[[5, 5, 5, 5], [20, 20, 30, 30]]], dtype=dtype)
    zeros = torch.zeros(1, 2, dtype=dtype)
    with flushing(flush):
        above, below = fa.just_above(0, dtype), fa.just_below(0, dtype)
        for sizes in (None, (40, 40, 0.25)):
            given = zeros, boxes, None, BoxCoding.decoded(), sizes
            assert run(device, "detections", *given, min_size=above, **PLAIN).indices.tolist() == [
                [1]
            ]
        assert run(device, "nms", boxes[0], zeros[0], 0.5, score_threshold=below).tolist() == [0, 1]
        assert run(device, "match_anchors", boxes[0], boxes[0, 1:], above)[0].tolist() == [-1, 0]
        dets = torch.cat([boxes[0], zeros.T], 1).to(device)
        assert detectron.nms(dets, 0).tolist() == [0]


def test_an_empty_vector_is_no_boxes(device):
    none = torch.tensor([], device=device)
    assert_identical(fa.batched_nms(none, none, none, 0.5), none.long())
    assert_identical(fa.nms(none, none, 0.5), none.long())
    assert_identical(fa.assign_levels(none), none.long())
    assert fa.encode_boxes(none, none, CODING).shape == (0, 4)
    assert fa.decode_boxes(none, none, CODING).shape == (0, 4)
    assert fa.match_anchors(BOXES.to(device), none, 0.5)[0].tolist() == [-1, -1]


@pytest.mark.parametrize("form", [torch.tensor, np.array])
@pytest.mark.parametrize("number", [int, float])
def test_clip_tiled_boxes_as_a_statement(form, number):
    boxes = form([[number(value) for value in (-5, 2, 50, 50, 1, -2, 3, 25)]])
    assert detectron.clip_tiled_boxes(boxes, (20, 30, 3)) is boxes
    assert boxes.tolist() == [[0, 2, 29, 19, 1, 0, 3, 19]]


def test_box_results_can_be_rescaled_in_place():
    _, boxes, per_class = detectron.box_results_with_nms_and_limit(
        np.array([[0.1, 0.9]]), np.array([[0.0, 0, 8, 8] * 2])
    )
    boxes /= 2
    assert per_class[1].tolist() == [[0, 0, 8, 8, 0.9]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "call",
    [
        lambda x: fa.Detections(x, x, x, x, x.flatten()[:1].long()).per_image()[0].boxes,
        lambda x: fa.decode_boxes(
            x[0, :, 0].repeat(1, 2), ANCHORS, CODING, image_sizes=x.shape[-2:]
        ),
        lambda x: fa.grid_anchors(GRID, [x.shape[-2:]]),
        lambda x: fa.ssd_priors(x.shape[-1], [1], [2], [1], [], [[]]),
        lambda x: fa.topk_per_level(x, x.shape[-1])[1],
        lambda x: fa.nms(BOXES, SCORES, x.mean()),
        lambda x: ssd.nms(x.view(-1, 4), x.view(-1, 4)[:, 0])[0],
        lambda x: detectron.distribute(x.view(-1, 4)[:, [0, 0, 1, 2, 3]], 2, 5)[0],
        lambda x: detectron.clip_tiled_boxes(x.view(-1, 4) + 1, x.shape[-2:]),
    ],
)
@pytest.mark.torchscript
def test_a_trace_is_right_or_refused(call):
    first, other = torch.ones(1, 12, 2, 2), torch.full((1, 12, 4, 2), 0.25)
    other[0, 0, 0, 0] = 0
    try:
        traced = torch.jit.trace(call, first, check_trace=False)
    except RuntimeError as error:
        assert "torch.jit.trace would give wrong results" in str(error)
    else:
        assert_identical(traced(other), call(other))


def test_a_failed_allocation_raises_torchs_own_error():
    vast = torch.zeros(1, 1, 4).expand(2**19, 2**19, 4)
    with pytest.raises(RuntimeError) as theirs:
        torch.empty(vast.shape)
    with pytest.raises(type(theirs.value), match="DefaultCPUAllocator: can't allocate memory"):
        fa.decode_boxes(vast, vast[0], CODING)


def test_an_error_of_torchs_keeps_its_type(monkeypatch):
    """As a GPU's allocator would raise it."""

    def fail(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    vast = torch.zeros(1, 1, 4).expand(2**19, 2**19, 4)
    monkeypatch.setattr(torch, "empty", fail)
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory$"):
        fa.decode_boxes(vast, vast[0], CODING)


@pytest.mark.skipif(not fa.build_info().cuda, reason="needs the CUDA kernels")
def test_a_missing_gpu_raises_torchs_own_error():
    with pytest.raises(RuntimeError) as theirs:
        torch.empty(1, device="cuda:99")
    with pytest.raises(type(theirs.value)) as ours:
        fa.grid_anchors(GRID, [(2, 2)], device="cuda:99")
    assert str(ours.value).splitlines()[0] == str(theirs.value).splitlines()[0]


@pytest.mark.filterwarnings("ignore")
def test_a_child_forked_after_threads_ran():
    rng, threads = scenes.seeded(0), torch.get_num_threads()
    given = scenes.boxes(rng, 25_000), scenes.scores(rng, 25_000), 0.5
    torch.set_num_threads(2)
    try:
        expected = fa.nms(*given).tolist()
        child = multiprocessing.get_context("fork").Process(
            target=lambda: exit(fa.nms(*given).tolist() != expected)
        )
        child.start()
        child.join(60)
        child.kill()
    finally:
        torch.set_num_threads(threads)
    assert child.exitcode == 0
