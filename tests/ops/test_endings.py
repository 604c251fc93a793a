import math

import pytest
import torch
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import fastanchors
from fastanchors import AnchorGrid, BoxCoding, LateFactors, SoftNMS, reference

from ..support import problems, scenes
from ..support.layouts import map_tensors, needing_grad, to_device
from ..support.parity import assert_close, assert_identical, check, check_exactly, run

GRID = AnchorGrid.points([8, 16])
SOFT = LateFactors(then=SoftNMS("linear"))


def head(images, rows, columns):
    """Class logits, distances and centreness, on two levels."""
    rng = scenes.seeded(images)
    maps = [(2 * rows, 2 * columns), (rows, columns)]
    return (
        [scenes.normal(rng, images, 3, *size) for size in maps],
        [scenes.normal(rng, images, 4, *size, mean=20, scale=3) for size in maps],
        [scenes.normal(rng, images, 1, *size) for size in maps],
    )


def fcos(scores, deltas, factors, engine=fastanchors, **changes):
    rules = {
        "activation": "sigmoid",
        "score_threshold": 0.3,
        "top_k": 40,
        "top_k_per": "level",
        "iou_threshold": 0.5,
        "max_output": 70,
        "ending": LateFactors(),
    }
    coding = BoxCoding.distance("points")
    return engine.detections(scores, deltas, GRID, coding, factors=factors, **rules | changes)


def three_boxes(scores, factors, boxes=((0, 0, 9, 9), (20, 0, 29, 9), (40, 0, 49, 9))):
    return {
        "scores": torch.tensor([scores]),
        "deltas": torch.tensor([boxes]).float(),
        "anchors": None,
        "coding": BoxCoding.decoded(),
        "factors": torch.tensor([factors]),
        "activation": "none",
        "iou_threshold": 0.5,
        "ending": LateFactors(),
    }


@pytest.mark.parametrize("seed", range(60))
def test_random_calls(device, seed):
    rng = scenes.seeded(3, seed)
    while "factors" not in (call := problems.engine_call(rng, side=7)):
        pass
    call["ending"] = LateFactors(problems.pick(rng, None, None, 0.1))
    expected = check_exactly(device, "detections", **call)
    # Gradients lead the CPU to the fixed number of candidates that a GPU always has.
    call["scores"] = map_tensors(needing_grad, call["scores"])
    assert_identical(run(device, "detections", **call), expected)


@pytest.mark.parametrize("seed", range(30))
def test_random_calls_with_soft_nms(device, seed):
    rng = scenes.seeded(4, seed)
    call = problems.engine_call(rng, side=4)
    method = "gaussian" if call["iou_threshold"] is None or seed % 2 else "linear"
    call["ending"] = soft = SoftNMS(method, 0.3, problems.pick(rng, None, 0.001, 0.2))
    if "factors" in call and rng.random() < 0.6:
        call["ending"] = LateFactors(problems.pick(rng, None, 0.1), then=soft)
    expected = check_exactly(device, "detections", **call)
    call["scores"] = map_tensors(needing_grad, call["scores"])
    assert_identical(run(device, "detections", **call), expected)


def test_soft_nms_sees_the_product(device):
    call = three_boxes([0.5, 0.75, 0.125], [1.0, 0.5, 1.0], [(0, 0, 8, 8), (0, 0, 8, 6), (9,) * 4])
    found = check(device, "detections", **call | {"ending": SOFT})
    assert (found.indices.tolist(), found.scores.tolist()) == ([[0, 2, 1]], [[0.5, 0.125, 0.09375]])


def test_threshold_and_top_k_see_the_class_score(device):
    call = three_boxes([0.5, 0.25, 0.125], [0.125, 0.5, 2.0])
    for limit in ({"score_threshold": 0.2}, {"top_k": 2}):
        found = check(device, "detections", **call, **limit)
        assert (found.indices.tolist(), found.scores.tolist()) == ([[1, 0]], [[0.125, 0.0625]])
    found = check(device, "detections", **call | {"ending": LateFactors(0.0625)})
    assert found.indices.tolist() == [[2, 1]]


