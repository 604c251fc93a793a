"""AnchorGrid's named constructors against each project's own anchors."""

import pickle

import numpy as np
import pytest
import torch
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList

from fastanchors import AnchorGrid, grid_anchors

from ..support.parity import assert_identical


def joined(data, prefix):
    return torch.cat([data[name] for name in sorted(data) if name.startswith(prefix)])


def cell(grid):
    return torch.tensor(grid.cells[0], dtype=torch.float64)


def height_first(strides):
    return [stride[::-1] if isinstance(stride, list) else stride for stride in strides]


@pytest.mark.parametrize("seed", range(5))
def test_torchvision(device, seed):
    random = np.random.default_rng(seed)
    sizes = [[*random.integers(3, 600, 20).tolist(), *random.uniform(3, 600, 3)] for _ in range(3)]
    ratios = [[0.25, 0.5, 1, 2, 4, *random.uniform(0.2, 5, 8)] for _ in range(3)]
    maps = [(7, 9), (4, 5), (1, 2)]
    images = ImageList(torch.empty(1, 3, 54, 96), [(54, 96)])
    expected = AnchorGenerator(sizes, ratios)(images, [torch.empty(1, 1, *size) for size in maps])
    grid = AnchorGrid.torchvision(sizes, ratios, [(54 // h, 96 // w) for h, w in maps])
    assert_identical(grid_anchors(grid, maps, device=device), expected[0])


@pytest.mark.parametrize("name", ["d2_anchors_fpn", "d2_anchors_multi"])
def test_detectron2(device, golden, name):
    data = golden(name)
    args = dict(data.params["args"])
    maps = args.pop("grid_sizes")
    anchors = grid_anchors(AnchorGrid.detectron2(**args), maps, device=device)
    assert_identical(anchors, joined(data, "out_anchors"))


@pytest.mark.parametrize("name", ["detectron_cell_anchors", "dat_cell_anchors"])
def test_detectron(golden, name):
    data = golden(name)
    for number, case in enumerate(data.params["args"]["cases"]):
        args = dict(case)
        grid = AnchorGrid.detectron([args.pop("stride")], **args)
        assert_identical(cell(grid), data[f"out_anchors_{number}"])


def test_py_faster_rcnn(golden):
    data = golden("frcnn_cell_anchors")
    for number, case in enumerate(data.params["args"]["cases"]):
        assert_identical(cell(AnchorGrid.py_faster_rcnn(**case)), data[f"out_anchors_{number}"])
    assert_identical(cell(AnchorGrid.py_faster_rcnn()), data["out_anchors_0"])


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("rpn", AnchorGrid.mmdetection),
        ("offset", AnchorGrid.mmdetection),
        ("retina", lambda pad_shape, **args: AnchorGrid.mmdetection(**args)),
        ("legacy", lambda **args: AnchorGrid.mmdetection(**args, legacy=True)),
        ("ssd300", AnchorGrid.mmdetection_ssd),
        ("yolo", lambda base_sizes, strides: AnchorGrid.yolo(base_sizes, strides, "corners")),
        ("points", lambda with_stride, **args: AnchorGrid.squares(**args)),
        ("points", lambda with_stride, **args: AnchorGrid.points(**args)),
    ],
)
def test_mmdetection(device, golden, name, make):
    data = golden(f"mmdet_priors_{name}")
    args = dict(data.params["args"])
    maps = args.pop("featmap_sizes")
    grid = make(strides=height_first(args.pop("strides")), **args)
    expected = joined(data, "out_priors")[:, : 2 if grid.form == "points" else 4]
    assert_identical(grid_anchors(grid, maps, device=device), expected)


def test_mmdetection_explicit_arguments_equal_the_derived_ones():
    derived = AnchorGrid.mmdetection([8, 16], [0.5, 2], [4], center_offset=0.5)
    centers = [(4, 4), (8, 8)]
    assert derived == AnchorGrid.mmdetection(
        [8, 16], [0.5, 2], [2], base_sizes=[16, 32], centers=centers
    )
    strides, sizes = [8, 16, 32, 64, 100, 300], [30, 60, 111, 162, 213, 264, 315]
    derived = AnchorGrid.mmdetection_ssd(strides, [2], basesize_ratio_range=(0.2, 0.9))
    assert derived == AnchorGrid.mmdetection_ssd(strides, [2], sizes[:-1], sizes[1:])


@pytest.mark.parametrize("name", ["voc", "voc_noclip", "coco", "512"])
def test_ssd(device, golden, name):
    data = golden(f"ssd_priors_{name}")
    keys = "min_dim", "feature_maps", "steps", "min_sizes", "max_sizes", "aspect_ratios", "clip"
    grid = AnchorGrid.ssd(*[data.params["args"]["cfg"][key] for key in keys])
    assert_identical(grid_anchors(grid, device=device), data["out_priors"])


def test_ssd_non_square_without_max_sizes(device):
    grid = AnchorGrid.ssd((100, 200), [(1, 2)], [(100, 100)], [40], [], [[4]], clip=False)
    sizes = [[0.2, 0.4], [0.4, 0.2], [0.1, 0.8]]
    expected = torch.tensor([[x, 0.5, *size] for x in (0.25, 0.75) for size in sizes])
    assert_identical(grid_anchors(grid, device=device), expected)


def test_caffe(device, golden):
    data = golden("caffe_prior_box")
    for number, case in enumerate(data.params["args"]["cases"]):
        shapes = [case[key] for key in ("min_size", "max_size", "aspect_ratio", "clip")]
        grid = AnchorGrid.caffe(
            case["img"], [case["feat"]], case.get("step"), *shapes, flip=case["flip"]
        )
        expected = data[f"out_priors_{number}"][0, 0].view(-1, 4)
        actual = grid_anchors(grid, device=device).cpu()
        torch.testing.assert_close(actual, expected, rtol=0, atol=2e-7)


def test_caffe_drops_fractions_and_repeated_ratios():
    plain = AnchorGrid.caffe(300, [3], None, [35], [76], [2])
    assert AnchorGrid.caffe(300, [3], None, [35.84], [76.8], [1, 2, 0.5]) == plain
    grid = AnchorGrid.caffe(300, [3, 1], None, [30, 60], [[], [90]], [[2], []])
    assert grid.level_sizes() == [27, 2]


@pytest.mark.parametrize("name", ["retinaface", "faceboxes"])
def test_face_detectors(device, golden, name):
    data = golden(f"{name}_priors")
    cfg = data.params["args"]["cfg"]
    for number, size in enumerate(data.params["args"]["image_sizes"]):
        expected = data[f"out_priors_{number}"]
        for clip in (False, True):
            grid = getattr(AnchorGrid, name)(size, cfg["min_sizes"], cfg["steps"], clip)
            assert_identical(
                grid_anchors(grid, device=device), expected.clamp(0, 1 if clip else None)
            )


@pytest.mark.parametrize("name", ["ssd_face_320_b4", "ssd_face_640", "ssd_face_1280_crowd"])
def test_ultralight(device, heads, name):
    data = heads(name)
    grid = AnchorGrid.ultralight(data.params["input_hw"], data.params["feature_hw"])
    assert_identical(grid_anchors(grid, device=device), data["priors"])


def test_blazeface(device, golden):
    data = golden("blazeface_anchors")
    for number, options in enumerate(data.params["args"]["options"]):
        unused = "anchor_offset", "input_size", "num_layers"
        args = {key: value for key, value in options.items() if not key.startswith(unused)}
        grid = AnchorGrid.blazeface(options["input_size_height"], **args)
        assert_identical(grid_anchors(grid, device=device), data[f"out_anchors_{number}"].float())


def test_efficientdet(device, golden):
    data = golden("effdet_anchors")
    for number, case in enumerate(data.params["args"]["cases"]):
        anchors = grid_anchors(AnchorGrid.efficientdet(**case), device=device)
        assert_identical(anchors, data[f"out_boxes_{number}"][:, [1, 0, 3, 2]])


def test_yolov8_points(device, golden):
    data = golden("yolov8")
    args = data.params["args"]
    anchors = grid_anchors(AnchorGrid.squares(args["strides"]), args["grid_sizes"], device=device)
    expected = torch.cat([data["out_anchor_points"], torch.ones(420, 2)], 1) * data["out_strides"]
    assert_identical(anchors, expected)


def test_yolo_strided(device):
    grid = AnchorGrid.yolo([[10, 13]], [(8, 16)])
    expected = torch.tensor([[8.0, 4, 10, 13, 16, 8], [24, 4, 10, 13, 16, 8]])
    assert_identical(grid_anchors(grid, [(1, 2)], device=device), expected)


def test_arguments_as_configs_have_them():
    expected = AnchorGrid.torchvision([[32], [64]], [[0.5, 2], [0.5, 2]], [(4, 4), (8, 8)])
    assert AnchorGrid.torchvision((32, 64), (0.5, 2), (4, 8)) == expected
    arrays = np.array([32, 64]), torch.tensor([[0.5, 2]]), [np.int32(4), torch.tensor(8)]
    assert AnchorGrid.torchvision(*arrays) == expected
    assert pickle.loads(pickle.dumps(expected)) == expected
    assert AnchorGrid.detectron(16, [32, 64], 1) == AnchorGrid.detectron([16], [[32, 64]], [[1]])
    shared = AnchorGrid.detectron2([32, 64], [1], [4, 8], offset=0)
    assert shared == AnchorGrid.detectron2([[32, 64], [32, 64]], [1], [4, 8], offset=0)
    flat = AnchorGrid.yolo([[10, 13, 16, 30]], 8)
    assert AnchorGrid.yolo(torch.tensor([[[10, 13], [16, 30]]]), torch.tensor([8.0])) == flat


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: AnchorGrid.torchvision([32, 64, 128], [1], [4, 8]), "sizes .* 2 levels"),
        (lambda: AnchorGrid.torchvision([32], [0], [4]), "aspect_ratios .* positive"),
        (lambda: AnchorGrid.torchvision([32], [], [4]), "aspect_ratios"),
        (lambda: AnchorGrid.torchvision([float("nan")], [1], [4]), "sizes .* finite"),
        (lambda: AnchorGrid.points([]), "strides .* at least one"),
        (lambda: AnchorGrid.squares([-8]), "strides .* positive"),
        (lambda: AnchorGrid.detectron(16, [32], [1], 0), "time_dim"),
        (lambda: AnchorGrid.detectron(16, [32], [1], 2, "mixed"), "style"),
        (lambda: AnchorGrid.detectron(16, [32], [1], 2, "permutations"), "permutations"),
        (lambda: AnchorGrid.mmdetection([8], [1]), "either scales"),
        (lambda: AnchorGrid.mmdetection([8], [1], [8], octave_base_scale=4), "either scales"),
        (lambda: AnchorGrid.mmdetection(8, [1], [8], centers=[(1, 1)], center_offset=1), "center_"),
        (lambda: AnchorGrid.mmdetection_ssd([8, 16, 32], [2], input_size=320), "basesize_ratio"),
        (lambda: AnchorGrid.caffe(300, [3], None, [30, 60], [90], [2]), "max_sizes"),
        (lambda: AnchorGrid.ssd(300, [3, 1], [100], [30], [60], [[2]]), "steps|feature_maps"),
        (lambda: AnchorGrid.retinaface((0, 64), [[16]], [8]), "image_size"),
        (lambda: AnchorGrid.efficientdet(128, 5, 3), "min_level"),
        (lambda: AnchorGrid.efficientdet(128, aspect_ratios=[(1, 2, 3)]), "aspect_ratios"),
        (lambda: AnchorGrid.yolo([[10, 13, 16]], [8]), "anchor_sizes .* pairs"),
        (lambda: AnchorGrid.yolo([[10, 13]], [8], "centers"), "form"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
