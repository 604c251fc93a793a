"""Trains a tiny SSD to find generated shapes, and draws its detections on new images.

    python examples/train_ssd.py

The priors, the loss and the detections come from fastanchors. The rest is plain PyTorch.
"""

import argparse
import random
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image, ImageDraw
from torch import Tensor, nn
from tqdm import trange

import fastanchors as fa
from fastanchors.compat.ssd import MultiBoxLoss

SIZE = 96
STRIDES = (8, 16, 32)
PRIORS_PER_CELL = 4
CLASSES = ("background", "box", "disc", "triangle")
MAX_SHAPES = 4
NEGATIVES_PER_POSITIVE = 3
CODING = fa.BoxCoding.ssd()


class Batch(NamedTuple):
    images: Tensor  # [N, 3, SIZE, SIZE] in [0, 1]
    boxes: Tensor  # [N, MAX_SHAPES, 4] as fractions of the image; rows of zeros are padding
    labels: Tensor  # [N, MAX_SHAPES]


class TinySSD(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            [
                nn.Sequential(conv(3, 16, 2), conv(16, 24, 2), conv(24, 48, 2), conv(48, 48, 1)),
                nn.Sequential(conv(48, 64, 2), conv(64, 64, 1)),
                conv(64, 64, 2),
            ]
        )
        channels = PRIORS_PER_CELL * (4 + len(CLASSES))
        self.heads = nn.ModuleList(nn.Conv2d(c, channels, 3, padding=1) for c in (48, 64, 64))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Class logits ``[N, P, C]`` and deltas ``[N, P, 4]``, in the priors' order."""
        hidden, levels = images.contiguous(memory_format=torch.channels_last), []
        for stage, head in zip(self.stages, self.heads):
            hidden = stage(hidden)
            levels.append(head(hidden).permute(0, 2, 3, 1).flatten(1))
        rows = torch.cat(levels, 1).unflatten(1, (-1, 4 + len(CLASSES)))
        return rows[..., 4:], rows[..., :4]


def conv(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


def make_priors() -> Tensor:
    min_sizes, max_sizes = fa.ssd_sizes(SIZE, len(STRIDES), s_min=0.18, s_max=0.5)
    maps = [SIZE // stride for stride in STRIDES]
    return fa.ssd_priors(SIZE, maps, STRIDES, min_sizes, max_sizes, [[2]] * len(STRIDES))


def make_batch(count: int, rng: random.Random) -> Batch:
    """Bright shapes that do not touch, on dark backgrounds."""
    pixels = bytearray()
    boxes = torch.zeros(count, MAX_SHAPES, 4)
    labels = torch.zeros(count, MAX_SHAPES, dtype=torch.int64)
    for index in range(count):
        image = Image.new("RGB", (SIZE, SIZE), tuple(rng.choices(range(80), k=3)))
        pen = ImageDraw.Draw(image)
        for slot, (x1, y1, x2, y2) in enumerate(place_shapes(rng)):
            label, color = rng.randrange(1, len(CLASSES)), tuple(rng.choices(range(90, 256), k=3))
            if CLASSES[label] == "box":
                pen.rectangle((x1, y1, x2 - 1, y2 - 1), color)
            elif CLASSES[label] == "disc":
                pen.ellipse((x1, y1, x2 - 1, y2 - 1), color)
            else:
                pen.polygon([(x1, y2 - 1), (x2 - 1, y2 - 1), ((x1 + x2) // 2, y1)], color)
            boxes[index, slot], labels[index, slot] = torch.tensor([x1, y1, x2, y2]), label
        pixels += image.tobytes()
    images = torch.frombuffer(pixels, dtype=torch.uint8).view(count, SIZE, SIZE, 3)
    return Batch(images.permute(0, 3, 1, 2) / 255, boxes / SIZE, labels)


def place_shapes(rng: random.Random) -> list[tuple[int, int, int, int]]:
    placed: list[tuple[int, int, int, int]] = []
    for _ in range(3 * MAX_SHAPES):
        side, stretch = rng.uniform(16, 42), rng.uniform(0.8, 1.25)
        width, height = round(side * stretch), round(side / stretch)
        x, y = rng.randint(0, SIZE - width), rng.randint(0, SIZE - height)
        if all(x > x2 or y > y2 or x + width < x1 or y + height < y1 for x1, y1, x2, y2 in placed):
            placed.append((x, y, x + width, y + height))
    return placed[:MAX_SHAPES]


def train(model: TinySSD, priors: Tensor, steps: int) -> None:
    rng = random.Random(0)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=steps)
    criterion = MultiBoxLoss(len(CLASSES), 0.5, True, 0, True, NEGATIVES_PER_POSITIVE, 0.5, False)
    model.train()
    progress = trange(steps, desc="training")
    for _ in progress:
        batch = make_batch(16, rng)
        logits, deltas = model(batch.images)
        targets = torch.cat([batch.boxes, batch.labels[..., None] - 1], 2)
        box_loss, class_loss = criterion((deltas, logits, priors), targets)
        loss = box_loss + class_loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)


@torch.no_grad()
def detect(model: TinySSD, priors: Tensor, images: Tensor) -> fa.Detections:
    logits, deltas = model.eval()(images)
    return fa.detections(
        logits,
        deltas,
        priors,
        CODING,
        (SIZE, SIZE),
        activation="softmax",
        background=0,
        score_threshold=0.5,
        scale_to_image=True,
        clip=True,
        iou_threshold=0.45,
        max_output=20,
    )


def count_found(found: fa.Detections, batch: Batch) -> int:
    """How many shapes have a detection of their class with an IoU of 0.5 or more."""
    matches, _ = fa.match_anchors(batch.boxes * SIZE, found.boxes, 0.5)
    labels = found.labels.gather(1, matches.clamp(min=0))
    return int(((matches >= 0) & (labels == batch.labels)).sum())


def draw(images: Tensor, found: fa.Detections, columns: int = 4, zoom: int = 3) -> Image.Image:
    side = SIZE * zoom
    sheet = Image.new("RGB", (columns * side, len(images) // columns * side))
    for index, (image, shapes) in enumerate(zip(images, found.per_image())):
        pixels = bytes((image * 255).byte().permute(1, 2, 0).flatten().tolist())
        tile = Image.frombytes("RGB", (SIZE, SIZE), pixels).resize((side, side))
        pen = ImageDraw.Draw(tile)
        for box, score, label in zip((shapes.boxes * zoom).tolist(), shapes.scores, shapes.labels):
            pen.rectangle(box, outline="white", width=2)
            caption = f"{CLASSES[label]} {score:.2f}"
            pen.text((box[0] + 4, box[1] + 3), caption, stroke_width=1, stroke_fill="black")
        sheet.paste(tile, (index % columns * side, index // columns * side))
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a tiny SSD on generated shapes.")
    parser.add_argument("--steps", type=int, default=1000, help="batches of 16 images to train on")
    parser.add_argument("--output", type=Path, default=Path("shapes.png"), help="the picture")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error(f"--steps must be at least 1, got {arguments.steps}")
    arguments.output.parent.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    model, priors = TinySSD(), make_priors()
    train(model, priors, arguments.steps)

    unseen = make_batch(200, random.Random(1))
    found = detect(model, priors, unseen.images)
    print(
        f"found {count_found(found, unseen)} of {int(unseen.labels.count_nonzero())} shapes in "
        f"{len(unseen.images)} new images, with {int(found.counts.sum())} detections"
    )
    draw(unseen.images[:8], found).save(arguments.output)
    print(f"wrote {arguments.output}")


if __name__ == "__main__":
    main()
