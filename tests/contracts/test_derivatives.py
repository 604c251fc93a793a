"""Every floating result has its true derivative, however it is asked for, or the asking raises."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad

import fastanchors
from fastanchors import AnchorGrid, BoxCoding, reference
from fastanchors.compat import detectron, ssd
from fastanchors.compat.torchvision import BoxCoder

from ..support import problems, scenes
from ..support.layouts import map_tensors, to_device
from ..support.parity import assert_close, assert_identical
from ..support.raw import with_frames

CODING = BoxCoding.mmdetection(target_stds=(0.1, 0.1, 0.2, 0.2))
GRID = AnchorGrid.torchvision([16], [0.5, 1, 2], [8])
ANCHORS = reference.grid_anchors(GRID, [(2, 2)], dtype=torch.float64)
RULES = {"iou_threshold": 0.6, "max_output": 30, "clip": True, "feature_sizes": [2]}


def joined(found):
    return torch.cat([found.boxes.flatten(), found.scores.flatten()])


def turned(x):
    return (x.flatten()[:25].view(5, 5) + x.new_tensor([0, 0, 6, 4, 0])).split([2, 3])


def two_images(x, anchors):
    return (anchors + x).view(2, 6, 4), x[:, 0].view(2, 6).sigmoid()


# Each takes the library and a [12, 4] tensor.
CALLS = {
    "decode_boxes": lambda m, x, a: m.decode_boxes(x, a + x, CODING, image_sizes=(14, 14)),
    "decode_points": lambda m, x, a: m.decode_points(x, a + x, CODING),
    "encode_boxes": lambda m, x, a: m.encode_boxes(a - x, a + x, CODING),
    "topk_per_level": lambda m, x, a: m.topk_per_level([x.view(2, 2, 3, 4), x.view(2, -1)], 5)[0],
    "match_anchors": lambda m, x, a: m.match_anchors(a + x, a[3:7] - x[:4], 0.5)[1],
    "distance IoU": lambda m, x, a: m.box_iou(a + x, a[3:7] - x[:4], overlap="diou"),
    "rotated IoU": lambda m, x, a: m.box_iou(*turned(x), rotation="cw_radians"),
    "ProbIoU": lambda m, x, a: m.box_iou(*turned(x), overlap="probiou", rotation="ccw_degrees"),
    "resized masks": lambda m, x, a: m.paste_masks(
        x.view(4, 3, 4), a[:4] + x[:4], (6, 7), rule="torchvision"
    ),
    "sampled masks": lambda m, x, a: m.paste_masks(
        x.view(4, 3, 4), a[:4] + x[:4], (6, 7), rule="detectron2"
    ),
    "prototype_masks": lambda m, x, a: m.prototype_masks(x.view(4, 3, 4), x[:3], a[:3], (6, 7)),
    "soft_nms": lambda m, x, a: m.soft_nms(a + x, x[:, 0].sigmoid(), method="gaussian")[1],
    "soft_nms_padded": lambda m, x, a: m.soft_nms_padded(
        *two_images(x, a), method="linear", max_output=7
    )[1],
    "merge_boxes": lambda m, x, a: joined(
        m.merge_boxes(*two_images(x, a), 0.4, box="enclosing", score="area_mean", max_output=5)
    ),
    "padded voting": lambda m, x, a: joined(
        m.merge_boxes(*two_images(x, a), 0.5, vote_threshold=0.3, score="mean", max_output=5)
    ),
    "voting": lambda m, x, a: joined(
        m.merge_boxes(a + x, x[:, 0].sigmoid(), 0.5, vote_threshold=0.3, score="overlap_mean")
    ),
    "sigmoid": lambda m, x, a: joined(
        m.detections(
            x[None],
            x[None],
            GRID,
            CODING,
            (14, 14),
            activation="sigmoid",
            factors=x[None, :, 0],
            **RULES,
        )
    ),
    "softmax": lambda m, x, a: joined(
        m.detections(
            x[None], x.repeat(1, 1, 4), a + x, CODING, (14, 14), activation="softmax", **RULES
        )
    ),
}


def through_backward(function, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x).square().sum(), x)


def twice(function, x):
    x = x.clone().requires_grad_()
    (first,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(first.square().sum(), x)


def dual(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent


def twice_with_hooks(function, x):
    with torch.autograd.graph.save_on_cpu():
        return twice(function, x)


WAYS = {
    "twice with hooks": twice_with_hooks,
    "backward": through_backward,
    "twice": twice,
    "dual": dual,
    "grad": lambda f, x: func.grad(lambda x: f(x).square().sum())(x),
    "jvp": lambda f, x: func.jvp(f, (x,), (x.cos(),))[1],
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "hessian": lambda f, x: func.hessian(lambda x: f(x).square().sum())(x),
    "vectorized": lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
}


def sample(*shape):
    return scenes.normal(scenes.seeded(0), *shape, dtype=torch.float64)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", CALLS)
def test_equals_the_references(name, way):
    actual, expected = [
        WAYS[way](lambda x, module=module: CALLS[name](module, x, ANCHORS), sample(12, 4))
        for module in (fastanchors, reference)
    ]
    assert_close(actual, expected, 1e-10)
    assert expected[0].any() or expected.any()


@pytest.mark.parametrize("name", CALLS)
def test_equals_finite_differences_and_keeps_the_kernels_bits(device, name):
    x, anchors = to_device([sample(12, 4), ANCHORS], device)
    plain = CALLS[name](fastanchors, x, anchors)
    assert_identical(CALLS[name](fastanchors, x.requires_grad_(), anchors), plain)
    assert torch.autograd.gradcheck(
        lambda x: CALLS[name](fastanchors, x, anchors), x, fast_mode=True
    )


@pytest.mark.parametrize("name", CALLS)
def test_when_compiled(name):
    def function(x):
        return CALLS[name](fastanchors, x, ANCHORS)

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_close(
        through_backward(compiled, sample(12, 4)), through_backward(function, sample(12, 4))
    )
    torch.compiler.reset()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CALLS)
def test_under_vmap(name):
    """torch has no way to batch an op that takes a list of tensors, and says so."""

    def function(x):
        return CALLS[name](fastanchors, x, ANCHORS)

    batch = sample(3, 12, 4)
    if name in ("topk_per_level", "sigmoid", "softmax"):
        with pytest.raises(RuntimeError, match="Batching rule not implemented"):
            torch.vmap(function)(batch)
        return
    if name == "voting":  # the slices have different numbers of leaders
        with pytest.raises(RuntimeError, match="equal size"):
            torch.vmap(function)(batch)
        return
    expected = torch.stack([through_backward(function, x)[0] for x in batch])
    assert_close(through_backward(torch.vmap(function), batch), [expected], 1e-10)
    assert_close(torch.vmap(lambda x: WAYS["grad"](function, x))(batch), expected, 1e-10)


@pytest.mark.filterwarnings("ignore")
def test_a_corners_gradient_under_vmap():
    deltas, anchor = torch.zeros(1, 1, 4, requires_grad=True), torch.tensor([[0.0, 0, 16, 16]])
    decode = torch.vmap(lambda d: fastanchors.decode_boxes(d, anchor, BoxCoding.torchvision()))
    decode(deltas)[0, 0, 2].backward()
    assert deltas.grad.tolist() == func.grad(lambda d: decode(d)[0, 0, 2])(deltas).tolist()
    assert deltas.grad.tolist() == [[[16, 0, 8, 0]]]


@pytest.mark.parametrize("seed", range(150))
def test_detections_in_any_layout_and_setting(seed):
    def finite(x):
        return x.double().nan_to_num(0, 0, 0).clamp(-9, 300) if x.is_floating_point() else x

    call = map_tensors(finite, problems.engine_call(scenes.seeded(seed), 3))
    gradients = []
    for module in (fastanchors, reference):
        leaves = []

        def leaf(x, leaves=leaves):
            leaves.append(x.clone().requires_grad_())
            return leaves[-1]

        given = call | map_tensors(leaf, {key: call[key] for key in ("scores", "deltas")})
        found = module.detections(**with_frames("detections", (), given))
        if not found.counts.any():
            return
        loss = joined(found).sin().sum()
        gradients.append(torch.autograd.grad(loss, leaves, materialize_grads=True))
    for actual, expected in zip(*gradients):
        # The reference decodes every box, so one that overflows gives it a NaN.
        assert_close(actual, expected.where(expected.isfinite(), actual), 1e-6)


def test_a_bad_row_that_is_not_kept_spoils_no_gradient():
    head = sample(1, 12, 4)
    head[0, 0], head[0, -1] = torch.nan, torch.inf
    head.requires_grad_()
    found = fastanchors.detections(
        head, head, GRID, CODING, (14, 14), activation="softmax", **RULES | {"max_output": 99}
    )
    joined(found).sum().backward()
    assert 0 < found.counts[0] < 99 and head.grad.isfinite().all() and head.grad.any()


def test_proposals_are_constants():
    head = sample(1, 12, 4).requires_grad_()
    found = fastanchors.proposals(head[..., 0], head, GRID, CODING, (14, 14), feature_sizes=[2])
    assert found.counts[0] > 0 and not any(field.requires_grad for field in found)


@pytest.mark.parametrize("name", CALLS)
def test_anchors_made_under_inference_mode(name):
    with torch.inference_mode():
        anchors = ANCHORS.clone()
    expected = through_backward(lambda x: CALLS[name](fastanchors, x, ANCHORS), sample(12, 4))
    assert_identical(
        through_backward(lambda x: CALLS[name](fastanchors, x, anchors), sample(12, 4)), expected
    )


@pytest.mark.parametrize("function", ["decode_boxes", "decode_points", "encode_boxes"])
def test_an_op_saves_no_inference_tensor(function):
    with torch.inference_mode():
        anchors = ANCHORS.clone()
    values = (ANCHORS + sample(12, 4)).requires_grad_()
    getattr(fastanchors, function)(values, anchors, BoxCoding.torchvision()).sum().backward()
    assert values.grad.any()


def test_a_raw_op_and_an_exported_program_in_forward_mode():
    class Decode(torch.nn.Module):
        def forward(self, deltas):
            return fastanchors.decode_boxes(deltas, ANCHORS, CODING)

    x = sample(12, 4)
    expected = dual(lambda d: reference.decode_boxes(d, ANCHORS, CODING), x)
    raw = dual(lambda d: torch.ops.fastanchors.decode_boxes(d, ANCHORS, *CODING.op_arguments), x)
    assert_close([raw, dual(torch.export.export(Decode(), (x,)).module(), x)], [expected] * 2)


DROP_INS = {
    "ssd.encode": lambda x: ssd.encode(ANCHORS + x, ANCHORS.abs() + 9 - x, [0.1, 0.2]),
    "ssd.decode": lambda x: ssd.decode(x, ANCHORS + x, [0.1, 0.2]),
    "ssd.point_form": ssd.point_form,
    "ssd.Detect": lambda x: ssd.Detect(4, 0, 9, 0.1, 0.5)(x[None], x.softmax(1), ANCHORS.abs() + 1),
    "bbox_transform_inv": lambda x: detectron.bbox_transform_inv(ANCHORS + x, ANCHORS - x),
    "clip_tiled_boxes": lambda x: detectron.clip_tiled_boxes(ANCHORS + x, (12, 14)),
    "BoxCoder.encode": lambda x: BoxCoder((1, 1, 2, 2)).encode_single(ANCHORS + x, ANCHORS - x),
}


@pytest.mark.parametrize("name", DROP_INS)
def test_a_drop_in(name):
    x = sample(12, 4).requires_grad_()
    assert torch.autograd.gradcheck(DROP_INS[name], x, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(DROP_INS[name], x, fast_mode=True)
