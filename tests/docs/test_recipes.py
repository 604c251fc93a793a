"""Runs the code of docs/recipes.md against each project's own results."""

import pytest
import torch
import torchvision

import fastanchors
from fastanchors.compat import ssd

from ..support.pages import run_page
from ..support.parity import assert_close, assert_identical
from ..support.problems import as_levels


@pytest.fixture(scope="module")
def recipes():
    return run_page("docs/recipes.md")


def levels(data, prefix, device):
    return [data[name].to(device) for name in sorted(data) if name.startswith(prefix)]


def inputs(data, device, *names):
    return [data[f"in_{name}"].to(device) for name in names]


def assert_found(found, boxes, scores, labels=None):
    assert_close(found.boxes, boxes)
    assert_close(found.scores[:, None], scores[:, None])
    if labels is not None:
        assert_identical(found.labels, labels.long())


def test_detectron2_rpn(device, golden, recipes):
    data = golden("d2_rpn")
    args = data.params["args"]
    head = levels(data, "in_logits", device), levels(data, "in_deltas", device)
    found = recipes.d2_proposals(*head, args["image_sizes"], args["grid_sizes"])
    for image, rows in enumerate(found.per_image()):
        assert_found(rows, data[f"out_boxes_i{image}"], data[f"out_logits_i{image}"])


def test_detectron2_rpn_stops_a_diverged_run(golden, recipes):
    data = golden("d2_rpn")
    sizes = data.params["args"]["image_sizes"], data.params["args"]["grid_sizes"]
    logits, deltas = levels(data, "in_logits", "cpu"), levels(data, "in_deltas", "cpu")
    with pytest.raises(FloatingPointError):  # the recording has a bad row
        recipes.d2_proposals(logits, deltas, *sizes, training=True)
    mended = [[level.nan_to_num(0, 0, 0) for level in maps] for maps in (logits, deltas)]
    assert recipes.d2_proposals(*mended, *sizes, training=True).counts.all()


def test_detectron2_box_head(device, golden, recipes):
    data = golden("d2_coder")
    deltas, boxes, gt = inputs(data, device, "deltas", "boxes", "gt")
    assert_close(recipes.d2_boxes(deltas, boxes), data["out_decoded"])
    assert_close(fastanchors.encode_boxes(gt, boxes, recipes.d2_coding), data["out_encoded"])

    data = golden("d2_fast_rcnn_inference")
    scores, boxes = inputs(data, device, "scores", "boxes")
    for suffix, given in [("", boxes), ("_agnostic", boxes[:, :4])]:
        (rows,) = recipes.d2_detections(scores, given, (480, 640)).per_image()
        assert_found(rows, *[data[f"out_{key}{suffix}"] for key in ("boxes", "scores", "classes")])
        assert_identical(rows.indices, data[f"out_rows{suffix}"])

    best, label = rows.indices[0], rows.labels[0]
    scores[best, label - 1] = torch.nan  # another class's value
    assert best not in recipes.d2_detections(scores, given, (480, 640)).indices

    data = golden("d2_roi_levels")
    assert_identical(recipes.d2_levels(data["in_boxes"].to(device)), data["out_levels"])


@pytest.mark.parametrize("name", ["rpn", "retina"])
def test_mmdetection_priors(golden, recipes, name):
    data = golden(f"mmdet_priors_{name}")
    grid = getattr(recipes, f"mmdet_{name}_grid")
    priors = recipes.mmdet_priors(grid, data.params["args"]["featmap_sizes"])
    for actual, expected in zip(priors, levels(data, "out_priors", "cpu"), strict=True):
        assert_identical(actual, expected)


def test_mmdetection_coders(device, golden, recipes):
    data = golden("mmdet_delta_coder")
    args = data.params["args"]
    given = *inputs(data, device, "boxes", "deltas"), args["target_means"], args["target_stds"]
    assert_close(recipes.mmdet_decode(*given), data["out_decoded"])
    assert_close(recipes.mmdet_decode(*given, ctr_clamp=args["ctr_clamp"]), data["out_ctr_clamp"])
    assert_close(recipes.mmdet_decode(*given, args["max_shape"]), data["out_clipped"])

    data = golden("mmdet_point_yolo_coders")
    given = *inputs(data, device, "points", "distances"), data.params["args"]["max_shape"]
    assert_identical(recipes.mmdet_decode_distances(*given), data["out_decoded"])


