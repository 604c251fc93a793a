"""Prints the GPU time of each kernel that our calls launch, on the scenes that shaped them."""

import argparse
import re
import sys
from collections import defaultdict

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from .case import Case, Settings, case
from .cases import engine, matching, merging, nms, yolo

_REPEATS = 10

CASES = [
    case("RPN, batch 2", engine.rpn, batch=2),
    case("YOLOv8 at 0.25", yolo.yolo, 8, 0.25, multi_label=False),
    case("YOLOv8 at 0.001, batch 32", yolo.yolo, 8, 0.001, multi_label=True, batch=32),
    case("SSD300, batch 8", engine.ssd, batch=8),
    case("RetinaNet, batch 2", engine.retinanet, batch=2),
    case("RetinaNet, batch 2, float16", engine.retinanet, batch=2, dtype=torch.float16),
    *(case(f"box head, {n:,} classes", engine.box_head, 1000, n) for n in (91, 1204)),
    *(case(f"NMS {n:,}", nms.nms, n) for n in (1_000, 10_000, 100_000, 1_000_000)),
    *(case(f"soft-NMS {n:,}", merging.soft_nms, n) for n in (1_000, 10_000)),
    *(case(f"merge {n:,}", merging.merge_tiles, n) for n in (1_000, 10_000)),
    *(case(f"match {n} boxes", matching.match, n) for n in (20, 200)),
]


def kernel_times(row: Case, settings: Settings) -> dict[str, list[float]]:
    """Each kernel's microseconds at every launch, over ``_REPEATS`` calls."""
    calls = row.build(settings).ours.calls
    calls[0]()  # loads the kernels
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        for repeat in range(_REPEATS):
            calls[repeat % len(calls)]()
        torch.cuda.synchronize()
    times = defaultdict(list)
    for event in profiler.events() or []:
        if event.device_type == DeviceType.CUDA:
            times[short_name(event.name)].append(event.time_range.elapsed_us())
    return times


def short_name(signature: str) -> str:
    """``void a::b::kernel<float>(int)`` gives ``kernel``."""
    head = re.split(r"[<(]", signature.replace("(anonymous namespace)::", ""))[0]
    return head.rpartition("::")[2].removeprefix("void ").strip()


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="part of a case's name")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("it needs a GPU, and torch sees none")
    print(f"{torch.cuda.get_device_name()}: launches and microseconds a call")
    for row in (row for row in CASES if options.k.lower() in row.name.lower()):
        times = kernel_times(row, Settings("cuda", ours_only=True, inputs=2))
        if not times:
            sys.exit("torch's profiler recorded no kernel; it may lack CUPTI or access to the GPU")
        print(f"\n{row.name}")
        every = [time for each in times.values() for time in each]
        for name, each in (*times.items(), ("all", every)):
            print(f"  {name:<32} {len(each) / _REPEATS:>5.1f} {sum(each) / _REPEATS:>10.1f}")
        sys.stdout.flush()
    return 0


if __name__ == "__main__":
    sys.exit(main())
