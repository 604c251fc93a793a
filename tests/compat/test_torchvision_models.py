"""Accelerated torchvision models give the stock models' detections, losses and gradients."""

import contextlib
import copy
import operator
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.models import detection
from torchvision.models.detection import _utils, anchor_utils, roi_heads, rpn
from torchvision.ops import boxes as box_ops

from fastanchors._ops import detections_derivative
from fastanchors.compat.torchvision import accelerate

from ..support import detectors
from ..support.watching import forbidden, watched

pytestmark = pytest.mark.large

FAMILIES = ["faster_rcnn", "retinanet", "fcos", "ssd"]

STOCK_ANCHORS_AND_MATCHING = [
    (anchor_utils.AnchorGenerator, "forward"),
    (anchor_utils.DefaultBoxGenerator, "forward"),
    (_utils.Matcher, "__call__"),
    (detection.FCOS, "compute_loss"),
    (box_ops, "_box_inter_union"),
    (box_ops, "batched_nms"),
    (rpn.RegionProposalNetwork, "filter_proposals"),
]
STOCK_INFERENCE = [
    *STOCK_ANCHORS_AND_MATCHING,
    (_utils.BoxCoder, "decode_single"),
    (_utils.BoxLinearCoder, "decode"),
    (roi_heads.RoIHeads, "postprocess_detections"),
    (detection.RetinaNet, "postprocess_detections"),
    (detection.FCOS, "postprocess_detections"),
    (detection.ssd.SSD, "postprocess_detections"),
]


@pytest.fixture(autouse=True)
def repeatable_convolutions():
    """On a GPU, TF32 would magnify the last-bit differences between the two models' proposals."""
    with torch.backends.cudnn.flags(enabled=False):
        yield


def pair(name, device="cpu", dtype=torch.float32):
    stock = detectors.build(name).to(device, dtype)
    return stock, accelerate(copy.deepcopy(stock))


def assert_same_detections(actual, expected):
    """Rows may change places only where their scores agree within rounding."""
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected):
        assert list(ours) == list(theirs)
        torch.testing.assert_close(ours["scores"], theirs["scores"], rtol=1e-4, atol=1e-6)
        if len(theirs["scores"]):
            distance = (theirs["boxes"][:, None] - ours["boxes"]).abs().amax(2)
            order = (distance + (theirs["labels"][:, None] != ours["labels"])).argmin(1)
            assert len(order.unique()) == len(order)
            ours = {key: value[order] for key, value in ours.items()}
        for key in theirs:
            atol = 1e-6 if key == "scores" else 2e-3
            torch.testing.assert_close(ours[key], theirs[key], rtol=1e-4, atol=atol)


@torch.no_grad()
def compare_inference(stock, fast, images, watching=None):
    with watching or contextlib.nullcontext():
        expected = stock(images)
    with forbidden(STOCK_INFERENCE):
        assert_same_detections(fast(images), expected)
    return expected


def compare_full_scene(stock, fast, images):
    calls = []

    def batched_nms(boxes, scores, groups, threshold, original=box_ops.batched_nms):
        kept = original(boxes, scores, groups, threshold)
        calls.append((scores, kept))
        return kept

    watching = mock.patch.object(box_ops, "batched_nms", batched_nms)
    expected = compare_inference(stock, fast, images, watching)
    assert all(len(image["scores"]) == detectors.CAP for image in expected)
    assert all(len(image["labels"].unique()) > 1 for image in expected)
    # In the last stage, NMS removed boxes that would have been within the cap.
    last_stage = calls[-len(images) :]
    assert sum((s > s[kept[detectors.CAP - 1]]).sum() + 1 - detectors.CAP for s, kept in last_stage)