def test_mmdetection_rpn(device, golden, recipes):
    data = golden("mmdet_rpn")
    head = [[level[None] for level in levels(data, key, device)] for key in ("in_cls", "in_reg")]
    (rows,) = recipes.mmdet_proposals(*head, data.params["args"]["img_shape"]).per_image()
    assert_found(rows, data["out_boxes"], data["out_scores"])


def test_mmcv_nms(device, golden, recipes):
    data = golden("mmcv_nms")
    given = *inputs(data, device, "boxes", "scores"), data.params["args"]["iou_threshold"]
    for offset in (0, 1):
        assert_identical(recipes.mmcv_nms(*given, offset), data[f"out_keep_offset{offset}"])
    limited = recipes.mmcv_nms(*given, **data.params["args"]["limited"])
    assert_identical(limited, data["out_keep_limited"])


def test_py_faster_rcnn(device, golden, recipes):
    data = golden("frcnn_proposal_layer")
    boxes, scores = recipes.frcnn_proposals(*inputs(data, device, "scores", "deltas", "im_info"))
    assert_identical(scores, data["out_scores"][:, 0])
    assert_close(boxes, data["out_rois"][:, 1:])


def test_nvidia_ssd(device, golden, recipes):
    default_boxes = recipes.nvidia_default_boxes(device)
    assert_identical(default_boxes, golden("nvidia_default_boxes")["out_xywh"])

    data = golden("nvidia_decode_batch")
    found = recipes.nvidia_detections(*inputs(data, device, "bboxes", "scores"), default_boxes)
    expected = [data[f"out_{key}"].flip(0) for key in ("boxes", "scores", "labels")]
    assert_found(found.per_image()[0], *expected)

    data = golden("nvidia_encode")
    matches = recipes.nvidia_matches(data["in_boxes"].to(device), default_boxes).cpu()
    assert_identical(data["in_labels"][matches] * (matches >= 0), data["out_labels"])
    matched = data["out_boxes"][matches >= 0]
    assert_close(ssd.point_form(matched), data["in_boxes"][matches[matches >= 0]])


def test_caffe_ssd(device, golden, recipes):
    data = golden("caffe_detection_output")
    loc, conf, blob = inputs(data, device, "loc", "conf", "priors")
    (rows,) = recipes.caffe_detections(loc, conf, 4, blob[0, 0].view(-1, 4)).per_image()
    expected = data["out_detections"][0, 0]
    assert_found(rows, expected[:, 3:], expected[:, 2], expected[:, 1])

    # The recorded priors are those of SSD300's second level.
    before, _, *after = recipes.caffe_grid.level_sizes()
    assert before + blob.shape[2] // 4 + sum(after) == 8732
    head = [torch.constant_pad_nd(x, (4 * before, 4 * sum(after))) for x in (loc, conf)]
    (rows,) = recipes.caffe_detections(*head, 4).per_image()
    assert_found(rows, expected[:, 3:], expected[:, 2], expected[:, 1])


def test_retinaface(device, golden, recipes):
    data = golden("retinaface_detect")
    args = data.params["args"]
    head = inputs(data, device, "loc", "conf", "landms")
    faces, points = recipes.retinaface(*head, args["image_size"], args["cfg"]["min_sizes"], "none")
    assert_found(faces, data["out_dets"][:, :4], data["out_dets"][:, 4])
    assert_close(points, data["out_dets"][:, 5:])


