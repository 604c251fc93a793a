"""Inputs that make a simple spatial index quadratic, though few of their pairs matter.

Each takes a NumPy generator and a size. Those for NMS give ``(boxes, iou_threshold, options)``, and
those for matching ``(anchors, boxes, options)``.
"""

import math

import numpy as np
import torch

from . import scenes


def _around(centers, sizes):
    return scenes.tensor(np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=-1))


def _tubes(frames, threshold, **options):
    return torch.cat(frames, dim=1), threshold, {"frames": len(frames), **options}


def _slow_frames(rng, n, count):
    first = scenes.boxes(rng, n, scenes.clustered)
    return [first + scenes.normal(rng, n, 4) for _ in range(count)]


def zero_rows(rng, n):
    boxes = scenes.boxes(rng, n, scenes.scattered)
    boxes[n // 10 :] = 0
    return boxes, 0.1, {}


def inverted_rows(rng, n):
    boxes = scenes.boxes(rng, n, scenes.scattered)
    boxes[n // 10 :] = torch.tensor([90.0, 90, 10, 10])
    return boxes, 0.0, {}


def seven_decades(rng, n):
    sizes = 10 ** rng.uniform(-3, 4, (n, 1)) * rng.uniform(0.7, 1.4, (n, 2))
    return _around(rng.uniform(0, 1, (n, 2)) * 10 ** rng.uniform(0, 4, (n, 1)), sizes), 0.5, {}


def dust_under_boxes(rng, n):
    """The large boxes differ enough to stay, and every speck is near their centres."""
    sizes = np.where(np.arange(n)[:, None] % 2, 1e-3, 2 ** rng.uniform(4, 14, (n, 2)))
    return _around(rng.uniform(0, 1, (n, 2)), sizes), 0.95, {}


def one_center(rng, n):
    return scenes.boxes(rng, n, scenes.concentric), 0.99, {}


def thin_lines(rng, n):
    sizes = np.where(np.arange(n)[:, None] % 2, [1e3, 10 / n], [10 / n, 1e3])
    return _around(rng.uniform(0, 1e3, (n, 2)), sizes), 0.1, {}


def tubes_that_end_early(rng, n):
    return _tubes(_slow_frames(rng, n, 6) + [torch.zeros(n, 4)] * 2, 0.5)


def tubes_whose_padding_has_an_area(rng, n):
    return _tubes(_slow_frames(rng, n, 6) + [torch.zeros(n, 4)] * 2, 0.5, plus_one=True)


def tubes_with_frames_far_apart(rng, n):
    return _tubes([scenes.boxes(rng, n // 3, scenes.scattered).repeat(3, 1) for _ in range(4)], 0.3)


def tubes_that_all_move_far(rng, n):
    frames = _slow_frames(rng, n, 3)
    return _tubes([frame + 1e4 * step for step, frame in enumerate(frames)], 0.5)


FOR_NMS = [
    zero_rows,
    inverted_rows,
    seven_decades,
    dust_under_boxes,
    one_center,
    thin_lines,
    tubes_that_end_early,
    tubes_whose_padding_has_an_area,
    tubes_with_frames_far_apart,
    tubes_that_all_move_far,
]


def small_boxes_on_a_large_image(rng, n):
    """``n`` boxes, and about ten anchors for each."""
    side = int(math.sqrt(10 * n))
    cells = np.stack(np.divmod(np.arange(side * side), side)[::-1], axis=1) * 8.0
    boxes = _around(rng.uniform(0, 8 * side, (n, 2)), rng.uniform(4, 20, (n, 2)))
    return _around(cells, 16), boxes.round(), {}


def shuffled_anchors(rng, n):
    anchors, boxes, _ = small_boxes_on_a_large_image(rng, n)
    return anchors[rng.permutation(len(anchors))], boxes, {}


def moving_tubes(rng, n):
    anchors, boxes, _ = small_boxes_on_a_large_image(rng, n)
    return anchors.repeat(1, 2), torch.cat([boxes, boxes[rng.permutation(n)]], 1), {"frames": 2}


FOR_MATCHING = [small_boxes_on_a_large_image, shuffled_anchors, moving_tubes]
