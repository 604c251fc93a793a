#include "core/assign_levels.h"

#include "cpu/common/tiles.h"
#include "cpu/kernels.h"

namespace fastanchors::FA_ISA {

template <class Real>
void assign_levels(const AssignLevelsParams<Real>& params, Runtime& runtime) {
  const int64_t columns = 4 * params.frames;
  for_each_tile(runtime, params.images, params.rows, columns, 0.5, [&] {
    return [&, spare = Scratch<Real>()](const Tile& tile) mutable {
      const Real* boxes =
          read_rows(params.boxes, tile.image, tile.first, tile.rows, columns, spare);
      int64_t* out = params.out + tile.image * params.rows + tile.first;
      for_each_vector<Real>(tile.rows, [&](int64_t, auto lane) FA_BODY {
        const Vec<Real> levels = fractional_level<Vec<Real>>(params, [&](int frame) {
          return load_boxes<Real>([&](int i) { return boxes + lane(i) * columns + 4 * frame; });
        });
        for (int i = 0; i < kLanes<Real>; ++i) out[lane(i)] = int64_t(levels[i]);
      });
    };
  });
}

FA_INSTANTIATE(assign_levels);

}  // namespace fastanchors::FA_ISA
