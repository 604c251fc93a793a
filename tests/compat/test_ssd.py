"""The ssd.pytorch and RetinaFace drop-ins against the originals' recorded results."""

import pickle

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from fastanchors.compat import retinaface, ssd

from ..support.parity import assert_close, assert_identical

VARIANCES = [0.1, 0.2]


@pytest.mark.parametrize("name", ["voc", "voc_noclip", "coco", "512"])
def test_prior_box(device, golden, name):
    data = golden(f"ssd_priors_{name}")
    cfg = dict(data.params["args"]["cfg"])
    with device:
        priors = ssd.PriorBox(cfg).forward()
    assert priors.device == device
    assert_identical(priors, data["out_priors"])
    cfg["img_size"] = cfg.pop("min_dim")
    del cfg["name"]
    assert_identical(ssd.PriorBox(cfg)(), data["out_priors"])
    keys = "img_size", "feature_maps", "steps", "aspect_ratios", "clip", "variance"
    module = ssd.SSDAnchors(*[cfg[key] for key in keys], "COCO", cfg["min_sizes"], cfg["max_sizes"])
    assert_identical(module(), data["out_priors"])


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:torch.set_default_tensor_type")
def test_prior_box_follows_the_default_tensor_type():
    cfg = vars(ssd.SSDAnchors())
    torch.set_default_tensor_type("torch.cuda.FloatTensor")
    try:
        assert ssd.PriorBox(cfg)().is_cuda
    finally:
        torch.set_default_tensor_type("torch.FloatTensor")


@pytest.mark.parametrize("version", ["VOC", "COCO"])
def test_ssd_anchors(device, golden, version):
    module = ssd.SSDAnchors(version=version).to(device).half()
    assert module().device == device
    assert not module.state_dict()
    assert_identical(module(), golden(f"ssd_priors_{version.lower()}")["out_priors"])
    published = golden("ssd_seed_anchors")[f"out_{version.lower()}"]
    assert_identical(ssd.SSDAnchors(version=version, transposed=True).to(device)(), published)


def test_coder(device, golden):
    data = golden("ssd_coder")
    loc, matched, priors = (data[f"in_{name}"].to(device) for name in ("loc", "matched", "priors"))
    assert_close(ssd.decode(loc, priors, VARIANCES), data["out_decoded"])
    assert_close(ssd.decode(loc[None], priors, np.array(VARIANCES))[0], data["out_decoded"])
    assert_close(ssd.encode(matched, priors, VARIANCES), data["out_encoded"])
    assert_close(ssd.encode(matched.requires_grad_(), priors, VARIANCES), data["out_encoded"])
    assert_identical(ssd.point_form(priors), data["out_point_form"])


def test_jaccard(device, golden):
    data = golden("ssd_coder")
    first, second = data["in_matched"][:37], data["out_point_form"]
    assert_identical(ssd.jaccard(first.to(device), second.to(device)), box_iou(first, second))
    assert ssd.jaccard(first[:0], second).shape == (0, len(second))
    large = torch.tensor([[0, 0, 300, 300]], dtype=torch.float16, device=device)
    assert ssd.jaccard(large, large).item() == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda boxes, priors: ssd.decode(boxes, priors, VARIANCES),
        lambda boxes, priors: ssd.encode(boxes, priors, VARIANCES),
        lambda boxes, priors: ssd.jaccard(boxes, ssd.point_form(priors)),
        lambda boxes, priors: retinaface.decode_landm(boxes, priors, VARIANCES),
    ],
    ids=["decode", "encode", "jaccard", "decode_landm"],
)
def test_gradients(device, function):
    boxes = [[0.11, 0.2, 0.63, 0.7], [0.3, 0.12, 0.9, 0.58]]
    priors = [[0.4, 0.5, 0.3, 0.5], [0.6, 0.4, 0.5, 0.3]]
    inputs = [torch.tensor(v, device=device).double().requires_grad_() for v in (boxes, priors)]
    assert function(*inputs).requires_grad
    assert torch.autograd.gradcheck(function, inputs)


