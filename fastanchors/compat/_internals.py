"""All that ``compat`` uses of the package's private modules, but for ``_takeover``."""

# ruff: noqa: F401
from fastanchors._arguments import (
    check_format,
    integer,
    integers,
    is_sequence,
    real,
    reals,
    refuse_channels_first,
    refuse_shape,
    refuse_tracing,
    tensor,
    working_dtype,
)
from fastanchors._groups import places_in_groups
from fastanchors._overlap import Rotation
from fastanchors._registration import storable
from fastanchors._rois import joined_boxes, roi_rows
