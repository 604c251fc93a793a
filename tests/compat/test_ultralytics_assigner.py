"""ultralytics' training targets under ``accelerate``, beside its own."""

import copy
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

import fastanchors as fa

from ..support import assignments, scenes
from ..support.yolo import CLASSES, batch, cv2, yolo
from .test_ultralytics import TRAIN, _process_settings, latest, pair, stock_code  # noqa: F401

# isort: split
from ultralytics.cfg import get_cfg
from ultralytics.utils import YAML, tal

pytestmark = pytest.mark.filterwarnings("error::fastanchors.AccelerationWarning")

DENSE = {tal.TaskAlignedAssigner.get_box_metrics.__code__}


def accelerated(assigner):
    model = yolo("yolo11n")
    model.model.criterion = SimpleNamespace(assigner=assigner)
    return fa.accelerate(model).model.criterion.assigner


def arguments(seed, *first_objects):
    scene = assignments.scene(scenes.seeded(seed), (3,), 40, (192, 256), classes=20)
    for image, box in enumerate(first_objects):
        scene.boxes[image, 0] = torch.tensor(box)
    scene.boxes[1, 25:], scene.boxes[2] = 0, 0
    # ultralytics may fill an object's picks from the first anchors, whose alignments of 0 tie.
    scene.boxes[scene.boxes[..., 1] < 14] = 0
    present = scene.boxes.sum(2, keepdim=True).gt_(0)
    head = scene.logits.sigmoid(), scene.predicted, scene.points[:, :2]
    strides = [scene.points[:, 2]] if hasattr(tal.TaskAlignedAssigner, "widen_thin_boxes") else []
    return *head, scene.labels[..., None].float(), scene.boxes, present, *strides


@pytest.mark.parametrize(
    "settings",
    [
        {"topk": 10, "alpha": 0.5},
        {"topk": 7, "topk2": 1, "alpha": 0.5},
        {"topk": 13, "topk2": 4, "alpha": 0.7, "beta": 3.3, "stride": [4, 8]},
    ],
    ids=str,
)
def test_the_same_assignments(settings):
    stock = tal.TaskAlignedAssigner(num_classes=20, **settings)
    ours = accelerated(copy.deepcopy(stock))
    for seed in range(3):
        with stock_code(skipped=DENSE):
            actual = ours(*arguments(seed))
        expected = stock(*arguments(seed))
        assert expected[3].sum() > 30
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-6)


@latest
@pytest.mark.parametrize("kind", [tal.TaskAlignedAssigner, tal.RotatedTaskAlignedAssigner])
def test_a_long_thin_object_is_barred_from_fine_levels(kind):
    stock = kind(topk=10, num_classes=20, alpha=0.5)
    ours = accelerated(copy.deepcopy(stock))
    scores, predicted, points, labels, boxes, present, strides = arguments(
        0, (0.5, 181, 243.5, 192), (2, 172, 252, 181)
    )
    # Every anchor along the second image's object predicts it well.
    predicted[1, (points[:, 1] - 176.5).abs() < 8] = boxes[1, 0] + 0.5
    if kind is tal.RotatedTaskAlignedAssigner:
        predicted, boxes = [
            torch.nn.functional.pad(tal.xyxy2xywh(x), (0, 1)) for x in (predicted, boxes)
        ]
    given = scores, predicted, points, labels, boxes, present, strides
    expected = stock(*given)
    own = strides[expected[3][1] & (expected[4][1] == 0)]
    assert len(own) and own.min() == 16
    for images in ([0, 1, 2], [2, 1], [1]):
        rows = [x if x is points or x is strides else x[images] for x in given]
        with stock_code(skipped=DENSE):
            actual = ours(*rows)
        torch.testing.assert_close(actual, stock(*rows), rtol=1e-3, atol=1e-6)


def test_a_class_that_the_head_lacks_is_an_error():
    given = arguments(0)
    given[3][0] = 20
    with pytest.raises(RuntimeError, match="label must be below"):
        accelerated(tal.TaskAlignedAssigner(num_classes=20))(*given)


