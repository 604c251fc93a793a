"""Runs a clip through ResNet-18, a feature pyramid, the video RPN and a tube head, and draws tubes.

Nothing is downloaded, so all but the ResNet first learn on generated clips of moving shapes.
"""

import argparse
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import resnet18
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.transforms.functional import to_pil_image
from tqdm import trange

import fastanchors
from fastanchors import BoxCoding, Detections, LevelRule
from fastanchors.video_rpn import VideoRPN, VideoRPNOutput

FRAMES, SIZE, CHANNELS, SHAPES = 3, 96, 32, 2
COLORS = ("red", "lime")
ZOOM = 4
BINS, STRIDES = 5, (4, 8, 16, 32)


class TubeHead(nn.Module):
    """Scores and refines tubes, from the features inside each frame's box."""

    def __init__(self) -> None:
        super().__init__()
        self.coding = BoxCoding.detect_and_track((10, 10, 5, 5))
        self.levels = LevelRule(canonical_scale=96, plus_one=True)
        self.layers = nn.Sequential(
            nn.Flatten(2),
            nn.LayerNorm(CHANNELS * FRAMES * BINS * BINS),
            nn.Linear(CHANNELS * FRAMES * BINS * BINS, 128),
            nn.ReLU(),
            nn.Linear(128, 1 + 4 * FRAMES),
        )

    def forward(self, pyramid: list[Tensor], tubes: Tensor) -> tuple[Tensor, Tensor]:
        """Logits ``[N, K]`` and deltas ``[N, K, 4 * T]`` for tubes ``[N, K, 4 * T]``."""
        maps = pyramid[: len(STRIDES)]
        pooled = fastanchors.roi_align(
            maps, tubes, BINS, STRIDES, levels=self.levels, sampling_ratio=2, frames=FRAMES
        )
        outputs = self.layers(pooled)
        return outputs[..., 0], outputs[..., 1:]


class TubeDetector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stages = {f"layer{stage}": str(stage + 1) for stage in range(1, 5)}
        body = resnet18(weights=None).requires_grad_(False)
        self.backbone = BackboneWithFPN(body, stages, [64, 128, 256, 512], CHANNELS)
        self.rpn = VideoRPN(CHANNELS, FRAMES, start_size=24, nms_thresh=0.6, post_nms_top_n=48)
        self.head = TubeHead()

    def propose(self, clip: Tensor) -> tuple[list[Tensor], VideoRPNOutput]:
        """The backbone takes the frames of ``[T, 3, H, W]`` as a batch, and the rest as time."""
        pyramid = [level.transpose(0, 1).unsqueeze(0) for level in self.backbone(clip).values()]
        return pyramid, self.rpn(pyramid, (SIZE, SIZE))

    def forward(self, clip: Tensor) -> Detections:
        pyramid, output = self.propose(clip)
        proposals = output.proposals
        logits, deltas = self.head(pyramid, proposals.boxes)
        return fastanchors.detections(
            logits.masked_fill(proposals.indices < 0, torch.nan),  # so padding is never selected
            deltas,
            proposals.boxes,
            self.head.coding,
            (SIZE, SIZE),
            activation="sigmoid",
            clip=True,
            iou_threshold=0.2,
            max_output=SHAPES,
            frames=FRAMES,
        )


def make_clip() -> tuple[Tensor, Tensor]:
    """Two ellipses that drift over noise: frames ``[T, 3, H, W]`` and tubes ``[G, 4 * T]``."""
    clip = 0.2 * torch.rand(FRAMES, 3, SIZE, SIZE)
    radii = 9 + 6 * torch.rand(SHAPES, 1, 2)
    steps = torch.arange(FRAMES).view(1, FRAMES, 1) - (FRAMES - 1) / 2
    offset = functional.normalize(torch.randn(1, 1, 2), dim=2) * (20 + 9 * torch.rand(()))
    middles = SIZE / 2 + torch.cat([offset, -offset])  # on opposite sides, so that they stay apart
    centers = middles + steps * (8 * torch.rand(SHAPES, 1, 2) - 4)
    pixels = torch.stack(torch.meshgrid(*[torch.arange(SIZE)] * 2, indexing="xy"), -1)
    for path, radius in zip(centers, radii):
        inside = ((pixels - path.view(FRAMES, 1, 1, 2)) / radius).norm(dim=-1) < 1
        clip = torch.where(inside.unsqueeze(1), 0.5 + 0.5 * torch.rand(3, 1, 1), clip)
    return clip, torch.cat([centers - radii, centers + radii], 2).flatten(1)


