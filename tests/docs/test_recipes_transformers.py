"""Runs the transformers recipes of docs/recipes.md against that library's own post-processing."""

import os

import matplotlib.cbook
import pytest
import torch
import torchvision
from PIL import Image

from ..support.pages import run_page
from ..support.parity import assert_close, assert_identical

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read on import

import transformers
from transformers.utils import ModelOutput

SIZES = [(480, 640), (711, 333), (96, 96)]


@pytest.fixture(scope="module")
def recipes():
    return run_page("docs/recipes.md")


def head_outputs(queries, classes, mean):
    """The images differ in how sure the head is, so that the last has no detections."""
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(len(SIZES), queries, classes, generator=generator)
    logits = logits * torch.tensor([4, 2.5, 0.1])[:, None, None] + mean
    boxes = torch.rand(len(SIZES), queries, 4, generator=generator)
    return ModelOutput(logits=logits, pred_boxes=boxes)


def moved(outputs, device):
    return ModelOutput(logits=outputs.logits.to(device), pred_boxes=outputs.pred_boxes.to(device))


def assert_same(found, expected, by_query):
    for rows, theirs in zip(found.per_image(), expected, strict=True):
        order = rows.indices.argsort() if by_query else slice(None)
        assert_identical(rows.labels[order], theirs["labels"])
        assert_close(rows.scores[order, None], theirs["scores"][:, None])
        assert_close(rows.boxes[order], theirs["boxes"])


@pytest.mark.parametrize("sizes", [SIZES, torch.tensor(SIZES)], ids=["list", "tensor"])
@pytest.mark.parametrize(
    ("name", "processor", "shape", "mean"),
    [
        ("detr", "DetrImageProcessor", (100, 92), 0),
        ("rt_detr", "RTDetrImageProcessor", (300, 80), -7),
        ("owlv2", "Owlv2ImageProcessor", (3600, 5), -9),
    ],
)
def test_against_the_processor(device, recipes, name, processor, shape, mean, sizes):
    outputs = head_outputs(*shape, mean)
    processor = getattr(transformers, processor)()
    expected = processor.post_process_object_detection(outputs, target_sizes=sizes)
    sizes = sizes.to(device) if torch.is_tensor(sizes) else sizes
    found = getattr(recipes, name)(moved(outputs, device), sizes)
    assert found.counts[0] > found.counts[1] > found.counts[2] == 0
    assert name != "rt_detr" or found.counts[0] == 300
    assert_same(found, expected, by_query=name != "rt_detr")


def test_owlv2_with_nms(recipes):
    outputs = head_outputs(3600, 5, -9)
    processor = transformers.Owlv2ImageProcessor()
    every = processor.post_process_object_detection(outputs, target_sizes=SIZES)[0]
    classes = [(every["labels"] == label).nonzero()[:, 0] for label in range(5)]
    kept = torch.cat(
        [
            rows[torchvision.ops.nms(every["boxes"][rows], every["scores"][rows], 0.3)]
            for rows in classes
        ]
    ).sort()[0]
    assert len(kept) < len(every["scores"]) / 2
    rows = recipes.owlv2(outputs, SIZES, iou_threshold=0.3).per_image()[0]
    assert_close(rows.boxes[rows.indices.argsort()], every["boxes"][kept])


def test_trained_detr_on_a_photo(recipes):
    name = "facebook/detr-resnet-50"
    try:
        processor = transformers.DetrImageProcessor.from_pretrained(name)
        model = transformers.DetrForObjectDetection.from_pretrained(name).eval()
    except OSError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} cannot be had: {error}")
    photo = Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    photos = [photo, photo.crop((0, 0, 512, 400))]
    sizes = [(photo.height, photo.width) for photo in photos]
    size = {"shortest_edge": 320, "longest_edge": 480}
    with torch.no_grad():
        outputs = model(**processor(photos, size=size, return_tensors="pt"))
    for threshold in (0.5, 0.001):
        expected = processor.post_process_object_detection(outputs, threshold, sizes)
        assert_same(recipes.detr(outputs, sizes, threshold), expected, by_query=True)
    portrait = recipes.detr(outputs, sizes).per_image()[0]
    assert {"person", "tie"} <= {model.config.id2label[label] for label in portrait.labels.tolist()}