def step(model, images, targets):
    """The losses and gradients of one training step, with the samplers seeded."""
    torch.manual_seed(2)
    model.train().zero_grad()
    losses = model(images, targets)
    sum(losses.values()).backward()
    return losses, {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


def compare_training(stock, fast, images, targets):
    expected_losses, expected_gradients = step(stock, images, targets)
    with forbidden(STOCK_ANCHORS_AND_MATCHING):
        losses, gradients = step(fast, images, targets)
    assert list(losses) == list(expected_losses)
    torch.testing.assert_close(losses, expected_losses, rtol=1e-4, atol=1e-6)
    assert list(gradients) == list(expected_gradients)
    total = torch.stack([gradient.norm() for gradient in expected_gradients.values()]).norm()
    assert total > 0
    for name, expected in expected_gradients.items():
        assert (gradients[name] - expected).norm() <= 1e-3 * expected.norm() + 1e-6 * total, name
    return losses


@pytest.mark.parametrize("name", detectors.SMALL)
def test_detections(name, device):
    compare_full_scene(*pair(name, device), detectors.images(device))


@pytest.mark.parametrize("name", detectors.SMALL)
def test_gradients_in_eval_mode(name):
    """As for saliency maps and adversarial examples."""
    gradients = []
    for model in pair(name, dtype=torch.float64):
        images = [image.requires_grad_() for image in detectors.images(dtype=torch.float64)]
        fields = [value for image in model(images) for value in image.values()]
        sum(value.mean() for value in fields if value.requires_grad).backward()
        gradients.append([image.grad for image in images])
    for expected, actual in zip(*gradients):
        assert (actual - expected).norm() <= 1e-4 * expected.norm() > 0


@pytest.mark.parametrize("name", FAMILIES)
def test_gradients_cost_nothing_under_no_grad(name):
    model, derivative = pair(name)[1], [(detections_derivative, "_derivative")]
    with torch.no_grad(), forbidden(derivative):
        model(detectors.images())
    with watched(derivative) as ran:
        model(detectors.images())
    assert ran


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_non_finite_target_is_refused(name, value):
    targets = detectors.targets()
    targets[1]["boxes"][2, 2] = value
    with pytest.raises(ValueError, match=r"targets\[1\]\['boxes'\] must be finite"):
        pair(name)[1].train()(detectors.images(), targets)


@pytest.mark.parametrize("labels", [torch.zeros(1, 1), torch.ones(2)], ids=["1x1", "two"])
def test_an_empty_image_with_leftover_labels(labels):
    targets = detectors.targets()
    targets[0] = {"boxes": torch.zeros(0, 4), "labels": labels.long()}
    compare_training(*pair("faster_rcnn"), detectors.images(), targets)


@pytest.mark.parametrize("name", detectors.PUBLISHED)
@pytest.mark.slow
def test_detections_of_published_architectures(name):
    compare_full_scene(*pair(name), detectors.images())


@pytest.mark.parametrize("name", detectors.SMALL)
def test_losses_and_gradients(name, device):
    inputs = detectors.images(device), detectors.targets(device)
    losses = compare_training(*pair(name, device), *inputs)
    assert all(loss > 0 for loss in losses.values())


def test_ssdlite_losses_and_gradients():
    stock, fast = pair("ssdlite320_mobilenet_v3_large")
    compare_training(stock, fast, detectors.images(), detectors.targets())


@pytest.mark.parametrize("empty", [[0], [0, 1]], ids=["one", "all"])
@pytest.mark.parametrize("name", [*FAMILIES, "mask_rcnn"])
def test_training_on_images_without_objects(name, empty):
    targets = detectors.targets()
    for image in empty:
        targets[image] = {key: value[:0] for key, value in targets[image].items()}
    stock, fast = pair(name)
    if name == "ssd" and len(empty) == 2:  # with no positives, SSD mines no negatives either
        assert not any(step(fast, detectors.images(), targets)[0].values())
    else:
        compare_training(stock, fast, detectors.images(), targets)


@pytest.mark.parametrize("name", FAMILIES)
def test_float64(name):
    stock, fast = pair(name, dtype=torch.float64)
    images = detectors.images(dtype=torch.float64)
    compare_inference(stock, fast, images)
    compare_training(stock, fast, images, detectors.targets(dtype=torch.float64))


@pytest.mark.parametrize("name", FAMILIES)
def test_channels_last_and_changing_image_sizes(name):
    stock, fast = (model.to(memory_format=torch.channels_last) for model in pair(name))
    first, second = detectors.images()
    # One orientation per batch: wide padding gives equal scores, whose order is not torchvision's.
    for images in ([first], [second.mT, first.mT], [first, second, first]):
        compare_inference(stock, fast, images)


def change(models, path, value):
    owner, _, attribute = path.rpartition(".")
    for model in models:
        setattr(operator.attrgetter(owner)(model) if owner else model, attribute, value)


ONE_STAGE_SETTINGS = [
    ("score_thresh", 1.0),
    ("nms_thresh", 0.1),
    ("detections_per_img", 7),
    ("detections_per_img", 10**12),
    ("detections_per_img", None),
    ("topk_candidates", 5),
]
CODER_SETTINGS = [("box_coder.weights", [3, 4, 2, 6]), ("box_coder.bbox_xform_clip", 0.05)]
SETTINGS = [
    *[(name, *setting) for name in FAMILIES[1:] for setting in ONE_STAGE_SETTINGS],
    *[(name, *setting) for name in ("retinanet", "ssd") for setting in CODER_SETTINGS],
    ("retinanet", "score_thresh", 0.4),
    ("retinanet", "anchor_generator", anchor_utils.AnchorGenerator([(9, 30)] * 3, (0.3, 1, 3))),
    ("fcos", "score_thresh", 0.45),
    ("ssd", "score_thresh", 0.9),
    ("ssd", "anchor_generator.steps", None),
    ("ssd", "transform.size_divisible", 32),
    ("ssd_unclipped", "anchor_generator.clip", True),
    *[
        ("faster_rcnn", f"{stage}.{path}", value)
        for stage in ("rpn", "roi_heads")
        for path, value in [*CODER_SETTINGS, ("nms_thresh", 0.1), ("score_thresh", 1.0)]
    ],
    ("faster_rcnn", "rpn.min_size", 20),
    ("faster_rcnn", "rpn._pre_nms_top_n", {"testing": 5}),
    ("faster_rcnn", "rpn._post_nms_top_n", {"testing": 10**12}),
    ("faster_rcnn", "roi_heads.score_thresh", 0.6),
    ("faster_rcnn", "roi_heads.detections_per_img", 7),
    ("mask_rcnn", "rpn.score_thresh", 1.0),
    ("keypoint_rcnn", "roi_heads.score_thresh", 1.0),
]


@pytest.mark.parametrize(("name", "path", "value"), SETTINGS)
def test_later_settings_apply(name, path, value):
    models, images = pair(name), detectors.images()
    before = compare_inference(*models, images)
    change(models, path, value)
    after = compare_inference(*models, images)
    assert not all(torch.equal(old["boxes"], new["boxes"]) for old, new in zip(before, after))


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("retinanet", "proposal_matcher.low_threshold", 0.1),
        ("retinanet", "proposal_matcher.allow_low_quality_matches", False),
        ("retinanet", "proposal_matcher", _utils.SSDMatcher(0.6)),
        ("ssd", "proposal_matcher", _utils.Matcher(0.6, 0.3, True)),
        ("fcos", "center_sampling_radius", 0.8),
        ("faster_rcnn", "rpn.proposal_matcher.high_threshold", 0.5),
        ("faster_rcnn", "rpn.box_coder.weights", (2, 2, 3, 3)),
        ("faster_rcnn", "roi_heads.proposal_matcher", _utils.Matcher(0.3, 0.1)),
    ],
)
def test_later_training_settings_apply(name, path, value):
    models, inputs = pair(name), (detectors.images(), detectors.targets())
    before = step(models[0], *inputs)[0]
    change(models, path, value)
    assert compare_training(*models, *inputs) != before