def rows(maps: list[Tensor], columns: int) -> Tensor:
    """One image's maps as ``[P, columns]``, in the anchors' order."""
    return torch.cat([level.permute(0, 2, 3, 1).reshape(-1, columns) for level in maps])


def stage_loss(
    logits: Tensor, deltas: Tensor, anchors: Tensor, coding: BoxCoding, tubes: Tensor
) -> Tensor:
    """The RPN's anchors and the head's proposals are matched and trained alike."""
    matches, _ = fastanchors.match_anchors(
        anchors, tubes, 0.5, 0.4, force="low_quality", plus_one=True, frames=FRAMES
    )
    matched, background = matches >= 0, matches == fastanchors.BACKGROUND
    targets = fastanchors.encode_boxes(
        tubes[matches[matched]], anchors[matched], coding, frames=FRAMES
    )
    return (
        functional.softplus(-logits[matched]).mean()
        + 4 * functional.softplus(logits[background]).sum() / background.sum().clamp(min=1)
        + 4 * functional.l1_loss(deltas[matched], targets)
    )


def loss(model: TubeDetector, clip: Tensor, tubes: Tensor) -> Tensor:
    pyramid, output = model.propose(clip)
    sizes = [level.shape[2:] for level in output.objectness]
    anchors = fastanchors.grid_anchors(model.rpn.grid, sizes)
    raw = rows(output.objectness, 1), rows(output.deltas, 4 * FRAMES)
    # With the true tubes among its proposals, the head has positives from the first step.
    proposals = torch.cat([output.proposals.per_image()[0].boxes, tubes])
    logits, deltas = model.head(pyramid, proposals[None])
    of_head = stage_loss(logits[0], deltas[0], proposals, model.head.coding, tubes)
    return stage_loss(*raw, anchors, model.rpn.coding, tubes) + of_head / 4


def train(model: TubeDetector, steps: int) -> None:
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in trange(steps, desc="training"):
        optimizer.zero_grad()
        loss(model, *make_clip()).backward()
        optimizer.step()
        schedule.step()


def draw(clip: Tensor, tubes: Tensor, scores: Tensor, path: Path) -> None:
    """The frames side by side. A tube has one colour in all of them."""
    side, gap = SIZE * ZOOM, 8
    sheet = Image.new("RGB", (FRAMES * (side + gap) - gap, side), "white")
    for frame, pixels in enumerate(clip):
        picture = to_pil_image(pixels).resize((side, side))
        pen = ImageDraw.Draw(picture)
        for tube, score, color in zip(tubes, scores, COLORS):
            box = (tube.view(FRAMES, 4)[frame] * ZOOM).tolist()
            pen.rectangle(box, outline=color, width=2)
            pen.text((box[0], max(box[1] - 12, 0)), f"{score:.2f}", fill=color)
        sheet.paste(picture, (frame * (side + gap), 0))
    sheet.save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500, help="training steps, one clip each")
    parser.add_argument("--output", type=Path, default=Path("tubes.png"))
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error(f"--steps must be at least 1, got {arguments.steps}")
    arguments.output.parent.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    clip, _ = make_clip()
    model = TubeDetector()
    train(model, arguments.steps)
    with torch.no_grad():
        best = model.eval()(clip).per_image()[0]
    draw(clip, best.boxes, best.scores, arguments.output)
    print(f"drew the best {len(best.boxes)} tubes in {arguments.output}")


if __name__ == "__main__":
    main()
