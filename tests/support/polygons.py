"""Two oracles for the overlap of rotated boxes that share nothing with our formula: shapely, and
clipping in exact fractions. Rows are (cx, cy, w, h, degrees clockwise)."""

import math
from fractions import Fraction

import shapely
import torch


def _corners(row, origin):
    x, y, width, height = (Fraction(value) for value in row[:4])
    x, y = x - Fraction(origin[0]), y - Fraction(origin[1])
    cos, sin = (Fraction(f(math.radians(row[4]))) for f in (math.cos, math.sin))
    halves = [(p * width / 2, q * height / 2) for p, q in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    return [(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in halves]


def _edges(points):
    return zip(points, points[1:] + points[:1])


def by_fractions(first, second):
    """The area that two lists of corners share, by Sutherland and Hodgman's clipping."""
    for (x0, y0), (x1, y1) in _edges(second):
        depths = [(x1 - x0) * (y - y0) - (y1 - y0) * (x - x0) for x, y in first]
        inside = []
        for (p, q), (d, e) in zip(_edges(first), _edges(depths)):
            if d >= 0:
                inside.append(p)
            if d * e < 0:
                inside.append(tuple(u + (v - u) * d / (d - e) for u, v in zip(p, q)))
        first = inside
    return float(sum(p[0] * q[1] - q[0] * p[1] for p, q in _edges(first)) / 2)


def by_shapely(first, second):
    """Without a grid to round to, shapely now and then gives 0 for boxes that share edges."""
    a, b = (shapely.Polygon([tuple(map(float, p)) for p in points]) for points in (first, second))
    return shapely.intersection(a, b, grid_size=1e-12 * (a.length + b.length)).area


def overlaps(oracle, first, second):
    """IoU, IoS and IoF of aligned rows, in float64."""
    pairs = zip(first.tolist(), second.tolist())
    areas = [oracle(_corners(a, origin=a), _corners(b, origin=a)) for a, b in pairs]
    shared = torch.tensor(areas, dtype=torch.float64)
    a, b = (rows[:, 2:4].double().prod(1) for rows in (first, second))
    return {"iou": shared / (a + b - shared), "ios": shared / a.minimum(b), "iof": shared / a}
