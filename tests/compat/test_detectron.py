"""The Detectron and Detect-and-Track drop-ins against the originals' recorded results."""

import numpy as np
import pytest
import torch

from fastanchors.compat import detect_and_track, detectron

from ..support.parity import assert_close, assert_identical


class Kind:
    """Gives inputs as tensors on a device or as arrays, and checks that results come back so."""

    def __init__(self, device, arrays):
        self.device, self.arrays = device, arrays

    def give(self, tensor):
        return tensor.numpy() if self.arrays else tensor.to(self.device)

    def take(self, result):
        if self.arrays:
            assert isinstance(result, np.ndarray)
            return torch.from_numpy(result)
        assert result.device == self.device
        return result.cpu()


@pytest.fixture(params=[False, True], ids=["tensors", "arrays"])
def kind(request, device):
    return Kind(device, request.param)


def load(golden, name):
    data = golden(name)
    return detect_and_track if name.startswith("dat") else detectron, data, data.params["args"]


def layer(module, anchors, spatial_scale, args):
    options = {key: args[key] for key in ("nms_thresh", "min_size", "reg_weights") if key in args}
    limits = {"pre_nms_top_n": args["pre_nms_topN"], "post_nms_top_n": args["post_nms_topN"]}
    return module.GenerateProposals(anchors, spatial_scale, **limits, **options)


@pytest.mark.parametrize("name", ["detectron_cell_anchors", "dat_cell_anchors"])
def test_generate_anchors(golden, name):
    module, data, args = load(golden, name)
    for number, case in enumerate(args["cases"]):
        anchors = module.generate_anchors(**case)
        assert_identical(torch.from_numpy(anchors), data[f"out_anchors_{number}"])
    assert np.array_equal(module.generate_anchors(), data["out_anchors_0"][:, :4])


@pytest.mark.parametrize("name", ["detectron_coder", "dat_coder_t1", "dat_coder_t3"])
def test_coder(kind, golden, name):
    module, data, args = load(golden, name)
    boxes, deltas, unit, gt = (
        kind.give(data[f"in_{key}"]) for key in ("boxes", "deltas", "deltas_unit", "gt")
    )
    weights = args["weights"]
    assert_close(kind.take(module.bbox_transform(boxes, deltas, weights)), data["out_decoded"])
    assert_close(kind.take(module.bbox_transform(boxes, unit, [1] * 4)), data["out_decoded_unit"])
    assert_close(kind.take(module.bbox_transform_inv(boxes, gt, weights)), data["out_encoded"])
    assert module.bbox_transform(boxes[:0], deltas[:0], weights).shape == (0, deltas.shape[1])

    decoded = kind.give(data["out_decoded"])
    clipped = module.clip_tiled_boxes(decoded, (*args["im_shape"], 3))
    assert_identical(kind.take(clipped), data["out_clipped"])
    assert clipped is decoded


@pytest.mark.parametrize("size", [(40, 90), (90, 40), (60, 60)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.int32])
def test_clip(kind, size, dtype):
    boxes = torch.arange(-30, 130, 5).view(8, 4).t().to(dtype)
    expected = boxes.clamp(min=0).minimum(torch.tensor(size[::-1] * 4) - 1)
    clipped = kind.take(detectron.clip_tiled_boxes(kind.give(boxes), np.array(size)))
    assert_identical(clipped, expected.to(dtype))


def test_half_precision_areas_do_not_overflow(kind):
    rois = kind.give(torch.tensor([[0, 0, 0, 299, 299], [0, 0, 0, 9, 9]], dtype=torch.float16))
    assert detectron.map_rois_to_fpn_levels(rois[:, 1:], 2, 5).tolist() == [4, 2]
    per_level, restore = detectron.distribute(rois, 2.0, np.int64(5))
    assert ([len(level) for level in per_level], restore.tolist()) == ([1, 0, 1, 0], [1, 0])