def test_nms(device, golden):
    data = golden("ssd_nms")
    args = data.params["args"]
    edges = [(overlap, args["edge_top_k"]) for overlap in args["edge_overlap"]]
    for kind, cases in [("", args["overlap_top_k"]), ("edge_", edges)]:
        boxes, scores = data[f"in_{kind}boxes"].to(device), data[f"in_{kind}scores"].to(device)
        for number, case in enumerate(cases):
            keep, count = ssd.nms(boxes, scores, *case)
            assert_identical(keep, data[f"out_{kind}keep_{number}"])
            assert count == data[f"out_{kind}count_{number}"]
    for nothing in (boxes[:0], scores[:0]):
        keep, count = ssd.nms(nothing, scores[:0])
        assert (keep.shape, keep.dtype, count) == ((0,), torch.int64, 0)


@pytest.mark.parametrize("name", ["voc", "dense"])
def test_detect(device, golden, name):
    data = golden(f"ssd_detect_{name}")
    args = dict(data.params["args"])
    del args["variance"]
    loc, conf, priors = (data[f"in_{name}"].to(device) for name in ("loc", "conf", "priors"))
    found = ssd.Detect(**args)(loc, conf, priors)
    assert_identical(found[..., 0], data["out_detections"][..., 0])
    assert_close(found, data["out_detections"])
    assert_identical(ssd.Detect(**args).forward(loc, conf.flatten(0, 1), priors), found)


def test_detect_with_empty_images(device, golden):
    data = golden("ssd_detect_voc")
    loc, conf, priors = (data[f"in_{name}"].to(device) for name in ("loc", "conf", "priors"))
    conf[0] = 0
    expected = data["out_detections"]
    expected[0] = 0
    detect = ssd.Detect(21, 0, 200, 0.01, 0.45)
    assert_close(detect(loc, conf, priors), expected)
    assert_identical(detect(loc[:1], conf[:1], priors), expected[:1])
    assert detect(loc[:0], conf[:0], priors).shape == (0, 21, 200, 5)


@pytest.mark.parametrize("label_dtype", [torch.int64, torch.float32])
def test_match(device, golden, label_dtype):
    data = golden("ssd_match")
    truths, priors = data["in_truths"].to(device), data["in_priors"].to(device)
    labels = data["in_labels"].to(device, label_dtype)
    loc_t, conf_t = torch.full((3, len(priors), 4), 7.0), torch.full((3, len(priors)), 7)
    ssd.match(0.5, truths, priors, VARIANCES, labels, loc_t, conf_t, 1)
    ssd.match(0.5, truths[:0], priors, VARIANCES, labels[:0], loc_t, conf_t, 2)
    assert_identical(conf_t[1], data["out_conf_t"])
    assert_close(loc_t[1], data["out_loc_t"])
    assert loc_t[0].eq(7).all() and conf_t[0].eq(7).all()
    assert not loc_t[2].any() and not conf_t[2].any()


def test_whole_pixels_may_be_integers(device):
    boxes = torch.tensor([[0, 0, 8, 8], [1, 0, 9, 8], [20, 20, 25, 24]], device=device)
    priors, scores = boxes + 3.0, torch.tensor([0.2, 0.9, 0.5], device=device)

    def results(boxes):
        loc_t, conf_t = torch.empty(1, 3, 4), torch.empty(1, 3, dtype=torch.int64)
        ssd.match(0.5, boxes, priors, VARIANCES, [4, 5, 6], loc_t, conf_t, 0)
        pairwise = ssd.jaccard(boxes, boxes), ssd.encode(boxes, priors, VARIANCES)
        return loc_t, conf_t, *pairwise, ssd.point_form(boxes), ssd.nms(boxes, scores)

    torch.testing.assert_close(results(boxes), results(boxes.float()), rtol=0, atol=0)


def test_detect_compiles_exports_and_pickles():
    torch.manual_seed(0)
    inputs = torch.randn(2, 8732, 4), torch.randn(2, 8732, 3).softmax(2), ssd.SSDAnchors()()
    detect = ssd.Detect(3.0, 0, np.int64(20), np.float32(0.5), 0.45)
    expected = detect(*inputs)
    assert expected[:, 1:, :, 0].all()
    assert_identical(pickle.loads(pickle.dumps(detect))(*inputs), expected)
    detect.conf_thresh = 0.5
    assert_identical(torch.compile(detect, fullgraph=True, backend="eager")(*inputs), expected)
    assert_identical(torch.export.export(detect, inputs).module()(*inputs), expected)