@torch.no_grad()
def test_images_with_unequal_numbers_of_proposals():
    stock, fast = pair("faster_rcnn")
    images = detectors.images()
    change((stock, fast), "rpn.score_thresh", 0.4)
    counts = []
    fast.rpn.register_forward_hook(lambda _, __, output: counts.extend(map(len, output[0])))
    compare_inference(stock, fast, images)
    assert 0 < min(counts) < max(counts)


def test_proposals_at_the_score_threshold_stay():
    stock, fast = pair("faster_rcnn")
    for model in (stock, fast):
        model.rpn.score_thresh = 0.5
        for parameter in model.rpn.head.cls_logits.parameters():
            torch.nn.init.zeros_(parameter)
        assert all(len(image["boxes"]) for image in model(detectors.images()))


class Recorder(TorchDispatchMode):
    """Notes the names of the ops that run, and the storage that the engine is given."""

    def __init__(self):
        super().__init__()
        self.library_ops, self.engine_inputs = set(), set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "fastanchors":
            self.library_ops.add(func.name())
            if func is torch.ops.fastanchors.detections.default:
                self.engine_inputs.update(level.data_ptr() for level in args[0])
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("faster_rcnn", "rpn.head.cls_logits"),
        ("faster_rcnn", "roi_heads.box_predictor.cls_score"),
        ("retinanet", "head.classification_head.cls_logits"),
        ("fcos", "head.classification_head.cls_logits"),
        ("ssd", "head.classification_head.module_list.1"),
    ],
)
@torch.no_grad()
def test_the_engine_alone_reads_the_heads_own_memory(name, path):
    model, outputs = accelerate(detectors.build(name)), []
    model.get_submodule(path).register_forward_hook(lambda _, __, output: outputs.append(output))
    with Recorder() as recorder:
        model(detectors.images())
    pooling = {"fastanchors::roi_align"} if name == "faster_rcnn" else set()
    assert recorder.library_ops == {"fastanchors::detections", *pooling}
    assert outputs
    assert {output.data_ptr() for output in outputs} <= recorder.engine_inputs


