"""The drop-ins in an ONNX model."""

import pytest
import torch
from torchvision.models.detection.image_list import ImageList

import fastanchors as fa
from fastanchors.compat import detectron, retinaface, ssd, torchvision, yolov5, yolov8

from ..support import runtimes, scenes
from ..support.pages import run_page
from ..support.parity import assert_close
from ..support.runtimes import check, free

pytestmark = [runtimes.QUIET, pytest.mark.slow]


def test_ssd_and_retinaface():
    config = {"min_sizes": [[16, 32], [64]], "steps": [16, 32], "clip": True}
    detect, variances = ssd.Detect(3, 0, 10, 0.6, 0.45), [0.1, 0.2]

    def program(images, deltas, scores):
        priors = retinaface.PriorBox(config, images.shape[-2:]).forward()
        boxes = retinaface.decode(deltas[0], priors, variances)
        return (
            ssd.SSDAnchors()(),
            detect(deltas, scores, priors),
            retinaface.decode_landm(deltas[0], priors, variances),
            ssd.encode(boxes, priors, variances),
            ssd.jaccard(boxes[:3], ssd.point_form(priors)),
            ssd.nms(boxes, scores[0, :, 0], 0.3, 20)[0],
        )

    def inputs(images, height, width, highest=1.0):
        rng, count = scenes.seeded(images), len(retinaface.PriorBox(config, (height, width))())
        scores = scenes.scores(rng, images, count, 3, order=scenes.tied) * highest
        return torch.zeros(images, 1, height, width), scenes.normal(rng, images, count, 4), scores

    calls = inputs(2, 70, 90), inputs(3, 128, 33), inputs(1, 64, 64, 0.0)
    check(program, *calls, dynamic=[free(0, 2, 3), free(0, 1), free(0, 1)])


def test_yolo():
    def program(rows):
        return (
            yolov5.non_max_suppression(rows, classes=[0, 2], nm=1),
            yolov8.non_max_suppression(rows[..., :6], 0.5, max_det=20, end2end=True),
        )

    def inputs(count, highest=1.0):
        rng = scenes.seeded(count)
        boxes = scenes.scores(rng, 2, count, 4) * 100
        return (torch.cat([boxes, scenes.scores(rng, 2, count, 5) * highest], 2),)

    check(program, inputs(30), inputs(2000), inputs(9, 0.1), dynamic=[free(1)])


def test_detectron_and_torchvision():
    layer = detectron.GenerateProposals(detectron.generate_anchors(16, [32], [1, 2]), 1 / 16)
    generator = torchvision.AnchorGenerator(((32,),), ((1.0, 2.0),))
    coder = torchvision.BoxCoder((10.0, 10.0, 5.0, 5.0))

    def program(images, scores, deltas, info):
        anchors = generator(ImageList(images, [images.shape[-2:]]), [scores])
        rows = deltas[0].movedim(0, -1).reshape(-1, 4)
        boxes = detectron.bbox_transform(anchors[0], rows)
        return (
            layer(scores, deltas, info),
            coder.decode(rows, anchors),
            detectron.nms(torch.cat([boxes, rows[:, :1]], 1), 0.3),
            detectron.map_rois_to_fpn_levels(boxes, 0, 5),
        )

    def inputs(images, rows, columns):
        rng, size = scenes.seeded(images), (16 * rows, 16 * columns)
        return (
            torch.zeros(images, 1, *size),
            scenes.scores(rng, images, 2, rows, columns),
            scenes.normal(rng, images, 8, rows, columns, scale=0.3),
            torch.tensor([[*size, 1.0]] * images),
        )

    check(program, inputs(2, 5, 7), inputs(3, 9, 4), dynamic=[free(0, 2, 3)] * 3 + [free(0)])


def test_the_page():
    runtimes.needed("onnxscript")
    torch.manual_seed(0)
    page = run_page("docs/onnx.md")
    model = page.program.model_proto
    assert [output.name for output in model.graph.output] == list(fa.Detections._fields)
    images = scenes.scores(scenes.seeded(0), 3, 3, 48, 32)
    assert_close(
        runtimes.load(model, "onnxruntime")(images), page.model(images), runtimes.TOLERANCE
    )