def test_a_customised_assigner_keeps_its_own_code():
    class Plain(tal.TaskAlignedAssigner):
        def iou_calculation(self, gt_bboxes, pd_bboxes):
            return tal.bbox_iou(gt_bboxes, pd_bboxes, xywh=False).squeeze(-1)

    with pytest.warns(fa.AccelerationWarning, match="Plain.iou_calculation overrides"):
        ours = accelerated(Plain(num_classes=20))
    torch.testing.assert_close(ours(*arguments(0)), Plain(num_classes=20)(*arguments(0)))


def step(model):
    model.args = get_cfg()
    boxes = torch.tensor([[0.4, 0.5, 0.5, 0.6], [0.6, 0.5, 0.3, 0.4], [0.5, 0.7, 0.05, 0.06]])
    labels = {"batch_idx": torch.tensor([0.0, 0, 1]), "cls": torch.arange(3.0), "bboxes": boxes}
    losses = model.train()(labels | {"img": batch(96, 128)})[0]
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return losses, torch.cat([x.flatten() for x in torch.autograd.grad(losses.sum(), weights)])


@pytest.mark.parametrize("name", ["yolo11n", "yolo26n"])
def test_losses_and_gradients(name):
    ours, stock = pair(name)
    with stock_code(skipped=DENSE):
        losses, gradient = step(ours.model)
    expected = step(stock.model)
    torch.testing.assert_close(losses, expected[0], rtol=1e-5, atol=0)
    assert (gradient - expected[1]).norm() < 1e-4 * expected[1].norm()

    rows = [row for row in fa.acceleration_report(ours) if row.part == "matching"]
    assert [row.taken_over for row in rows] == [True] * (2 if name == "yolo26n" else 1)
    assert b"fastanchors" not in pickle.dumps(ours.model)
    with stock_code(DENSE, DENSE):
        step(fa.restore(ours).model)


def rectangles(folder):
    """Eight images of rectangles, with a colour for each class."""
    rng = scenes.seeded(0)
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    for index in range(8):
        image, lines = rng.integers(60, size=(96, 96, 3), dtype="uint8"), []
        for label in rng.integers(CLASSES, size=3):
            (x, y), (w, h) = rng.integers(30, 66, 2), rng.integers(6, 24, 2)
            image[y - h : y + h, x - w : x + w, label] = 255
            lines.append(f"{label} {x / 96} {y / 96} {w / 48} {h / 48}")
        cv2.imwrite(str(folder / "images" / f"{index}.png"), image)
        (folder / "labels" / f"{index}.txt").write_text("\n".join(lines))
    config = {"path": str(folder), "train": "images", "val": "images", "nc": CLASSES}
    YAML.save(folder / "data.yaml", config)
    return str(folder / "data.yaml")


_LOAD = """
import sys, torch
sys.modules["fastanchors"] = None
print(type(torch.load(sys.argv[1], weights_only=False)["model"]).__name__)
"""


@pytest.mark.slow
def test_train_follows_the_stock_loss_curve(tmp_path):
    def curve(model):
        losses = []
        model.add_callback(
            "on_train_batch_end",
            lambda run: losses.append(
                torch.stack([sum(run.loss_items.values()), run.loss.detach()])
            ),
        )
        model.train(**options)
        return torch.stack(losses)

    ours, stock = pair("yolo26n")
    stock.save(tmp_path / "start.pt")
    options = TRAIN | {"data": rectangles(tmp_path / "data"), "project": tmp_path, "imgsz": 96}
    options |= {"pretrained": str(tmp_path / "start.pt"), "epochs": 8, "batch": 8, "nbs": 8}
    options |= {
        "warmup_epochs": 0,
        "lr0": 1e-3,
        "val": False,
        "scale": 0,
        "translate": 0,
        "fliplr": 0,
    }
    with stock_code(skipped=DENSE):
        actual = curve(ours)
    expected = curve(stock)
    assert len(expected) == 8 and expected[-2:, 0].sum() < 0.9 * expected[:2, 0].sum()
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=0)
    command = [sys.executable, "-c", _LOAD, ours.trainer.last]
    assert subprocess.check_output(command, text=True).split()[-1] == "DetectionModel"
