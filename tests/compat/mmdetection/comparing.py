"""Runs a call on a stock model and on an accelerated one, and sees whose code did the work."""

import contextlib
import copy
import sys
import warnings

import torch

import fastanchors

from . import models

# What an accelerated model never calls. A patch would be honoured, so a profiler watches them.
PREDICTION = {"batched_nms", "filter_scores_and_topk", "multiclass_nms", "_bbox_post_process"}
MATCHING = {"assign_wrt_overlaps"}


@contextlib.contextmanager
def calls():
    """The names of the framework's functions that are called."""
    names = set()

    def note(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith(("mmdet.", "mmcv.")):
            names.add(frame.f_code.co_name)

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        yield names
    finally:
        sys.setprofile(before)


def taken_over(model, call, work=PREDICTION):
    """Both results of ``call(model)``, ours first. The stock ``work`` must run only for theirs."""
    with calls() as stock:
        expected = call(copy.deepcopy(model))
    with warnings.catch_warnings():
        warnings.simplefilter("error", fastanchors.AccelerationWarning)
        fastanchors.accelerate(model)
        with calls() as ours:
            actual = call(model)
    assert stock & work and not ours & work
    return actual, expected


@torch.no_grad()
def predict(model, rescale=True):
    return [sample.pred_instances for sample in model.predict(*models.batch(), rescale=rescale)]


def assert_same_instances(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert type(ours) is type(theirs) and set(ours.keys()) == set(theirs.keys())
        for name, wanted in theirs.items():
            if name == "masks":  # a pixel on the threshold may fall either way
                assert wanted.any() and (ours.masks != wanted).float().mean() < 1e-4
            else:
                tolerance = {"bboxes": 2e-3, "labels": 0}.get(name, 2e-5)
                torch.testing.assert_close(ours.get(name), wanted, atol=tolerance, rtol=0)