@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_boxes_are_right_under_autocast(name, device):
    """With zero deltas a box is its anchor, whatever autocast does to the scores."""
    stock, fast = pair(name, device)
    for model in (stock, fast):
        model.transform.fixed_size = (1400, 40)
        for key, parameter in model.named_parameters():
            if any(layer in key for layer in ("bbox_pred", "bbox_reg", "regression_head.module")):
                parameter.fill_(1 if name == "fcos" and key.endswith("bias") else 0)
    images = [torch.rand(3, 40, 1400, generator=torch.Generator().manual_seed(3)).to(device)]
    batch = stock.transform(images)[0]
    generator = stock.rpn.anchor_generator if name == "faster_rcnn" else stock.anchor_generator
    anchors = generator(batch, list(stock.backbone(batch.tensors).values()))[0]
    if name == "fcos":
        anchors = stock.box_coder.decode(torch.ones_like(anchors), anchors)
    anchors = box_ops.clip_boxes_to_image(anchors, (40, 1400))

    def worst_error(model):
        with torch.autocast(device.type, torch.bfloat16):
            boxes = model(images)[0]["boxes"]
        assert len(boxes) == detectors.CAP
        return (boxes[:, None].float() - anchors).abs().amax(2).amin(1).max()

    assert worst_error(fast) < 1e-3
    assert worst_error(stock) > 0.5


@pytest.mark.parametrize("name", detectors.SMALL)
def test_training_under_autocast(name):
    stock, fast = pair(name)
    inputs = detectors.images(), detectors.targets()
    expected = step(stock, *inputs)[0]
    with torch.autocast("cpu", torch.bfloat16):
        losses = fast.train()(*inputs)
    sum(losses.values()).backward()
    assert all(p.grad.isfinite().all() for p in fast.parameters() if p.grad is not None)
    if "rcnn" not in name:  # an R-CNN's losses depend on which proposals are sampled
        torch.testing.assert_close(losses, expected, rtol=0.03, atol=0, check_dtype=False)


@pytest.mark.parametrize("name", [*FAMILIES, "mask_rcnn"])
@torch.no_grad()
def test_half_precision_models(name):
    model = accelerate(detectors.build(name))
    expected = model(detectors.images())
    found = model.half()(detectors.images(dtype=torch.float16))
    for ours, theirs in zip(found, expected):
        assert len(ours["boxes"]) == detectors.CAP
        assert box_ops.box_iou(theirs["boxes"], ours["boxes"].float()).amax(1).nanmedian() > 0.95
