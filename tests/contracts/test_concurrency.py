"""The ops keep no state, so threads and forked workers get what a lone caller gets."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader

import fastanchors

from ..fuzz.calls import valid_call
from ..support import backends, problems, raw, scenes
from ..support.parity import assert_identical


@pytest.fixture(scope="module")
def calls():
    """Every op, and some calls that are long enough to overlap and to use torch's threads."""
    rng = scenes.seeded(1)
    boxes, scores = scenes.boxes(rng, 40_000).view(4, -1, 4), scenes.scores(rng, 4, 10_000)
    return [
        *[valid_call(rng, name) for name in raw.op_names()],
        *[raw.raw_call(fastanchors.nms, *image, 0.5) for image in zip(boxes, scores)],
        *[raw.raw_call(fastanchors.detections, **problems.engine_call(rng, 40)) for _ in range(4)],
        raw.raw_call(fastanchors.nms_padded, boxes, scores, 0.3),
        raw.raw_call(fastanchors.topk_per_level, scores.repeat(1, 9), 500),
        raw.raw_call(fastanchors.match_anchors, boxes[0], boxes[:, :50], 0.5, force="low_quality"),
    ]


@pytest.fixture
def expected(calls):
    """Computing it on two threads starts torch's pool, which a fork does not inherit."""
    with backends.use(backends.CPU_BACKENDS[-1]):
        yield [call() for call in calls]


def test_python_threads(calls, expected):
    order = scenes.seeded(2).permutation(8 * len(calls)) % len(calls)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda number: calls[number](), order))
    assert_identical(results, [expected[number] for number in order])


@pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning", "ignore:This DataLoader")
def test_forked_data_loader_workers(calls, expected):
    loader = DataLoader(
        torch.arange(len(calls)),
        batch_size=None,
        collate_fn=lambda number: calls[number](),
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    assert_identical(list(loader), expected)