def test_arrays_that_torch_cannot_share():
    dets = np.array([[0, 0, 9, 9, 1], [1, 0, 10, 9, 3], [50, 50, 400, 400, 2]], dtype=np.float32)
    packed = np.zeros(3, [("flag", "u1"), ("row", "f4", 5)])
    packed["row"] = dets
    backwards, read_only = dets[::-1].copy()[::-1], np.broadcast_to(dets, dets.shape)
    for array in (packed["row"], backwards, read_only, dets.astype(">f4"), dets.astype("g")):
        assert detectron.nms(array, np.array(0.5)).tolist() == [1, 2]
        assert detectron.map_rois_to_fpn_levels(array[:, :4], 2, 5).tolist() == [2, 2, 4]
        assert detectron.collect([array], [array[:, 4]], 1).tolist() == dets[1:2].tolist()


def test_float64_anchors_take_the_precision_of_the_deltas(kind):
    anchors = detectron.generate_anchors()
    boxes = detectron.bbox_transform(anchors, kind.give(torch.zeros(15, 4)))
    assert_identical(kind.take(boxes), torch.from_numpy(anchors).float())


@pytest.mark.parametrize("name", ["detectron_nms", "dat_nms_t1", "dat_nms_t3"])
def test_nms(kind, golden, name):
    module, data, args = load(golden, name)
    for prefix in ("", "edge_"):
        dets = kind.give(data[f"in_{prefix}dets"])
        for number, thresh in enumerate(args[f"{prefix}thresh"]):
            assert_identical(
                kind.take(module.nms(dets, thresh)), data[f"out_{prefix}keep_{number}"]
            )
    assert_identical(kind.take(module.nms(dets[:0], 0.5)), torch.zeros(0, dtype=torch.int64))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nms_drops_an_iou_that_reaches_the_threshold(device, dtype):
    rows = [[0, 0, 9, 0, 0.8], [0, 0, 2, 0, 0.9], [50, 50, 60, 60, 0.7], [0, 0, 9, 0, 0.6]]
    dets = torch.tensor(rows, dtype=dtype, device=device)
    kept = {thresh: detectron.nms(dets, thresh).tolist() for thresh in (0, 0.3, 0.31, 1)}
    assert kept == {0: [1], 0.3: [1, 2], 0.31: [0, 1, 2], 1: [0, 1, 2]}


@pytest.mark.parametrize("name", ["detectron_roi_levels", "dat_roi_levels_t1", "dat_roi_levels_t3"])
def test_map_rois_to_fpn_levels(kind, golden, name):
    module, data, args = load(golden, name)
    levels = module.map_rois_to_fpn_levels(
        kind.give(data["in_boxes"]), args["k_min"], args["k_max"]
    )
    assert_identical(kind.take(levels), data["out_levels"])


@pytest.mark.parametrize(
    "name", ["detectron_box_results", "dat_box_results_t1", "dat_box_results_t3"]
)
def test_box_results(kind, golden, name):
    module, data, _ = load(golden, name)
    inputs = kind.give(data["in_scores"]), kind.give(data["in_boxes"])
    scores, boxes, per_class = module.box_results_with_nms_and_limit(*inputs)
    assert_identical(kind.take(scores), data["out_scores"])
    assert_identical(kind.take(boxes), data["out_boxes"])
    assert [len(rows) for rows in per_class] == data["out_class_counts"].tolist()
    expected = torch.cat([data["out_boxes"], data["out_scores"][:, None]], 1)
    assert_identical(torch.cat([kind.take(rows) for rows in per_class[1:]]), expected)

    scores, boxes, per_class = module.box_results_with_nms_and_limit(*[x[:0] for x in inputs])
    assert boxes.shape == (0, data["out_boxes"].shape[1])
    assert [len(rows) for rows in per_class] == [0] * 4


@pytest.mark.parametrize("number", range(5))
def test_soft_nms(kind, golden, number):
    _, data, args = load(golden, "detectron_soft_nms")
    dets, kept = map(kind.take, detectron.soft_nms(kind.give(data["in_dets"]), **args[number]))
    assert_close((kept, dets[:, 4]), (data[f"out_keep_{number}"], data[f"out_scores_{number}"]))
    assert torch.equal(dets[:, :4], data["in_dets"][kept, :4])
    assert detectron.soft_nms(kind.give(data["in_dets"][:0]), **args[number])[0].shape == (0, 5)


