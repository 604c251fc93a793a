"""``python -m fastanchors``: shows the build, and checks and times it on seeded SSD300 outputs."""

import sys
import timeit
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

import fastanchors
from fastanchors import AnchorGrid, BoxCoding, reference

_SSD300: dict[str, Any] = {
    "image_size": 300,
    "feature_maps": [38, 19, 10, 5, 3, 1],
    "steps": [8, 16, 32, 64, 100, 300],
    "min_sizes": [21, 45, 99, 153, 207, 261],
    "max_sizes": [45, 99, 153, 207, 261, 315],
    "aspect_ratios": [[2], [2, 3], [2, 3], [2, 3], [2], [2]],
}
_CLASSES = 91
_SCORE_THRESHOLD = 0.01
_IOU_THRESHOLD = 0.45


class _Step(NamedTuple):
    """``run`` takes ``fastanchors`` or its reference. ``outcome`` has a place for a count."""

    name: str
    outcome: str
    run: Callable[[ModuleType], tuple[Tensor, ...]]


def main() -> int:
    """Prints the report. Returns 1 if a result differs from the reference's, or else 0."""
    info = fastanchors.build_info()
    print(f"fastanchors {fastanchors.__version__}, torch {torch.__version__}")
    print(f"CPU kernels: {info.instruction_set} (of {', '.join(info.instruction_sets)})")
    print(f"Compiler: {info.compiler}")
    print(f"CUDA kernels: {'loaded' if info.cuda else f'not loaded, as {info.cuda_problem}'}")
    print(f"\nSeeded SSD300 head outputs, {_CLASSES} classes, on one CPU thread:\n")
    print(f"{'':12}{'':32}{'time':>10}{'reference':>12}{'speed-up':>10}")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        wrong = [step.name for step in _steps() if not _report(step)]
    finally:
        torch.set_num_threads(threads)
    if wrong:
        print(f"\nMISMATCH with the reference in: {', '.join(wrong)}", file=sys.stderr)
        return 1
    print("\nAll results match the reference, which is the same steps in plain PyTorch.")
    return 0


def _head_outputs(priors: Tensor) -> tuple[Tensor, Tensor]:
    """Noise, in which a class's logit rises for the priors that lie near one of eight objects."""
    generator = torch.Generator().manual_seed(0)
    objects = 0.1 + 0.6 * torch.rand(8, 4, generator=generator)
    logits = torch.empty(len(priors), _CLASSES).normal_(-8.4, 0.7, generator=generator)
    logits[:, 0] = 0
    logits[:, 1:9] += 12 * torch.exp(-3 * torch.cdist(priors, objects, p=1))
    return logits, torch.randn(priors.shape, generator=generator)


def _steps() -> list[_Step]:
    """Each step's inputs come from the reference, so that a mismatch names its own step."""
    priors, coding = reference.ssd_priors(**_SSD300), BoxCoding.ssd()
    logits, deltas = _head_outputs(priors)
    scores = logits.softmax(1)[:, 1:]
    anchor, label = (scores > _SCORE_THRESHOLD).nonzero().unbind(1)
    boxes = reference.decode_boxes(deltas, priors, coding)
    candidates = boxes[anchor], scores[anchor, label], label
    head = logits[None], deltas[None], AnchorGrid.ssd(**_SSD300), coding

    def detect(library: ModuleType) -> tuple[Tensor, ...]:
        found = library.detections(
            *head,
            activation="softmax",
            background=0,
            score_threshold=_SCORE_THRESHOLD,
            iou_threshold=_IOU_THRESHOLD,
        )
        return found.per_image()[0]

    return [
        _Step("priors", "{:,} priors", lambda library: (library.ssd_priors(**_SSD300),)),
        _Step(
            "decoding",
            "{:,} boxes",
            lambda library: (library.decode_boxes(deltas, priors, coding),),
        ),
        _Step(
            "NMS",
            f"{{:,}} of {len(anchor):,} candidates kept",
            lambda library: (library.batched_nms(*candidates, _IOU_THRESHOLD),),
        ),
        _Step("one call", "{:,} detections from logits", detect),
    ]


def _report(step: _Step) -> bool:
    """Prints the step's row, and returns whether it matches. A wrong result is not timed."""
    found, expected = step.run(fastanchors), step.run(reference)
    row = f"{step.name:12}{step.outcome.format(len(found[0])):32}"
    try:
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-5)
    except AssertionError as error:
        print(f"{row}differs: {' '.join(str(error).split())}")
        return False
    ours, theirs = (_milliseconds(partial(step.run, each)) for each in (fastanchors, reference))
    print(f"{row}{ours:7.3f} ms{theirs:9.3f} ms{theirs / ours:9.0f}x")
    return True


def _milliseconds(call: Callable[[], object]) -> float:
    calls = max(int(0.01 / timeit.timeit(call, number=1)), 1)
    return 1000 * min(timeit.repeat(call, number=calls, repeat=5)) / calls


if __name__ == "__main__":
    sys.exit(main())
