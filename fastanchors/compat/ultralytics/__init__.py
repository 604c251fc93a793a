"""The parts of ultralytics' YOLO models that :func:`fastanchors.accelerate` takes over."""
