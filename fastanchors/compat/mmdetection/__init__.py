"""The parts of mmdetection 3 that :func:`fastanchors.accelerate` takes over."""
