"""examples/cpp, built and run as docs/deployment.md says, on a small SSD with free image sizes."""

import runpy
import subprocess

import torch
import torchvision
from torchvision.transforms.functional import to_pil_image

import fastanchors

from ..compat.test_torchvision_graphs import sparse
from ..compat.test_torchvision_models import assert_same_detections
from ..support import detectors
from ..support.pages import ROOT

EXAMPLE = ROOT / "examples" / "cpp"


def build(folder, cuda):
    prefixes = f"{torch.utils.cmake_prefix_path};{fastanchors.cmake_prefix_path}"
    options = [f"-DCMAKE_PREFIX_PATH={prefixes}", f"-DWITH_CUDA={cuda}"]
    subprocess.run(["cmake", "-S", EXAMPLE, "-B", folder, "-G", "Ninja", *options], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    return folder / "detect"


def parsed(text):
    rows = torch.tensor([[float(word) for word in line.split()] for line in text.splitlines()])
    return {"boxes": rows[:, 2:], "scores": rows[:, 1], "labels": rows[:, 0].long()}


def test_the_program_gives_the_stock_models_detections(where, tmp_path, monkeypatch):
    program = build(tmp_path / "build", where.type == "cuda")
    libraries = subprocess.check_output(["ldd", program], text=True)
    names = [line.split()[0] for line in libraries.splitlines()]
    assert "libfastanchors.so" in names and not [name for name in names if "python" in name]

    stock, model = sparse("ssd")
    monkeypatch.setattr(
        torchvision.models, "get_model", lambda *_, **__: fastanchors.restore(model)
    )
    package, file = tmp_path / "detector.pt2", tmp_path / "image.ppm"
    runpy.run_path(EXAMPLE / "package.py")["main"]([str(package), "--device", where.type])

    def run():
        return subprocess.run([program, package, file], capture_output=True, text=True)

    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    for image in detectors.images():
        pixels = (255 * image).byte()
        to_pil_image(pixels).save(file)
        finished = run()
        assert finished.returncode == 0, finished.stderr
        assert_same_detections([parsed(finished.stdout)], stock([pixels / 255]))

    file.write_bytes(file.read_bytes()[:-1])
    finished = run()
    assert finished.returncode == 1 and "ends before its last pixel" in finished.stderr
