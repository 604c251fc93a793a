"""Wrote the files of this folder, with fastanchors 0.1.0 (commit f9526d7) on the path.

They stand for what users have stored, so they are never recorded again. A release that stores
something new gets a folder of its own.
"""

import sys
from pathlib import Path

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, faster_rcnn, fcos, mask_rcnn
from torchvision.ops import MultiScaleRoIAlign

import fastanchors as fa
from fastanchors.compat import detect_and_track, detectron, retinaface, ssd, torchvision
from fastanchors.video_rpn import VideoRPN

HERE = Path(__file__).parent
MAPS = [(4, 6), (2, 3)]
PRIORS = 64, [4, 2], [16, 32], [12, 30], [30, 50], [[2], [2, 3]]


class EveryOp(nn.Module):
    def forward(self, scores, deltas, factors, boxes, truths):
        grid = fa.AnchorGrid.torchvision([16, 32], [0.5, 1], [8, 16])
        coding, ops = fa.BoxCoding.mmdetection(ctr_clamp=8), torch.ops.fastanchors
        anchors = fa.grid_anchors(grid, MAPS)
        ranks, steps = boxes[:, 0].sin(), boxes.cos()
        groups, tubes = (boxes[:, 1] > 20).long(), torch.cat([boxes, boxes + 2], 1)
        plain = anchors, "corners", [0.1, 0.2]
        head = scores, deltas, grid, coding, [(32, 48), (30, 40)]
        return (
            anchors,
            fa.ssd_priors(*PRIORS),
            ops.ssd_priors.default(*PRIORS),
            fa.decode_boxes(steps, anchors, coding, image_sizes=(32, 48)),
            fa.decode_boxes(tubes.cos(), tubes, fa.BoxCoding.detect_and_track()),
            fa.decode_points(steps, anchors, coding),
            fa.encode_boxes(boxes, anchors, coding),
            ops._decode_boxes(steps, *plain),
            ops._decode_points(steps, *plain),
            *ops._decode_boxes_backward(boxes, True, steps, *plain),
            *ops._decode_points_backward(boxes, True, steps, *plain),
            *fa.topk_per_level(factors, 5),
            fa.nms(boxes, ranks, 0.3),
            fa.nms(tubes, ranks, 0.3, plus_one=True),
            fa.batched_nms(boxes, ranks, groups, 0.3, top_k=40),
            *fa.nms_padded(boxes[None], ranks[None], 0.3, max_output=9),
            *fa.detections(
                *head,
                activation="sigmoid",
                factors=factors,
                factor_mode="sqrt",
                classes=[0, 2],
                score_threshold=0.2,
                top_k=30,
                top_k_per="level",
                clip=True,
                min_size=1,
                iou_threshold=0.5,
                max_output=20,
            ),
            *fa.detections(*head, activation="softmax", background=0, iou_threshold=0.4),
            *fa.proposals(factors, *head[1:], top_k=20, max_output=10),
            fa.assign_levels(boxes * 20),
            fa.assign_levels(tubes * 20),
            *fa.match_anchors(anchors, truths, 0.5, 0.3, force="low_quality"),
            *fa.match_anchors(tubes, tubes[:3], 0.5, force="best_anchor"),
        )


def random_boxes(count):
    corners = 30 * torch.rand(count, 2)
    return torch.cat([corners, corners + 4 + 20 * torch.rand(count, 2)], 1)


def program():
    heads = [[torch.randn(2, 2 * k, *size) for size in MAPS] for k in (3, 4, 1)]
    inputs = (*heads, random_boxes(60), random_boxes(4))
    exported = torch.export.export(EveryOp(), inputs)
    for node in exported.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds paths
    torch.export.save(exported, HERE / "every_op.pt2")
    torch.save((inputs, EveryOp()(*inputs)), HERE / "every_op.pt")
    names = [name for name in torch._C._dispatch_get_all_op_names() if "fastanchors::" in name]
    schemas = [torch._C._get_schema(*name.partition(".")[::2]) for name in sorted(names)]
    (HERE / "schemas.txt").write_text("".join(f"{schema}\n" for schema in schemas))


def backbone(channels):
    layers = nn.Sequential(nn.Conv2d(3, channels, 8, 8), nn.Tanh())
    layers.out_channels = channels
    return layers


