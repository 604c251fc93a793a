"""A region proposal network over a 3D feature pyramid, which proposes tubes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor, nn

from . import _arguments
from ._ops.detections import proposals
from ._registration import storable
from ._rois import roi_rows
from .coding import BoxCoding
from .engine import Detections
from .grid import AnchorGrid

__all__ = ["VideoRPN", "VideoRPNOutput"]

_LEVELS = range(2, 7)


@storable("fastanchors.video_rpn")
class VideoRPNOutput(NamedTuple):
    """The head's raw maps, one per level, and the tubes made from them.

    Attributes:
        objectness: logits ``[N, A, H, W]``.
        deltas: ``[N, A * T * 4, H, W]``, with channel ``(a * T + t) * 4 + k``.
        visibility: logits ``[N, A * T, H, W]``, with channel ``a * T + t``.
        proposals: each image's best tubes, with probabilities as scores and without gradients.
    """

    objectness: list[Tensor]
    deltas: list[Tensor]
    visibility: list[Tensor]
    proposals: Detections

    def rois(self) -> Tensor:
        """The tubes as ``[R, 1 + 4 * T]`` rows, the image's number first, for ``distribute``."""
        return roi_rows(self.proposals)[0]


class VideoRPN(nn.Module):
    """Detect-and-Track's RPN for levels 2 to 6. With one frame it is the ordinary FPN RPN.

    One head serves all levels: a 3D convolution with ReLU, time folded into the channels, then 1x1
    convolutions. Level l has stride ``2 ** l`` and anchors of size ``start_size * 2 ** (l - 2)``.
    For training targets, use the attributes ``grid`` and ``coding``.

    Args:
        channels: of each level's features.
        frames: T, the frames of a clip.
        time_kernel: the 3D convolution's extent in time, odd. By default 3, or 1 for one frame.
        start_size: the anchor size of level 2.
        aspect_ratios: the A anchors of a cell, as height over width.
        pre_nms_top_n: the candidates taken from each level of each image.
        post_nms_top_n: the tubes returned for each image. With None for either, there is no limit.
        nms_thresh: a tube goes when its mean IoU with a kept one of its level is above it.
        min_size: the smallest side that a tube may have in any frame.
    """

    def __init__(
        self,
        channels: int,
        frames: int = 3,
        *,
        time_kernel: int | None = None,
        start_size: float = 32,
        aspect_ratios: Sequence[float] = (0.5, 1, 2),
        pre_nms_top_n: int | None = 1000,
        post_nms_top_n: int | None = 1000,
        nms_thresh: float = 0.7,
        min_size: float = 0,
    ) -> None:
        super().__init__()
        channels = _arguments.integer(channels, "channels")
        frames = _arguments.integer(frames, "frames")
        if frames < 1:
            raise ValueError(f"frames must be at least 1, got {frames}")
        if time_kernel is None:
            time_kernel = 3 if frames > 1 else 1
        time_kernel = _arguments.integer(time_kernel, "time_kernel")
        if time_kernel < 1 or time_kernel % 2 != 1:
            raise ValueError(f"time_kernel must be a positive odd number, got {time_kernel}")
        self.grid = AnchorGrid.detectron(
            [2**level for level in _LEVELS],
            [start_size * 2 ** (level - 2) for level in _LEVELS],
            [aspect_ratios],
            frames,
        )
        self.coding = BoxCoding.detect_and_track()
        self.pre_nms_top_n = pre_nms_top_n
        self.post_nms_top_n = post_nms_top_n
        self.nms_thresh = nms_thresh
        self.min_size = min_size

        anchors = len(self.grid.cells[0])
        self.conv = nn.Conv3d(
            channels, channels, (time_kernel, 3, 3), padding=(time_kernel // 2, 1, 1)
        )
        self.objectness = nn.Conv2d(channels * frames, anchors, 1)
        self.deltas = nn.Conv2d(channels * frames, anchors * frames * 4, 1)
        self.visibility = nn.Conv2d(channels * frames, anchors * frames, 1)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weights from a normal distribution of deviation 0.01, and zeroes the biases."""
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            else:
                nn.init.normal_(parameter, std=0.01)

    def forward(
        self, features: Sequence[Tensor] | Mapping[str, Tensor], image_sizes: _arguments.ImageSizes
    ) -> VideoRPNOutput:
        """Runs the head and proposes tubes.

        Args:
            features: five levels, finest first, each ``[N, channels, T, H, W]``. For one frame,
                ``[N, channels, H, W]`` will do.
            image_sizes: as for :func:`proposals`.
        """
        levels = list(features.values() if isinstance(features, Mapping) else features)
        if len(levels) != len(_LEVELS):
            raise ValueError(f"features must be the 5 levels from 2 to 6, got {len(levels)}")
        hidden = [self.conv(self._clip(level)).relu().flatten(1, 2) for level in levels]
        objectness = [self.objectness(level) for level in hidden]
        deltas = [self.deltas(level) for level in hidden]
        tubes = proposals(
            objectness,
            deltas,
            self.grid,
            self.coding,
            image_sizes,
            activation="sigmoid",
            top_k=self.pre_nms_top_n,
            min_size=self.min_size,
            center_inside=True,
            iou_threshold=self.nms_thresh,
            max_output=self.post_nms_top_n,
        )
        visibility = [self.visibility(level) for level in hidden]
        return VideoRPNOutput(objectness, deltas, visibility, tubes)

    def _clip(self, level: Tensor) -> Tensor:
        clip = level.unsqueeze(2) if level.dim() == 4 else level
        expected = self.conv.in_channels, self.grid.frames
        if clip.dim() != 5 or clip.shape[1:3] != expected:
            raise ValueError(
                f"each level of features must be [N, {expected[0]}, {expected[1]}, H, W], got "
                f"{list(level.shape)}"
            )
        return clip
