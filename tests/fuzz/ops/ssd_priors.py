from ...support.problems import pick
from ...support.raw import RawCall
from .. import draw

OPS = ["ssd_priors", "ssd_priors.pairs"]


def valid_call(rng, name):
    levels, sides = rng.integers(4), 2 if name.endswith("pairs") else 1
    image_size = rng.integers(1, 600, 2).tolist()
    arguments = {
        "image_size": image_size if sides == 2 else image_size[0],
        "feature_maps": rng.integers(4, size=levels * sides).tolist(),
        "steps": rng.uniform(1, 200, levels * sides).tolist(),
        "min_sizes": rng.uniform(1, 300, levels).tolist(),
        "max_sizes": rng.uniform(1, 600, levels * rng.integers(2)).tolist(),
        "aspect_ratios": [rng.uniform(0.2, 4, rng.integers(3)).tolist() for _ in range(levels)],
        "clip": rng.random() < 0.5,
        "offset": pick(rng, 0.0, 0.5, -0.3),
    }
    return RawCall(name, arguments | draw.factory_options(rng))