def test_nms_sees_the_product_and_equals_go_to_the_lower_anchor(device):
    call = three_boxes([0.25, 0.5, 0.75], [0.5, 0.25, 0.125], [(0, 0, 9, 9)] * 3)
    assert check(device, "detections", **call).indices.tolist() == [[0]]


@pytest.mark.parametrize(
    "changes",
    [{}, {"factor_mode": "sqrt"}, {"ending": SOFT, "top_k": 30}, {"ending": SoftNMS("gaussian")}],
    ids=["product", "sqrt", "then soft", "soft"],
)
def test_gradients(device, changes):
    inputs = head(2, 3, 4)
    inputs[2][0][:, 0, 0, 0] = math.nan  # a bad row, and the one that padding might read

    def gradients(engine, inputs):
        inputs = map_tensors(needing_grad, inputs)
        found = fcos(*inputs, engine, **changes)
        assert 0 < found.counts.min() <= found.counts.max() < 70
        loss = found.boxes.square().mean() + found.scores.square().sum()
        return torch.autograd.grad(loss, tree_leaves(inputs))

    expected = [gradient.nan_to_num() for gradient in gradients(reference, inputs)]
    assert all(gradient.any() for gradient in expected)
    assert_close(gradients(fastanchors, to_device(inputs, device)), expected, 1e-5)


def test_forward_mode():
    scores, deltas, factors = head(2, 3, 4)
    given = (factors,), ([torch.ones_like(level) for level in factors],)
    ours, plain = [
        torch.func.jvp(lambda x, engine=engine: fcos(scores, deltas, x, engine).scores, *given)
        for engine in (fastanchors, reference)
    ]
    assert plain[1].any()
    assert_close(ours, plain)


@pytest.mark.parametrize("ending", [LateFactors(), SOFT], ids=["hard", "soft"])
def test_a_capped_call_reads_no_value(ending):
    found = fcos(*to_device(head(2, 3, 4), torch.device("meta")), max_per_group=5, ending=ending)
    assert found.boxes.shape == (2, 70, 4)


def test_one_compilation_serves_every_size():
    torch.compiler.reset()
    compiled = torch.compile(fcos, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in [(7, 5, 11), (2, 9, 4), (2, 2, 2)]:
            assert_identical(compiled(*head(*shape)), fcos(*head(*shape)))


@pytest.mark.parametrize(
    "changes", [{"max_per_group": 5}, {"top_k": None, "max_output": None}, {"ending": SOFT}]
)
def test_export_with_dynamic_batch_and_image_size(changes):
    class Program(torch.nn.Module):
        def forward(self, scores, deltas, factors):
            return fcos(scores, deltas, factors, **changes)

    free = [{0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}] * 2
    exported = torch.export.export(Program(), head(3, 5, 7), dynamic_shapes=[free] * 3).module()
    for shape in [(2, 9, 4), (2, 2, 2)]:
        assert_identical(exported(*head(*shape)), fcos(*head(*shape), **changes))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda levels: None, "factors must be given"),
        (lambda levels: levels[:1], "factors must have 2 levels"),
        (lambda levels: [x.mT for x in levels], r"in shape \[2, 1, 6, 8\]"),
        (lambda levels: [x[:1] for x in levels], r"in shape \[2, 1, 6, 8\]"),
        (lambda levels: [x.long() for x in levels], "got torch.int64"),
        (lambda levels: torch.ones(2, 60, 2), r"in shape \[2, 60, 1\]"),
        (lambda levels: [x.to("meta") for x in levels], "factors must be on cpu"),
    ],
)
def test_wrong_factors_are_named(spoil, message):
    scores, deltas, factors = head(2, 3, 4)
    with pytest.raises(ValueError, match=message):
        fcos(scores, deltas, spoil(factors))


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    "wrong",
    [
        {"ending": "late"},
        {"ending": LateFactors},
        {"top_k": -1},
        {"max_per_group": -1},
        {"max_output": -1},
        {"iou_threshold": 2},
        {"iou_threshold": None, "ending": SOFT},
        {"nms_per": "anchor"},
        {"factor_mode": "mean"},
    ],
    ids=str,
)
def test_wrong_choices_are_named(wrong, traced):
    inputs = map_tensors(needing_grad, head(2, 3, 4)) if traced else head(2, 3, 4)
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(wrong))} must"):
        fcos(*inputs, **wrong)
