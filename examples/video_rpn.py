"""Runs a clip through ResNet-18 and a feature pyramid into the video RPN, and draws its tubes.

Nothing is downloaded, so the pyramid and the RPN first learn on generated clips of moving shapes.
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
from fastanchors.compat.detect_and_track import distribute
from fastanchors.video_rpn import VideoRPN, VideoRPNOutput

FRAMES, SIZE, CHANNELS, SHAPES = 3, 96, 32, 2
COLORS = ("red", "lime")
ZOOM = 4


class TubeProposer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stages = {f"layer{stage}": str(stage + 1) for stage in range(1, 5)}
        body = resnet18(weights=None).requires_grad_(False)
        self.pyramid = BackboneWithFPN(body, stages, [64, 128, 256, 512], CHANNELS)
        self.rpn = VideoRPN(CHANNELS, FRAMES, start_size=24, nms_thresh=0.2, post_nms_top_n=100)

    def forward(self, clip: Tensor) -> VideoRPNOutput:
        """The pyramid takes the frames of ``[T, 3, H, W]`` as a batch, and the RPN as time."""
        levels = [level.transpose(0, 1).unsqueeze(0) for level in self.pyramid(clip).values()]
        output: VideoRPNOutput = self.rpn(levels, (SIZE, SIZE))
        return output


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


def rpn_loss(rpn: VideoRPN, output: VideoRPNOutput, tubes: Tensor) -> Tensor:
    anchors = fastanchors.grid_anchors(rpn.grid, [level.shape[2:] for level in output.objectness])
    frames = rpn.grid.frames
    matches, _ = fastanchors.match_anchors(
        anchors, tubes, 0.5, 0.4, force="low_quality", plus_one=True, frames=frames
    )
    matched, background = matches >= 0, matches == fastanchors.BACKGROUND
    targets = fastanchors.encode_boxes(
        tubes[matches[matched]], anchors[matched], rpn.coding, frames=frames
    )
    logits = rows(output.objectness, 1)
    return (
        functional.softplus(-logits[matched]).mean()
        + 4 * functional.softplus(logits[background]).mean()
        + 4 * functional.l1_loss(rows(output.deltas, 4 * FRAMES)[matched], targets)
    )


def train(model: TubeProposer, steps: int) -> None:
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in trange(steps, desc="training"):
        clip, tubes = make_clip()
        optimizer.zero_grad()
        rpn_loss(model.rpn, model(clip), tubes).backward()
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
    model = TubeProposer()
    train(model, arguments.steps)
    with torch.no_grad():
        output = model.eval()(clip)
    per_level, _ = distribute(output.rois(), 2, 5)
    print("tubes for levels 2 to 5:", [len(level) for level in per_level])
    best = output.proposals.per_image()[0]
    draw(clip, best.boxes[:SHAPES], best.scores[:SHAPES], arguments.output)
    print(f"drew the best {SHAPES} in {arguments.output}")


if __name__ == "__main__":
    main()
