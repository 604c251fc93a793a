#include "cpu/index/center_grid.h"

#include <utility>

namespace fastanchors::FA_ISA {
namespace {

// A query pays for each row that it visits, and for each needless point in it. The two balance when
// a square of a row's height holds about this many points, whatever the vicinity's size.
constexpr double kPointsPerSquare = 32;
constexpr int64_t kPointsPerCell = 4;

// Beyond this, outliers or distant clusters have squeezed the points into few cells.
constexpr int64_t kCrowded = 512;

template <class Real>
std::pair<Real, Real> extremes(const Real* values, int64_t count) {
  Vec<Real> low = load(values), high = low;
  for (int64_t at = kLanes<Real>; at < count; at += kLanes<Real>) {
    low = min_of(low, load(values + at));
    high = max_of(high, load(values + at));
  }
  return {least(low), greatest(high)};
}

}  // namespace

template <class Real>
void CenterGrid<Real>::Axis::divide_evenly(Real low, Real high, int64_t count) {
  // A float counts exactly up to here.
  cells = int32_t(std::min<int64_t>(count, 1 << 24));
  origin = low;
  scale = Real(cells) / (high - low);
  if (!(scale > 0 && scale < infinity<Real>())) {
    cells = 1;
    scale = 0;
  }
  last = Real(cells - 1);
}

template <class Real>
void CenterGrid<Real>::Axis::divide_by_quantiles(const Real* values, int64_t size, int64_t count) {
  constexpr int64_t kPerCell = 4;
  std::vector<Real> sample(kPerCell * count);
  for (size_t i = 0; i < sample.size(); ++i) sample[i] = values[i * 2654435761u % size];
  std::sort(sample.begin(), sample.end());
  for (size_t i = kPerCell; i < sample.size(); i += kPerCell) edges.push_back(sample[i]);
  cells = int32_t(count);
}

template <class Real>
int64_t CenterGrid<Real>::count_cells(const uint32_t* cells, int64_t count) {
  const int64_t total = int64_t(x_.cells) * y_.cells;
  uint32_t* sizes = starts_.reserve(total + 1) + 1;
  std::fill_n(sizes, total, 0);
  int64_t pairs = 0;
  for (int64_t i = 0; i < count; ++i) pairs += sizes[cells[i]]++;
  return 2 * pairs / count;
}

template <class Real>
void CenterGrid<Real>::build(const Real* x, const Real* y, int64_t count, uint32_t first_place,
                             uint32_t* places) {
  const auto [left, right] = extremes(x, count);
  const auto [top, bottom] = extremes(y, count);
  const int64_t total = divide_up(count, kPointsPerCell);
  const double squares = double(count) / kPointsPerSquare;
  const double rows = std::sqrt(squares * (double(bottom) - top) / (double(right) - left));
  y_.divide_evenly(top, bottom, rows > 1 ? int64_t(std::min(rows, squares + 1)) : 1);
  x_.divide_evenly(left, right, divide_up(total, y_.cells));

  uint32_t* cells = places;
  const Axis across = x_, down = y_;
  for (int64_t at = 0; at < count; at += kLanes<Real>) {
    const auto column = __builtin_convertvector(across.position(load(x + at)), Int32s<Real>);
    const auto row = __builtin_convertvector(down.position(load(y + at)), Int32s<Real>);
    store(cells + at, row * across.cells + column);
  }
  if (count_cells(cells, count) > kCrowded) {
    const int64_t side = int64_t(std::sqrt(squares)) + 2;
    y_.divide_by_quantiles(y, count, side);
    x_.divide_by_quantiles(x, count, 2 * side);
    for (int64_t i = 0; i < count; ++i) cells[i] = y_.cell(y[i]) * x_.cells + x_.cell(x[i]);
    count_cells(cells, count);
  }

  // Entry c + 1 goes from cell c's size to its start and then, as it is filled, to its end.
  uint32_t* next = starts_.data() + 1;
  starts_[0] = first_place;
  for (int64_t cell = 0, end = int64_t(x_.cells) * y_.cells; cell < end; ++cell) {
    first_place += std::exchange(next[cell], first_place);
  }
  for (int64_t i = 0; i < count; ++i) places[i] = next[cells[i]]++;
}

template class CenterGrid<float>;
template class CenterGrid<double>;

}  // namespace fastanchors::FA_ISA
