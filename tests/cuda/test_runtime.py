"""What only a GPU can show: streams, graphs, a second device and torch's allocator."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

import fastanchors

from ..support import problems, scenes
from ..support.cuda_calls import CALL_IDS, EVERY_CALL, FIXED_SHAPE, head, on_cpu, scored_boxes
from ..support.layouts import map_tensors, to_device
from ..support.parity import assert_identical, run

pytestmark = pytest.mark.gpu

GPU = torch.device("cuda", 0)
EACH_CALL = pytest.mark.parametrize(("name", "make"), EVERY_CALL, ids=CALL_IDS)
CAPTURABLE = pytest.mark.parametrize(
    ("name", "make"),
    [*FIXED_SHAPE.items(), ("detections", lambda seed: head(seed, (48, 8), max_output=900))],
    ids=[*FIXED_SHAPE, "detections over several windows"],
)


def call(name, arguments):
    with GPU:
        return getattr(fastanchors, name)(**arguments)


def overwrite(arguments, others):
    for target, source in zip(tree_leaves(arguments), tree_leaves(others), strict=True):
        if isinstance(target, torch.Tensor):
            target.copy_(source)


def stall():
    """Keeps the current stream busy for about a tenth of a second."""
    torch.cuda._sleep(200_000_000)


@EACH_CALL
def test_on_a_side_stream(name, make):
    """A launch on any other stream would run ahead, and read the old inputs."""
    arguments, later = to_device((make(0), make(1)), GPU)
    call(name, arguments)  # Loading a kernel waits for every stream.
    stall()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        stall()
        overwrite(arguments, later)
        result = map_tensors(torch.Tensor.cpu, call(name, arguments))
    assert_identical(result, on_cpu(name, make(1)))


@CAPTURABLE
def test_the_host_does_not_wait(name, make):
    arguments = to_device(make(0), GPU)
    call(name, arguments)
    stall()
    stalled = torch.cuda.current_stream().record_event()
    call(name, arguments)
    assert not stalled.query()


@CAPTURABLE
def test_a_graph_replays_on_new_inputs(name, make):
    arguments = to_device(make(0), GPU)
    call(name, arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call(name, arguments)
    for seed in (1, 2, 0):
        overwrite(arguments, make(seed))
        map_tensors(lambda tensor: tensor.fill_(77), result)
        graph.replay()
        assert_identical(result, on_cpu(name, make(seed)))


def test_a_call_that_waits_says_why_it_cannot_be_captured():
    arguments = to_device(scored_boxes(0), GPU)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        arguments["scores"].mul_(1)
        with pytest.raises(RuntimeError, match="max_output"):
            call("nms", arguments)


@EACH_CALL
def test_on_a_device_that_is_not_current(name, make):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    assert_identical(run(torch.device("cuda", 1), name, **make(0)), on_cpu(name, make(0)))
    assert torch.cuda.current_device() == 0


def test_an_op_without_tensors_can_be_the_first_to_use_the_gpu():
    code = """
import torch, fastanchors
sizes = (300, [38], [8], [30], [60], [[2]])
assert not torch.cuda.is_initialized()
priors = fastanchors.ssd_priors(*sizes, device="cuda")
assert priors.device == torch.device("cuda", 0)
assert torch.equal(priors.cpu(), fastanchors.ssd_priors(*sizes))
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize("scene", [scenes.clustered, scenes.scattered], ids=scenes.name_of)
def test_a_million_boxes_in_linear_memory(scene):
    arguments = scored_boxes(0, 1_000_000, scene)
    on_gpu = to_device(arguments, GPU)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    kept = call("nms", on_gpu)
    assert torch.cuda.max_memory_allocated() - before < 100 * 1_000_000
    assert_identical(kept, on_cpu("nms", arguments))
    del kept
    assert torch.cuda.memory_allocated() <= before


def test_offsets_beyond_int32():
    arguments = map_tensors(torch.Tensor.half, scored_boxes(0, 1100, top_k=1000))
    rows = torch.empty(1100, 2**21, dtype=torch.float16, device=GPU)
    on_gpu = arguments | {"boxes": rows[:, :4], "scores": rows[:, 4]}
    overwrite(on_gpu, arguments)
    assert_identical(call("nms", on_gpu), on_cpu("nms", arguments))


def assert_repeatable(name, arguments):
    """The emulator makes every write visible at once, so a weak order could only show here."""
    expected, on_gpu = on_cpu(name, arguments), to_device(arguments, GPU)
    for result in [call(name, on_gpu) for _ in range(100)]:
        assert_identical(result, expected)


@pytest.mark.parametrize("scope", problems.SCOPES)
@pytest.mark.parametrize("order", [scenes.distinct, scenes.tied], ids=scenes.name_of)
def test_a_full_card_selects_the_same_every_time(order, scope):
    options = {"top_k": 1000, "top_k_per": scope, "max_output": 300}
    assert_repeatable("detections", head(0, (100, 50, 25), 8, 20, order, **options))


def test_a_full_card_suppresses_the_same_every_time():
    """Each image takes several windows and the spatial index."""
    arguments = scored_boxes(0, 100_000)
    batch = {"boxes": arguments["boxes"].view(4, -1, 4), "scores": arguments["scores"].view(4, -1)}
    assert_repeatable("nms_padded", arguments | batch)