def test_retinaface_prior_box(device, golden):
    data = golden("retinaface_priors")
    args = data.params["args"]
    for number, size in enumerate(args["image_sizes"]):
        prior_box = retinaface.PriorBox(args["cfg"], image_size=np.array(size))
        with device:
            prior_box().zero_()  # a caller's writes must not reach the next result
            assert_identical(prior_box.forward(), data[f"out_priors_{number}"])
    assert prior_box.feature_maps == [[38, 54], [19, 27], [10, 14]]


def test_retinaface_pipeline(device, golden):
    data = golden("retinaface_detect")
    args = data.params["args"]
    priors = retinaface.PriorBox(args["cfg"], args["image_size"]).forward().to(device)
    boxes = retinaface.decode(data["in_loc"][0].to(device), priors, VARIANCES).cpu()
    points = retinaface.decode_landm(data["in_landms"][0].to(device), priors, VARIANCES).cpu()
    assert_close(boxes, data["out_decoded"])
    assert_close(points, data["out_landms"])
    scale = torch.tensor(args["image_size"][::-1])
    scores = data["in_conf"][0, :, 1:]
    rows = torch.cat([boxes * scale.repeat(2), scores, points * scale.repeat(5)], 1)
    rows = rows[scores[:, 0] > args["confidence_threshold"]]
    kept = retinaface.py_cpu_nms(rows.to(device), args["nms_threshold"])
    assert_close(rows[kept], data["out_dets"])


def test_py_cpu_nms(device, golden):
    data = golden("frcnn_nms_python")
    for kind in ("", "edge_"):
        dets = data[f"in_{kind}dets"]
        for number, thresh in enumerate(data.params["args"][f"{kind}thresh"]):
            expected = data[f"out_{kind}keep_{number}"].tolist()
            assert retinaface.py_cpu_nms(dets.to(device), thresh) == expected
            assert retinaface.py_cpu_nms(dets.numpy(), thresh) == expected


@pytest.mark.filterwarnings("error")
def test_py_cpu_nms_takes_any_array():
    dets = np.array([[0, 0, 9, 9, 1], [1, 0, 10, 9, 3], [50, 50, 60, 60, 2]], dtype=np.float32)
    read_only = np.broadcast_to(dets, dets.shape)
    backwards = dets[::-1].copy()[::-1]
    for array in (read_only, backwards, dets.astype(">f4"), dets.astype(int), dets.tolist()):
        assert retinaface.py_cpu_nms(array, np.float32(0.5)) == [1, 2]
    assert retinaface.py_cpu_nms(dets[:0], 0.5) == retinaface.py_cpu_nms([], 0.5) == []


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ssd.PriorBox({"steps": [8]}), KeyError, "min_dim"),
        (lambda: ssd.SSDAnchors(variance=[0.1, 0]), ValueError, "variance"),
        (lambda: ssd.SSDAnchors(version="voc"), ValueError, "version"),
        (lambda: ssd.SSDAnchors((300, 400), transposed=True), ValueError, "square"),
        (lambda: ssd.Detect(21, 0, 200, 0.01, 0), ValueError, "nms_thresh"),
        (
            lambda: ssd.Detect(3, 0, 5, 0.1, 0.5)(*map(torch.ones, [(1, 2, 4), (1, 2, 2), (2, 4)])),
            ValueError,
            "conf_data",
        ),
        (lambda: ssd.jaccard(torch.ones(2, 4), torch.ones(2, 5)), ValueError, "box_b"),
        (lambda: ssd.point_form(np.ones((2, 4))), TypeError, "boxes"),
        (lambda: retinaface.PriorBox({}), TypeError, "image_size"),
        (lambda: retinaface.py_cpu_nms(np.zeros((3, 4)), 0.5), ValueError, "dets"),
        (lambda: retinaface.py_cpu_nms(None, 0.5), TypeError, "dets"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
