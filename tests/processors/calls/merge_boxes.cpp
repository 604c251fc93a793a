#include "core/merge_boxes.h"

#include "../calls.h"

namespace fastanchors::calls {

template <class Real>
void merge_boxes(Calls<Real>& c) {
  MergeBoxesParams<Real> p{c.scored_boxes(1000)};
  p.places = c.size(100);
  std::vector<int64_t> leaders(p.places);
  for (int64_t& leader : leaders) leader = c.draw.below(int32_t(p.count) + 1) - 1;
  p.indices = {{leaders.data(), DType::Int64}, 0, 1, 0};
  p.extra_columns = 1 + c.draw.below(6);
  p.extras = c.draw.uniform(c.images, p.count, p.extra_columns, 0, 100);
  p.threshold = Real(c.draw.between(0, 0.7));
  p.voting = c.draw.below(2);
  p.box = MergedBox(c.draw.below(3));
  p.scoring = MergedScore(c.draw.below(7));
  p.beta = 0.5;
  const int64_t rows = c.images * p.places;
  p.out_boxes = c.reals(rows * p.geometry.columns());
  p.out_scores = c.reals(rows);
  p.out_extras = c.reals(rows * p.extra_columns);
  p.out_indices = c.integers(rows);
  p.out_leaders = c.integers(c.images * p.count);
  p.out_counts = c.integers(c.images);
  c.kernels.merge_boxes(p, c.draw);
}

FA_INSTANTIATE(merge_boxes);

}  // namespace fastanchors::calls