@pytest.mark.parametrize("method", ["linear", "hard"])
def test_soft_nms_without_a_floor_keeps_every_row(method):
    dets, kept = detectron.soft_nms([[0, 0, 9, 9, 0.5], [0, 0, 9, 9, 0.75]], 0.5, 0.3, 0, method)
    assert (kept.tolist(), dets[:, 4].tolist()) == ([1, 0], [0.75, 0])


@pytest.mark.parametrize("method", ["linear", "gaussian", "hard"])
def test_soft_nms_drops_a_low_score_only_where_a_pick_touches_it(kind, method):
    rows = [
        [50, 0, 59, 9, 0.0002],  # touched only by the next row, which is gone by then
        [41, 0, 50, 9, 0.0005],
        [32, 0, 41, 9, 0.0009],
        [9, 9, 20, 20, 0.0008],  # one pixel of it lies in the best row
        [0, 0, 9, 9, 0.9],
    ]
    given = torch.tensor(rows)
    dets, kept = map(kind.take, detectron.soft_nms(kind.give(given), method=method))
    assert kept.tolist() == [4, 2, 0] and torch.equal(dets, given[kept])
    assert kind.take(detectron.soft_nms(kind.give(given[:4]), method=method)[1]).tolist() == [
        2,
        3,
        0,
    ]


@pytest.mark.parametrize("number", range(7))
def test_box_voting(kind, golden, number):
    _, data, args = load(golden, "detectron_box_voting")
    top, voters = kind.give(data["in_top_dets"]), kind.give(data["in_all_dets"])
    dets = kind.take(detectron.box_voting(top, voters, **args[number]))
    assert_close(dets.split(4, 1), data[f"out_dets_{number}"].split(4, 1))
    unmoved = detectron.box_voting(top, voters[:0], **args[number])
    assert_identical(kind.take(unmoved), data["in_top_dets"])
    assert detectron.box_voting(top[:0], voters, **args[number]).shape == (0, 5)


@pytest.mark.parametrize(
    ("soft", "vote"), [("linear", None), ("hard", None), ("gaussian", "ID"), (None, "IOU_AVG")]
)
def test_box_results_with_soft_nms_and_voting(kind, golden, soft, vote):
    _, data, _ = load(golden, "detectron_box_results")
    scores, boxes, expected = data["in_scores"], data["in_boxes"], []
    for label in range(1, 4):
        dets = torch.cat([boxes[:, 4 * label : 4 * label + 4], scores[:, label, None]], 1)
        dets = dets[dets[:, 4] > 0.05]
        top = dets[detectron.nms(dets, 0.3)]
        top = detectron.soft_nms(dets, 0.4, 0.3, 1e-4, soft)[0] if soft else top
        expected.append(detectron.box_voting(top, dets, 0.6, vote) if vote else top)
    last = torch.cat(expected)[:, 4].topk(60).values[-1]
    _, _, per_class = detectron.box_results_with_nms_and_limit(
        kind.give(scores),
        kind.give(boxes),
        detections_per_im=60,
        soft_nms_method=soft,
        soft_nms_sigma=0.4,
        vote_thresh=vote and 0.6,
        vote_scoring_method=vote or "ID",
    )
    assert_close([*map(kind.take, per_class[1:])], [x[x[:, 4] >= last] for x in expected])


@pytest.mark.parametrize(("limit", "count"), [(1, 1), (2, 3), (3, 3), (4, 4), (0, 4)])
def test_box_results_keeps_ties_at_the_limit(device, limit, count):
    scores = torch.tensor([[0, 0.5], [0, 0.9], [0, 0.5], [0, 0.2]], device=device)
    boxes = (torch.arange(4.0)[:, None] * 50 + torch.tensor([0, 0, 9, 9] * 2)).to(device)
    found, _, _ = detectron.box_results_with_nms_and_limit(scores, boxes, detections_per_im=limit)
    assert len(found) == count


@pytest.mark.parametrize(
    "name",
    [f"detectron_proposals_{name}" for name in ("c4", "minsize", "no_nms")]
    + [f"dat_proposals_{name}" for name in ("t1", "t3", "minsize", "combinations")],
)
def test_generate_proposals(kind, golden, name):
    module, data, args = load(golden, name)
    propose = layer(module, kind.give(data["in_anchors"]), args["spatial_scale"], args)
    rois, probs = propose(
        *[kind.give(data[f"in_{key}"]) for key in ("scores", "deltas", "im_info")]
    )
    assert_identical(kind.take(probs), data["out_probs"])
    assert_close(kind.take(rois), data["out_rois"])


