"""The code of the drop-ins' pages gives what its comments say."""

import torch
from torchvision.models.detection.ssd import SSD

from ..support.pages import run_page
from ..support.parity import assert_identical


def test_drop_ins_page():
    torch.manual_seed(0)
    page = run_page("docs/drop-ins.md")
    assert page.detections.shape == (2, 21, 200, 5)
    assert (page.rois.shape, page.probs.shape) == ((300, 13), (300, 1))
    assert_identical(torch.cat(page.rois_per_level)[page.idx_restore], page.output.rois())


def test_torchvision_page():
    assert run_page("docs/torchvision.md").results.labels.shape == (1, 100)


def test_accelerate_page():
    torch.manual_seed(0)
    assert type(run_page("docs/accelerate.md").model) is SSD
