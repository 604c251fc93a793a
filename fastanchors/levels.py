"""Which level of a pyramid pools a box."""

from dataclasses import dataclass

from . import _arguments


@dataclass(frozen=True)
class LevelRule:
    """Tells :func:`roi_align` from which level of a pyramid to pool a box, by the box's area.

    The level is ``floor(canonical_level + log2(sqrt(area) / canonical_scale + epsilon) + shift)``,
    limited to the pyramid's levels. Each framework's rule has a constructor of its name.

    Attributes:
        canonical_scale: the side of a box that belongs to ``canonical_level``.
        canonical_level: that level.
        min_level: the number of the first map; by default log2 of its stride.
        epsilon: added before the logarithm.
        shift: added after it.
        plus_one: the legacy rule that a side is ``x2 - x1 + 1``, for the area only.
    """

    canonical_scale: float = 224.0
    canonical_level: int = 4
    min_level: int | None = None
    epsilon: float = 1e-6
    shift: float = 0.0
    plus_one: bool = False

    @classmethod
    def torchvision(cls, canonical_scale: float = 224.0, canonical_level: int = 4) -> "LevelRule":
        """The rule of ``MultiScaleRoIAlign``."""
        return cls(canonical_scale, canonical_level, epsilon=0.0, shift=1e-6)

    @classmethod
    def detectron2(cls, canonical_box_size: float = 224.0, canonical_level: int = 4) -> "LevelRule":
        """The rule of ``ROIPooler``."""
        return cls(canonical_box_size, canonical_level, epsilon=1e-8)

    @classmethod
    def mmdetection(cls, finest_scale: float = 56.0) -> "LevelRule":
        """The rule of ``SingleRoIExtractor``."""
        return cls(finest_scale, 0, 0)

    def op_arguments(self) -> tuple[float, int, int | None, float, float, bool]:
        """The attributes, checked and in order, as the raw ``roi_align`` op takes them."""
        return (
            _arguments.real(self.canonical_scale, "canonical_scale"),
            _arguments.integer(self.canonical_level, "canonical_level"),
            _arguments.optional_integer(self.min_level, "min_level"),
            _arguments.real(self.epsilon, "epsilon"),
            _arguments.real(self.shift, "shift"),
            bool(self.plus_one),
        )


DEFAULT_RULE = LevelRule()
