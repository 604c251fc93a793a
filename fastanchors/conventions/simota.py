"""The settings that YOLOX and RTMDet give their assigners."""


def simota_settings(rule: str, top_k: int | None, radius: float | None) -> tuple[int, float]:
    """``top_k`` and ``radius``, with the detector's own for one that is None."""
    own_top_k, own_radius = (13, 3.0) if rule == "rtmdet" else (10, 2.5)
    return own_top_k if top_k is None else top_k, own_radius if radius is None else radius
