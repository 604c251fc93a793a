"""The reference's answer to a raw call that the op accepted."""

import itertools

import torch

from fastanchors import NMS, AnchorGrid, reference
from fastanchors._arguments import FORM_COLUMNS
from fastanchors.angles import ANGLE_NAMES
from fastanchors.coding import CODING_NAMES, coding_among

from .ops import box_iou, roi_align


def answer(call):
    name, given = call.name.lstrip("_").removesuffix(".pairs"), dict(call.arguments)
    if name.startswith("roi_align"):
        return roi_align.answer(call)
    if name == "box_iou_backward":
        return box_iou.gradient(**given)
    if "anchor_form" in given:
        name, coding = name.replace("_rotated", ""), coding_among(given)
        given = {key: given[key] for key in given if key not in (*CODING_NAMES, *ANGLE_NAMES)}
        given["coding"] = coding
    if (image_info := given.pop("image_info", None)) is not None:
        given["image_sizes"] = image_info
    elif given.get("image_sizes") is not None:
        given["image_sizes"] = _pairs(given["image_sizes"])
    if "dtype" in given:
        given["dtype"] = given["dtype"] or torch.float32
    if call.name == "ssd_priors.pairs":
        given |= {key: _pairs(given[key]) for key in ("feature_maps", "steps")}

    if name == "box_iou" and given["rotation"] is None:
        given["frames"] = given["a"].shape[-1] // 4

    if name == "grid_anchors":
        return _grid_anchors(**given)
    if name == "detections":
        return _detections(**given)
    if name.endswith("_backward"):
        return _backward(getattr(reference, name.removesuffix("_backward")), **given)
    return getattr(reference, name)(**given)


def _pairs(values):
    return list(zip(values[::2], values[1::2]))


def _grid(cells, anchors_per_cell, strides, offsets, form, clip, frames):
    rows = zip(*[iter(cells)] * (frames * FORM_COLUMNS[form]))
    levels = [list(itertools.islice(rows, count)) for count in anchors_per_cell]
    return AnchorGrid(levels, _pairs(strides), _pairs(offsets), form, clip)


def _grid_anchors(feature_sizes, anchor_major, dtype, device, **grid):
    return reference.grid_anchors(
        _grid(**grid), _pairs(feature_sizes), anchor_major=anchor_major, dtype=dtype, device=device
    )


def _detections(cells, anchors_per_cell, strides, offsets, clip_anchors, pixel_plus_one, **given):
    if cells is not None:
        form, frames = given["coding"].anchor_form, given["frames"]
        grid = _grid(cells, anchors_per_cell, strides, offsets, form, clip_anchors, frames)
        given["anchors"] = grid
        given["feature_sizes"] = given["feature_sizes"] and _pairs(given["feature_sizes"])
    given["ending"] = NMS(given.pop("overlap"), given.pop("greedy"))
    given["factors"] = given["factors"] or None
    return reference.detections(**given, plus_one=pixel_plus_one)


def _backward(decode, grad, anchors_grad, deltas, anchors, coding, **options):
    """The op leaves the anchors' gradient unsummed, so each set gets its own copy of them."""
    wide = torch.float64 in (grad.dtype, deltas.dtype, anchors.dtype)
    dtype = torch.float64 if wide else torch.float32
    frames = anchors.shape[-1] // FORM_COLUMNS[coding.anchor_form]
    width = frames * (2 if decode is reference.decode_points else coding.columns)
    images, rows = len(deltas) if deltas.dim() == 3 else 1, deltas.shape[-2]
    sets = grad.shape[-1] // width
    own = anchors.to(dtype)[..., None, :].expand(images, rows, sets, -1).clone().requires_grad_()
    values = deltas.to(dtype).clone().requires_grad_()
    per_set = values.reshape(images, rows * sets, width + 4 * frames * (coding.bins - 1))
    result = decode(per_set, own.flatten(1, 2), coding, **options)
    of_values, of_anchors = torch.autograd.grad(
        result, (values, own), grad.to(dtype).reshape(result.shape)
    )
    return of_values, of_anchors if anchors_grad else of_anchors.new_empty(0)