def models():
    small = {"min_size": 64, "max_size": 96}
    generator = anchor_utils.AnchorGenerator([(16, 32)], [(0.5, 1)])
    built = {
        "mask_rcnn": detection.MaskRCNN(
            backbone(4),
            rpn_anchor_generator=generator,
            box_roi_pool=MultiScaleRoIAlign(["0"], 2, 2),
            box_head=faster_rcnn.TwoMLPHead(16, 8),
            box_predictor=faster_rcnn.FastRCNNPredictor(8, 3),
            box_detections_per_img=3,
            mask_roi_pool=MultiScaleRoIAlign(["0"], 2, 2),
            mask_head=nn.Identity(),
            mask_predictor=mask_rcnn.MaskRCNNPredictor(4, 4, 3),
            **small,
        ),
        "retinanet": detection.RetinaNet(
            backbone(4), 3, anchor_generator=generator, detections_per_img=8, **small
        ),
        "fcos": detection.FCOS(
            backbone(32),
            3,
            anchor_generator=anchor_utils.AnchorGenerator([(8,)], [(1,)]),
            head=fcos.FCOSHead(32, 1, 3, num_convs=0),
            detections_per_img=8,
            **small,
        ),
        "ssd": detection.ssd.SSD(
            backbone(4),
            anchor_utils.DefaultBoxGenerator([[2]], scales=[0.2, 0.4]),
            (64, 64),
            3,
            head=detection.ssd.SSDHead([4], [4], 3),
            detections_per_img=8,
        ),
    }
    images = [torch.rand(3, 32, 40), torch.rand(3, 36, 32)]
    for model in built.values():
        for name, parameter in model.named_parameters():
            nn.init.normal_(parameter, std=0.05 if "bbox" in name or "reg" in name else 0.1)
        torchvision.accelerate(model.eval())
    torch.save({name: (m, (images,), m(images)) for name, m in built.items()}, HERE / "models.pt")


def values():
    grids = [
        fa.AnchorGrid.ssd(*PRIORS),
        fa.AnchorGrid.detectron([8, 16], [16, 32], [0.5, 1], time_dim=2),
        fa.AnchorGrid.yolo([[10, 13], [30, 61]], [8, 16]),
    ]
    codings = [fa.BoxCoding.ssd(), fa.BoxCoding.detect_and_track(), fa.BoxCoding.yolov5()]
    rows = []
    for grid, coding in zip(grids, codings):
        count = sum(grid.level_sizes([4, 2]))
        head = torch.randn(1, count, 3), torch.randn(1, count, 4 * grid.frames)
        options = {"activation": "sigmoid", "iou_threshold": 0.5, "feature_sizes": [4, 2]}
        found = fa.detections(*head, grid, coding, **options)
        rows.append((grid, coding, head, options, found, found.per_image()[0]))
    torch.save((rows, fa.build_info()), HERE / "values.pt")


def drop_ins():
    priors, cell = fa.ssd_priors(*PRIORS), detectron.generate_anchors(8, [16, 32], [1])
    head = torch.randn(1, len(priors), 4), torch.randn(1, len(priors), 3).softmax(2), priors
    maps = torch.rand(1, 2, 4, 6), 0.2 * torch.randn(1, 8, 4, 6), [[32, 48, 1.0]]
    faces = {"min_sizes": [[16], [32]], "steps": [8, 16], "clip": False}
    calls = {
        "SSDAnchors": (
            ssd.SSDAnchors(*PRIORS[:3], PRIORS[5], True, [0.1], "VOC", *PRIORS[3:5]),
            (),
        ),
        "Detect": (ssd.Detect(3, 0, 5, 0.1, 0.45), head),
        "PriorBox": (retinaface.PriorBox(faces, (32, 48)), ()),
        "detectron": (detectron.GenerateProposals(cell, 1 / 8, min_size=2), maps),
        "detect_and_track": (detect_and_track.GenerateProposals(cell, 1 / 8), maps),
    }
    torch.save(
        {name: (f, args, f(*args)) for name, (f, args) in calls.items()}, HERE / "drop_ins.pt"
    )


def video_rpn():
    rpn = VideoRPN(2, 3, pre_nms_top_n=20, post_nms_top_n=10)
    for parameter in rpn.parameters():
        nn.init.normal_(parameter, std=0.1)
    inputs = [torch.randn(1, 2, 3, 64 >> level, 64 >> level) for level in range(2, 7)], (64, 64)
    torch.save((rpn.state_dict(), inputs, tuple(rpn(*inputs).proposals)), HERE / "video_rpn.pt")


if __name__ == "__main__":
    if fa.__version__ != "0.1.0":
        sys.exit(f"format 1 is that of 0.1.0, got {fa.__version__}")
    torch.manual_seed(0)
    with torch.no_grad():
        for record in (program, models, values, drop_ins, video_rpn):
            record()
