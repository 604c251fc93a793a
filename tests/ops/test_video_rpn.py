"""The video RPN against torchvision's head and the Detect-and-Track drop-ins, and its example."""

import copy
import runpy
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from torchvision.models.detection.rpn import RPNHead

from fastanchors.compat import detect_and_track
from fastanchors.video_rpn import VideoRPN

from ..support.parity import assert_identical

IMAGE_SIZES = [(64, 128), (50, 101)]


def pyramid(frames, device="cpu"):
    torch.manual_seed(0)
    return [torch.randn(2, 8, frames, 64 >> k, 128 >> k).to(device) for k in range(2, 7)]


def lively(rpn):
    """Weights large enough to spread the scores and to move the boxes."""
    for parameter in rpn.parameters():
        torch.nn.init.normal_(parameter, std=0.07)
    return rpn


def test_initial_weights():
    torch.manual_seed(0)
    rpn = VideoRPN(256, 3)
    assert rpn.conv.weight.shape == (256, 256, 3, 3, 3)
    for layer in (rpn.conv, rpn.objectness, rpn.deltas, rpn.visibility):
        assert layer.weight.std().item() == pytest.approx(0.01, rel=0.05)
        assert not layer.bias.any()


@pytest.mark.parametrize("frames", [1, 3])
def test_proposals_equal_the_drop_in_level_by_level(device, frames):
    features = pyramid(frames, device)
    limits = {"pre_nms_top_n": 200, "post_nms_top_n": 90, "nms_thresh": 0.5, "min_size": 9}
    output = lively(VideoRPN(8, frames, start_size=16, **limits)).to(device)(features, IMAGE_SIZES)

    results = []
    for level, scores, deltas in zip(range(2, 7), output.objectness, output.deltas):
        anchors = detect_and_track.generate_anchors(2**level, [4 * 2**level], time_dim=frames)
        propose = detect_and_track.GenerateProposals(anchors, 2**-level, **limits)
        results.append(propose(scores, deltas, [(*size, 1) for size in IMAGE_SIZES]))
    rois, logits = (torch.cat(parts) for parts in zip(*results))
    rois = rois[logits[:, 0].argsort(descending=True, stable=True)]
    expected = torch.cat([rois[rois[:, 0] == image][:90] for image in range(2)])
    assert len(rois) > len(expected) == 180
    assert_identical(output.rois(), expected)
    torch.testing.assert_close(output.proposals.scores.max(), logits.max().sigmoid())


def test_raw_outputs_train_every_parameter():
    features = [level.requires_grad_() for level in pyramid(3)]
    rpn = VideoRPN(8.0, 3.0, time_kernel=5.0, aspect_ratios=[1, 2])
    output = rpn(dict(enumerate(features)), IMAGE_SIZES)
    for maps, channels in zip(output[:3], (2, 24, 6)):
        assert [m.shape for m in maps] == [(2, channels, *level.shape[3:]) for level in features]
    sum(m.square().sum() for maps in output[:3] for m in maps).backward()
    assert all(tensor.grad.any() for tensor in [*rpn.parameters(), *features])
    assert not output.proposals.boxes.requires_grad


def test_one_frame_is_the_ordinary_head():
    features = [level.squeeze(2) for level in pyramid(1)]
    rpn, head = lively(VideoRPN(8, 1)), RPNHead(8, 3)
    for theirs, ours in zip(head.parameters(), rpn.parameters()):
        theirs.data.copy_(ours.view_as(theirs))
    output = copy.deepcopy(rpn)(features, IMAGE_SIZES)
    torch.testing.assert_close((output.objectness, output.deltas), head(features))
    assert output.proposals.boxes.shape == (2, 1000, 4)


def test_export():
    rpn, features = lively(VideoRPN(8, 3)), pyramid(3)
    sizes = torch.tensor(IMAGE_SIZES)
    program = torch.export.export(rpn, (features, sizes)).module()
    others = [level.flip(0) for level in features]
    assert_identical(program(others, sizes).rois(), rpn(others, sizes).rois())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: VideoRPN(8, 0), "frames"),
        (lambda: VideoRPN(8, 3, time_kernel=2), "time_kernel"),
        (lambda: VideoRPN(8, 3)(pyramid(3)[:4], IMAGE_SIZES), "5 levels"),
        (lambda: VideoRPN(8, 3)(pyramid(2), IMAGE_SIZES), r"\[N, 8, 3, H, W\]"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_example_draws_tubes(tmp_path, monkeypatch):
    script, picture = Path(__file__).parents[2] / "examples" / "video_rpn.py", tmp_path / "t.png"
    monkeypatch.setattr(sys, "argv", [str(script), "--steps", "3", "--output", str(picture)])
    runpy.run_path(str(script), run_name="__main__")
    with Image.open(picture) as sheet:
        width = sheet.width // 3
        for frame in range(3):
            part = sheet.crop((frame * width, 0, (frame + 1) * width, sheet.height))
            assert (0, 255, 0) in [color for _, color in part.getcolors(width * sheet.height)]