@pytest.mark.parametrize("name", ["retinaface_crowd", "retinaface_ordinary"])
def test_trained_retinaface(device, heads, recipes, name):
    data = heads(name)
    head = [data[key].to(device) for key in ("loc", "conf", "landmarks")]
    faces, points = recipes.retinaface(*head, data.params["input_hw"], data.params["min_sizes"])
    assert_identical(faces.indices, data["demo_index"])
    assert_found(faces, data["demo_boxes"], data["demo_scores"])
    assert_close(points, data["demo_landmarks"])


def test_faceboxes(device, golden, recipes):
    # Only its priors were recorded, so the remaining steps are taken with torchvision.
    priors = golden("faceboxes_priors")["out_priors_1"]
    generator = torch.Generator().manual_seed(0)
    loc = torch.randn(len(priors), 4, generator=generator)
    conf = torch.randn(len(priors), 2, generator=generator).mul(3).softmax(1)
    centers = priors[:, :2] + 0.1 * loc[:, :2] * priors[:, 2:]
    sizes = priors[:, 2:] * (0.2 * loc[:, 2:]).exp()
    boxes = torch.cat([centers - sizes / 2, centers + sizes / 2], 1) * torch.tensor([427, 301] * 2)
    kept = torchvision.ops.nms(boxes + torch.tensor([0, 0, 1, 1]), conf[:, 1], 0.3)
    kept = kept[conf[kept, 1] > 0.05][:750]
    (rows,) = recipes.faceboxes(loc[None].to(device), conf[None].to(device), (301, 427)).per_image()
    assert_identical(rows.indices, kept)
    assert_found(rows, boxes[kept], conf[kept, 1])


def test_ultralight(device, golden, recipes):
    data = golden("ultralight")
    assert_identical(fastanchors.grid_anchors(recipes.ultralight_grid), data["out_priors"])
    locations, scores = inputs(data, device, "locations", "scores")
    (rows,) = recipes.ultralight(locations, torch.stack([1 - scores, scores], 1)[None]).per_image()
    assert_found(rows, data["out_nms"][:, :4], data["out_nms"][:, 4])


def face_rows(faces):
    """As BlazeFace has them: y before x in a box, then the keypoints and the score."""
    rows = torch.cat([faces.boxes[..., [1, 0, 3, 2]], faces.extras, faces.scores[..., None]], 2)
    return rows[faces.indices >= 0]


def test_blazeface(device, golden, recipes):
    data = golden("blazeface_detect")
    faces = recipes.blazeface(*inputs(data, device, "raw_boxes", "raw_scores"))
    assert_close(face_rows(faces), data["out_faces"])


@pytest.mark.parametrize("run", ["demo", "low"])
def test_blazeface_on_photos(device, heads, recipes, run):
    data = heads("blazeface_128_b4")
    head = data["loc"].to(device), data["conf"].to(device)
    faces = recipes.blazeface(*head, data.params["runs"][run]["score_threshold"])
    columns = data[f"{run}_boxes"], data[f"{run}_landmarks"], data[f"{run}_scores"][:, None]
    assert_close(face_rows(faces), torch.cat(columns, 1))
    assert faces.counts.tolist() == data[f"{run}_image"].bincount().tolist()


def test_tiles(device, recipes):
    """An object of class 1 spans both tiles, and one of class 0 lies within it."""
    boxes = torch.tensor([[[30.0, 5, 100, 25], [40, 5, 60, 25]], [[0, 5, 45, 25], [0, 0, 0, 0]]])
    scores, labels = torch.tensor([[0.75, 0.25], [0.5, 0]]), torch.tensor([[1, 0], [1, -1]])
    fields = [x.to(device) for x in (boxes, scores, labels, labels, torch.tensor([2, 1]))]
    origins = torch.tensor([[0, 0], [70, 0]], device=device)
    merged = [x.tolist() for x in recipes.merge_tiles(fastanchors.Detections(*fields), origins)]
    assert merged == [[[30, 5, 115, 25], [40, 5, 60, 25]], [0.75, 0.25], [1, 0]]


def assert_yolo(found, data, prefix):
    for image, rows in enumerate(found.per_image()):
        expected = data[f"{prefix}_i{image}"]
        assert_found(rows, expected[:, :4], expected[:, 4:-1].prod(1), expected[:, -1])