@pytest.mark.parametrize(
    ("module", "min_size", "widths"),
    [(detectron, 5, [9, 10, 11]), (detect_and_track, 5, [10, 11]), (detectron, 50, [])],
)
def test_size_test_at_its_limit(device, module, min_size, widths):
    # Detect-and-Track's decoding adds one to a side.
    grown = module is detect_and_track
    anchors = [[0, 0, width - 1 - grown, 50] for width in (8, 9, 10, 11)]
    propose = module.GenerateProposals(anchors, 1, nms_thresh=0, pre_nms_top_n=0, min_size=min_size)
    scores, deltas = torch.ones(1, 4, 1, 1, device=device), torch.zeros(1, 16, 1, 1, device=device)
    rois, probs = propose(scores, deltas, [[100, 100, 2]])
    assert (rois[:, 3] + 1).tolist() == widths
    assert probs.shape == (len(widths), 1)


@pytest.mark.parametrize("name", ["detectron_fpn", "dat_fpn_t3"])
def test_fpn(kind, golden, name):
    module, data, args = load(golden, name)
    results = []
    for level in range(2, 7):
        size = args["anchor_start_size"] * 2 ** (level - 2)
        anchors = module.generate_anchors(2**level, [size], args["aspect_ratios"], args["time_dim"])
        names = f"in_scores_l{level}", f"in_deltas_l{level}", "in_im_info"
        rois, probs = layer(module, anchors, 2**-level, args)(*[kind.give(data[n]) for n in names])
        assert_identical(kind.take(probs), data[f"out_rpn_probs_l{level}"])
        assert_close(kind.take(rois), data[f"out_rpn_rois_l{level}"])
        results.append((rois, probs))
    rois = module.collect(*zip(*results), args["post_nms_topN"])
    assert_close(kind.take(rois), data["out_rois"])
    per_level, restore = module.distribute(rois, 2, 5, args["canonical_scale"])
    assert_identical(kind.take(restore), data["out_idx_restore"])
    for level, level_rois in zip(range(2, 6), per_level, strict=True):
        assert_close(kind.take(level_rois), data[f"out_rois_l{level}"])


def test_collect_and_distribute_nothing(kind):
    rois, probs = kind.give(torch.zeros(0, 13)), kind.give(torch.zeros(0, 1))
    collected = detect_and_track.collect([rois, rois], [probs, probs], 10)
    per_level, restore = detect_and_track.distribute(collected, 2, 5)
    assert [level.shape for level in per_level] == [(0, 13)] * 4
    assert_identical(kind.take(restore), torch.zeros(0, dtype=torch.int32))


def test_collect_leaves_out_a_nan_score(device):
    rois = torch.arange(15.0, device=device).view(3, 5)
    probs = torch.tensor([[0.1], [torch.nan], [0.7]], device=device)
    assert_identical(detectron.collect([rois], [probs], 3), rois[[2, 0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: detectron.map_rois_to_fpn_levels([[9, 0, 0, 9]], 2, 5), "negative"),
        (lambda: detectron.distribute([[0, 0, 0, np.nan, 9]], 2, 5), "NaN"),
        (lambda: detectron.distribute(np.zeros((2, 4)), 2, 5), "rois must be rows"),
        (lambda: detectron.nms(np.zeros((2, 6)), 0.5), "dets must be rows"),
        (lambda: detectron.nms(np.zeros((2, 5)), -0.1), "threshold"),
        (lambda: detectron.collect([np.zeros((2, 5))], [np.zeros((3, 1))], 5), "same rows"),
        (lambda: detectron.collect([np.zeros((2, 5))], [np.zeros((2, 2))], 5), "probs"),
        (lambda: detectron.box_results_with_nms_and_limit(np.ones((2, 3)), np.ones((2, 8))), "C"),
        (lambda: detectron.GenerateProposals([[0, 0, 9, 9]], 0), "spatial_scale"),
        (lambda: detectron.GenerateProposals([[0, 0, 9, 9]], 1)([1], [1], [9, 9, 1]), "im_info"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
