// Runs a package from package.py on an image, without Python. It prints a line for each detection:
// label, score, x1, y1, x2, y2.
#include <ATen/ops/empty.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string>

namespace {

// A binary PPM file as [3, H, W] bytes. A real program would use its own image library.
at::Tensor read_image(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string magic;
  int width = 0, height = 0, brightest = 0;
  file >> magic >> width >> height >> brightest;
  if (magic != "P6" || width <= 0 || height <= 0 || brightest != 255) {
    throw std::runtime_error(path + " must be a binary PPM file of 8 bits, without comments");
  }
  const at::Tensor pixels = at::empty({height, width, 3}, at::kByte);
  if (!file.ignore().read(static_cast<char*>(pixels.data_ptr()), pixels.numel())) {
    throw std::runtime_error(path + " ends before its last pixel");
  }
  return pixels.permute({2, 0, 1});
}

void detect(const std::string& package, const std::string& image_path) {
  const at::Tensor pixels = read_image(image_path);
  torch::inductor::AOTIModelPackageLoader model(package);
  const at::Device device(model.get_metadata().at("AOTI_DEVICE_KEY"));

  // A package takes and gives its tensors in one flat list, in the order of the Python values.
  const at::Tensor image = pixels.to(device).to(at::kFloat).div(255).contiguous();
  const std::vector<at::Tensor> results = model.run({image});
  const at::Tensor boxes = results[0][0].cpu(), scores = results[1][0].cpu();
  const at::Tensor labels = results[2][0].cpu();
  const int64_t count = results[3][0].item<int64_t>();

  for (int64_t row = 0; row < count; ++row) {
    std::printf("%d %.7f", labels[row].item<int>(), scores[row].item<double>());
    for (int side = 0; side < 4; ++side) std::printf(" %.3f", boxes[row][side].item<double>());
    std::printf("\n");
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) {
    std::fprintf(stderr, "usage: detect PACKAGE.pt2 IMAGE.ppm\n");
    return 2;
  }
  // Otherwise a package trusts its inputs to have the sizes that it was compiled for.
  setenv("AOTI_RUNTIME_CHECK_INPUTS", "1", 0);
  try {
    detect(arguments[1], arguments[2]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