@pytest.mark.parametrize("multi_label", [False, True])
def test_yolov5(device, golden, recipes, multi_label):
    data = golden("yolov5")
    found = recipes.yolov5(levels(data, "in_raw", device), multi_label)
    assert_yolo(found, data, "out_dets_multi" if multi_label else "out_dets")


@pytest.mark.parametrize("multi_label", [False, True])
def test_yolov8(device, golden, recipes, multi_label):
    data = golden("yolov8")
    sizes = data.params["args"]["grid_sizes"]
    head = torch.cat(inputs(data, device, "box_logits", "cls_logits"), 1)
    maps = [x.unflatten(2, s) for x, s in zip(head.split([h * w for h, w in sizes], 2), sizes)]
    found = recipes.yolov8(maps, multi_label)
    assert_yolo(found, data, "out_dets_multi" if multi_label else "out_dets")


def test_yolox(device, golden, recipes):
    data = golden("yolox")
    found = recipes.yolox(data["in_outputs"].to(device), data.params["args"]["grid_sizes"])
    assert_yolo(found, data, "out_dets")


def test_efficientdet(device, golden, recipes):
    data = golden("effdet_detect")
    args = data.params["args"]
    scale, (width, height) = args["img_scale"], args["img_size"]
    head = levels(data, "in_cls", device), levels(data, "in_box", device)
    sizes = args["anchors"]["image_size"], (height / scale, width / scale)
    (rows,) = recipes.efficientdet(*head, *sizes).per_image()
    expected = data["out_detections"]
    assert_found(rows, expected[:, :4] / scale, expected[:, 4], expected[:, 5] - 1)


def test_trained_nanodet(device, heads, recipes):
    data = heads("nanodet_coco_416_b4")
    found = recipes.nanodet(data["cls"].to(device), data["reg"].to(device))
    for image, rows in enumerate(found.per_image()):
        keys = "index", "boxes", "scores", "labels"
        index, *expected = [data[f"eval_{key}"][data["eval_image"] == image] for key in keys]
        assert_identical(rows.indices, index)
        assert_found(rows, *expected)


def test_mmrotate(device, golden, recipes):
    """The head predicts mmcv's recorded boxes, so its NMS must keep what mmcv's kept."""
    data, maps = golden("mmcv_rotated_nms"), [(8, 8), (1, 1), (1, 1), (1, 1), (1, 1)]
    anchors = fastanchors.grid_anchors(recipes.mmrotate_grid, maps)
    boxes, logits = anchors.clone(), torch.full((len(anchors), 1), -20.0)
    boxes[:500], logits[:500, 0] = data["in_boxes"], data["in_scores"]
    boxes[:, :2] += 200  # clear of the clipping
    deltas = fastanchors.encode_boxes(boxes, anchors, recipes.mmrotate_coding)
    head = [as_levels(rows[None].to(device), maps, [9] * 5, "maps") for rows in (logits, deltas)]
    for number, threshold in enumerate(data.params["args"]["iou_threshold"]):
        (found,) = recipes.mmrotate_detect(*head, (4000, 4000), iou_thr=threshold).per_image()
        assert_identical(found.indices, data[f"out_keep_{number}"])
        assert (found.boxes[:, 2] >= found.boxes[:, 3]).all()


def test_mmrotate_targets(device, recipes):
    maps = [(16 >> level, 16 >> level) for level in range(5)]
    truth = torch.tensor([[40.0, 50, 60, 30, 0.3], [90, 70, 50, 12, -1.2]], device=device)
    matches, targets = recipes.mmrotate_targets(truth, maps)
    anchors = fastanchors.grid_anchors(recipes.mmrotate_grid, maps, device=device)[matches >= 0]
    assert matches.unique().tolist() == [fastanchors.IGNORED, fastanchors.BACKGROUND, 0, 1]
    decoded = fastanchors.decode_boxes(targets, anchors, recipes.mmrotate_coding)
    assert_close(decoded, truth[matches[matches >= 0]])
