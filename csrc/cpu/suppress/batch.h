#pragma once

#include <vector>

#include "cpu/common/parallel.h"
#include "cpu/select/ranked.h"

namespace fastanchors::FA_ISA {

// Every image's kept boxes, held until the outputs' size is known.
template <class Real>
class Batch {
 public:
  // `of_image(image)` gives one's. Images beyond `images` have none.
  template <class OfImage>
  Batch(int64_t images, double nanoseconds, Runtime& runtime, OfImage of_image) : kept_(images) {
    const int64_t threads = images > 1 ? threads_for(runtime, nanoseconds) : 1;
    run_tasks(runtime, threads, images, [&](int64_t image) { kept_[image] = of_image(image); });
  }

  const Ranked<Real>& operator[](int64_t image) const {
    return image < int64_t(kept_.size()) ? kept_[image] : none_;
  }

  int64_t largest() const {
    int64_t size = 0;
    for (const Ranked<Real>& kept : kept_) size = std::max(size, kept.size);
    return size;
  }

 private:
  std::vector<Ranked<Real>> kept_;
  Ranked<Real> none_;
};

}  // namespace fastanchors::FA_ISA
