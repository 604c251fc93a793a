"""torchvision's own code, on what its models run between the head and the result."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import RetinaNet
from torchvision.models.detection._utils import BoxCoder, Matcher
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork, permute_and_flatten
from torchvision.models.detection.ssd import SSD
from torchvision.ops import box_iou

from ..agreement import model_rows, rows
from ..case import Call, Contender, Inputs
from ..scenes import RATIOS, SSD300, Pyramid

UNIT_WEIGHTS = (1.0, 1.0, 1.0, 1.0)
SSD_WEIGHTS = (10.0, 10.0, 5.0, 5.0)


def pyramid_anchors(pyramid: Pyramid, batch: int, device: str, kind: Any = AnchorGenerator) -> Call:
    """The call of an ``AnchorGenerator``, or of its drop-in ``kind``."""
    generator = kind(pyramid.sizes, [RATIOS] * len(pyramid.sizes))
    return _generating(generator, pyramid.image, pyramid.maps, batch, device)


def default_boxes(
    batch: int,
    device: str,
    clip: bool,
    kind: Any = DefaultBoxGenerator,
    config: dict[str, Any] = SSD300,
) -> Call:
    """The call of SSD300's ``DefaultBoxGenerator``, or of its drop-in ``kind``."""
    scales = [size / 300 for size in (*config["min_sizes"], config["max_sizes"][-1])]
    generator = kind(config["aspect_ratios"], scales=scales, steps=config["steps"], clip=clip)
    maps = [(side, side) for side in config["feature_maps"]]
    return _generating(generator, (300, 300), maps, batch, device)


def decode(inputs: Inputs) -> Contender:
    return Contender.over(BoxCoder(UNIT_WEIGHTS).decode_single, inputs)


def match(inputs: Inputs, high: float, low: float) -> Contender:
    matcher = Matcher(high, low, allow_low_quality_matches=True)
    return Contender.over(lambda anchors, boxes: matcher(box_iou(boxes, anchors)), inputs)


def rpn(inputs: Inputs, pyramid: Pyramid, top_k: int) -> Contender:
    """``RegionProposalNetwork.forward`` with a head that costs nothing."""
    limit = {"training": top_k, "testing": top_k}
    network = RegionProposalNetwork(
        AnchorGenerator(pyramid.sizes, [RATIOS] * len(pyramid.sizes)),
        None,
        *(0.7, 0.3, 256, 0.5),
        pre_nms_top_n=limit,
        post_nms_top_n=limit,
        nms_thresh=0.7,
    ).eval()
    first = inputs[0][0][0]
    images = _images(pyramid.image, len(first), first.device)
    # forward drops the scores, which the comparison needs.
    filtered: list[list[Tensor]] = []
    filter_proposals = network.filter_proposals

    def keep_scores(*arguments: Any) -> Any:
        filtered[:] = filter_proposals(*arguments)
        return filtered

    network.filter_proposals = keep_scores

    def call(scores: list[Tensor], deltas: list[Tensor]) -> Any:
        outputs = _widened(scores), _widened(deltas)
        network.head = lambda features: outputs
        return network(images, dict(enumerate(outputs[0])))

    return Contender.over(call, inputs, lambda _: [rows(*image) for image in zip(*filtered)])


def ssd(inputs: Inputs) -> Contender:
    """SSD300's default boxes and ``postprocess_detections``."""
    batch = len(inputs[0][0])
    anchors = default_boxes(batch, str(inputs[0][0].device), clip=False)
    model = _model(SSD_WEIGHTS, score_thresh=0.01, top_k=400, nms_thresh=0.45, cap=200)

    def call(*head: Tensor) -> Any:
        logits, deltas = _widened(list(head))
        outputs = {"cls_logits": logits, "bbox_regression": deltas}
        return SSD.postprocess_detections(model, outputs, anchors(), [(300, 300)] * batch)

    return Contender.over(call, inputs, model_rows)


def retinanet(inputs: Inputs, pyramid: Pyramid) -> Contender:
    """RetinaNet's anchors and ``postprocess_detections``, from rows or from maps."""
    batch = len(inputs[0][0][0])
    anchors = pyramid_anchors(pyramid, batch, str(inputs[0][0][0].device))
    model = _model(UNIT_WEIGHTS, score_thresh=0.05, top_k=1000, nms_thresh=0.5, cap=300)
    counts = pyramid.grid().level_sizes()
    slots = len(RATIOS) * len(pyramid.sizes[0])

    def as_rows(levels: list[Tensor]) -> list[Tensor]:
        if levels[0].dim() == 3:
            return _widened(levels)
        return [
            permute_and_flatten(level, batch, slots, level.shape[1] // slots, *level.shape[2:])
            for level in _widened(levels)
        ]

    def call(scores: list[Tensor], deltas: list[Tensor]) -> Any:
        outputs = {"cls_logits": as_rows(scores), "bbox_regression": as_rows(deltas)}
        split = [image.split(counts) for image in anchors()]
        return RetinaNet.postprocess_detections(model, outputs, split, [pyramid.image] * batch)

    return Contender.over(call, inputs, model_rows)


def box_head(inputs: Inputs, image: tuple[int, int]) -> Contender:
    """``RoIHeads.postprocess_detections``."""
    model = _model(SSD_WEIGHTS, score_thresh=0.05, top_k=0, nms_thresh=0.5, cap=100)

    def call(logits: Tensor, deltas: Tensor, proposals: Tensor) -> Any:
        outputs = logits.flatten(0, 1), deltas.flatten(0, 1)
        sizes = [image] * len(proposals)
        return RoIHeads.postprocess_detections(model, *outputs, list(proposals), sizes)

    return Contender.over(call, inputs, lambda found: [rows(*image) for image in zip(*found)])


def _widened(levels: list[Tensor]) -> list[Tensor]:
    """In half precision torchvision's boxes are wrong, so its users convert first."""
    return [level.float() if level.element_size() < 4 else level for level in levels]


def _model(
    weights: tuple[float, ...], score_thresh: float, top_k: int, nms_thresh: float, cap: int
) -> Any:
    return SimpleNamespace(
        box_coder=BoxCoder(weights),
        score_thresh=score_thresh,
        topk_candidates=top_k,
        nms_thresh=nms_thresh,
        detections_per_img=cap,
    )


def _images(size: tuple[int, int], batch: int, device: Any) -> ImageList:
    return ImageList(torch.empty(batch, 0, *size, device=device), [size] * batch)


def _generating(
    generator: Any, image: tuple[int, int], maps: list[tuple[int, int]], batch: int, device: str
) -> Call:
    images = _images(image, batch, device)
    features = [torch.empty(batch, 0, *size, device=device) for size in maps]
    return lambda: generator(images, features)
