"""Wrote the files of this folder with fastanchors 0.2.0: ``python -m tests.data.format_2.record``.

They stand for what users have stored, so they are never recorded again.
"""

import re
import sys
from pathlib import Path

import torch

import fastanchors as fa
from fastanchors.compat import retinaface, ssd
from fastanchors.compat.torchvision import Padded

from ...support.exporting import RawCalls, public_calls

HERE = Path(__file__).parent


def program():
    module = RawCalls(public_calls(1), torch.device("cpu"))
    exported = torch.export.export(module, (module.inputs,))
    exported.example_inputs = None
    for node in exported.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds paths
    torch.export.save(exported, HERE / "every_op.pt2")
    torch.save(((module.inputs,), module(module.inputs)), HERE / "every_op.pt")
    recordable = re.compile(r"fastanchors::([^_]|.*_backward)")  # no program holds a twin
    names = filter(recordable.match, torch._C._dispatch_get_all_op_names())
    schemas = [torch._C._get_schema(*name.partition(".")[::2]) for name in sorted(names)]
    (HERE / "schemas.txt").write_text("".join(f"{schema}\n" for schema in schemas))


def classes():
    """A pickle of an accelerated model holds the module and the name of each of our classes."""
    package = Path(fa.__file__).parent
    lines = [
        f"{path.relative_to(package)} {name}\n"
        for framework in ("detectron2", "mmdetection", "torchvision")
        for path in sorted((package / "compat" / framework).glob("*.py"))
        for name in re.findall(r"^class (Accelerated\w+)", path.read_text(), re.MULTILINE)
    ]
    (HERE / "classes.txt").write_text("".join(lines))


def random_boxes(count):
    corners = 0.5 * torch.rand(count, 2)
    return torch.cat([corners, corners + 0.1 + 0.4 * torch.rand(count, 2)], 1)


def calls():
    """Each row is a function's name or a module, its arguments, and what it gave."""
    grid, sizes = fa.AnchorGrid.torchvision([16], [0.5, 1], [8]), [(3, 4)]
    scores, factors = torch.randn(1, 24, 3), torch.randn(1, 24)
    rules = {"activation": "sigmoid", "iou_threshold": 0.3, "feature_sizes": sizes}
    head = scores, torch.randn(1, 24, 4), grid, fa.BoxCoding.torchvision()
    soft = fa.SoftNMS("gaussian", 0.3, 0.1)
    boxes, maps = 64 * random_boxes(9), [torch.randn(1, 2, side, side) for side in (16, 8)]
    turned = torch.cat([boxes, torch.randn(9, 1)], 1)
    rule = fa.LevelRule.detectron2(16, 3)
    priors = fa.ssd_priors(64, [4], [16], [20], [40], [[2]])
    predicted = [torch.randn(1, len(priors), width) for width in (4, 2, 10)]
    objects = torch.cat([random_boxes(2), torch.zeros(2, 1)], 1)
    faces = torch.cat([objects[:, :4], torch.rand(2, 10), torch.ones(2, 1)], 1)
    loss = 2, 0.35, True, 0, True, 3, 0.35, False
    model, images, _ = torch.load(HERE.parent / "format_1/models.pt", weights_only=False)[
        "mask_rcnn"
    ]
    rows = {
        "NMS": ("detections", head, rules | {"ending": fa.NMS("ios", greedy=False)}),
        "SoftNMS": ("detections", head, rules | {"ending": soft}),
        "LateFactors": (
            "detections",
            head,
            rules | {"factors": factors, "ending": fa.LateFactors(0.1, soft)},
        ),
        "AngleCoding": (
            "decode_boxes",
            (turned.sin(), turned, fa.BoxCoding.detectron2_rotated()),
            {},
        ),
        "LevelRule": ("roi_align", (maps, boxes, 2, [4, 8]), {"levels": rule}),
        "MergedBoxes": ("merge_boxes", (boxes, torch.rand(9), 0.3), {}),
        "SSD's loss": (ssd.MultiBoxLoss(*loss), ((*predicted[:2], priors), [objects]), {}),
        "RetinaFace's loss": (retinaface.MultiBoxLoss(*loss), (predicted, priors, [faces]), {}),
        "Padded": (Padded(fa.accelerate(fa.restore(model))), images, {}),
    }
    found = {
        name: (f, args, options, getattr(fa, str(f), f)(*args, **options))
        for name, (f, args, options) in rows.items()
    }
    torch.save(found, HERE / "calls.pt")


if __name__ == "__main__":
    if fa.__version__ != "0.2.0":
        sys.exit(f"format 2 is that of 0.2.0, got {fa.__version__}")
    torch.manual_seed(0)
    with torch.no_grad():
        for record in (program, classes, calls):
            record()
