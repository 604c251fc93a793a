"""Compiles one of torchvision's detectors into a package that detect.cpp runs."""

import argparse

import torch
import torchvision

import fastanchors
from fastanchors.compat.torchvision import Padded


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", help="the file to write, such as detector.pt2")
    parser.add_argument("--model", default="ssdlite320_mobilenet_v3_large")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args(arguments)

    model = torchvision.models.get_model(given.model, weights="DEFAULT").eval().to(given.device)
    images = [torch.rand(3, 480, 640, device=given.device)]
    any_size = [{1: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}]
    with torch.no_grad():
        padded = Padded(fastanchors.accelerate(model))
        program = torch.export.export(padded, (images,), dynamic_shapes=(any_size,))
        torch._inductor.aoti_compile_and_package(program, package_path=given.package)


if __name__ == "__main__":
    main()
