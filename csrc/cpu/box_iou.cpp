// The matrix is filled a tile at a time. A tile's columns lie in vectors, and each row sweeps them.
// Rotated boxes are costly, so only those whose hulls meet are compared, and where these are few
// they are first gathered into full vectors.
#include "core/box_iou.h"

#include <utility>

#include "cpu/common/pages.h"
#include "cpu/common/rotated_rows.h"
#include "cpu/common/rows.h"
#include "cpu/common/tiles.h"
#include "cpu/kernels.h"

namespace fastanchors::FA_ISA {
namespace {

// The most quads in a tile's rows, and in its columns.
constexpr int64_t kTileHeight = 512, kTileWidth = 2048;
constexpr int64_t kAhead = 1024;  // values

// So few columns would leave most lanes idle, so the rows of a narrow matrix lie in vectors
// instead.
template <class Real>
bool is_narrow(const BoxIouParams<Real>& params) {
  return !params.geometry.is_rotated() && 2 * params.columns <= kLanes<Real>;
}

// Some consecutive rows of an input, as quads. `Count` is a row's quads, or 0 if that may vary. A
// known one spares a product for each lane's address.
template <class Real, int Count>
class Quads {
 public:
  Quads(const RowView& view, const AnyOverlap<Real>& geometry)
      : view_(view), geometry_(geometry), width_(4 * geometry.quads()) {}

  void read(int64_t image, int64_t first, int64_t count) {
    if (!geometry_.is_rotated()) {
      table_ = read_rows(view_, image, first, count, width_, spare_);
      return;
    }
    Real* const rows = spare_.reserve(count * width_);
    for_each_vector<Real>(count, [&](int64_t, auto lane) {
      const auto row = [&](int i) { return first + lane(i); };
      store_rotated<Real>([&](int i) { return rows + lane(i) * width_; },
                          load_rotated<Real>(view_, image, row, geometry_.rotation));
    });
    table_ = rows;
  }

  FA_INLINE const Real* operator[](int64_t row) const {
    return table_ + row * (Count ? 4 * Count : width_);
  }

  // For a pass that takes a vector of boxes at a time, and does too little with each to hide the
  // wait for memory.
  FA_INLINE void fetch_ahead(int64_t row) const {
    for (int i = 0; i < 4 * kLanes<Real>; i += 64 / sizeof(Real)) {
      __builtin_prefetch((*this)[row] + kAhead + i);
    }
  }

  // Row `row(lane)` in each lane, as an overlap type takes it.
  template <class Row>
  FA_INLINE auto in_lanes(Row row) const {
    return [this, row](int quad) FA_BODY {
      return load_boxes<Real>([&](int i) { return (*this)[row(i)] + 4 * quad; });
    };
  }

 private:
  const RowView view_;
  const AnyOverlap<Real> geometry_;
  const int64_t width_;
  const Real* table_ = nullptr;
  Scratch<Real> spare_;
};

// One thread's share of the work.
template <class Real, class Overlap>
class Comparer {
  using V = Vec<Real>;
  static constexpr int lanes = kLanes<Real>;
  static constexpr bool kRotated = !std::is_base_of_v<Upright<Real>, Overlap>;

 public:
  Comparer(const BoxIouParams<Real>& params, const Overlap& geometry)
      : params_(params),
        geometry_(geometry),
        a_(params.a, params.geometry),
        b_(params.b, params.geometry) {}

  void fill_aligned(const Tile& tile) {
    a_.read(tile.image, tile.first, tile.rows);
    b_.read(tile.image, tile.first, tile.rows);
    Real* const out = params_.out + tile.image * params_.rows + tile.first;
    for_each_vector<Real>(tile.rows, [&](int64_t first, auto lane) FA_BODY {
      a_.fetch_ahead(first), b_.fetch_ahead(first);
      put(out + first, out + tile.rows,
          geometry().template overlap<V>(a_.in_lanes(lane), b_.in_lanes(lane)));
    });
  }

  // Returns how many overlaps it computed.
  int64_t fill(const Tile& tile, const Range columns) {
    a_.read(tile.image, tile.first, tile.rows);
    if constexpr (!kRotated) {
      if (is_narrow(params_)) return fill_narrow(tile);
    }
    read_columns(tile.image, columns);
    const int64_t stride = params_.columns, width = columns.size();
    Real* const corner =
        params_.out + (tile.image * params_.rows + tile.first) * stride + columns.begin;
    overlaps_ = 0;
    for (int64_t row = 0; row < tile.rows; ++row) {
      // Where a tile has whole rows, a vector may spill into those that are filled later.
      Real* const out = corner + row * stride;
      sweep(row, width, out, width == stride ? corner + tile.rows * stride : out + width);
      if (waiting_ >= kTileWidth) compare_waiting(corner);
    }
    compare_waiting(corner);
    return overlaps_;
  }

 private:
  struct Pair {
    uint16_t row, column;
  };

  // The type for plain IoU only gets boxes.
  FA_INLINE Overlap geometry() const {
    if constexpr (std::is_same_v<Overlap, Upright<Real>>)
      return with_known_frames<false>(geometry_);
    return geometry_;
  }

  // Stores as much as fits before `end`.
  static FA_INLINE void put(Real* out, const Real* end, V values) {
    if (end - out >= lanes) return store(out, values);
    Real spare[lanes];
    store(spare, values);
    std::copy(spare, spare + (end - out), out);
  }

  int64_t fill_narrow(const Tile& tile) {
    const int64_t columns = params_.columns;
    b_.read(tile.image, 0, columns);
    Real* const out = params_.out + (tile.image * params_.rows + tile.first) * columns;
    const Overlap geometry = this->geometry();
    for_each_vector<Real>(tile.rows, [&](int64_t first, auto lane) FA_BODY {
      a_.fetch_ahead(first);
      for (int64_t column = 0; column < columns; ++column) {
        const V values =
            geometry.template overlap<V>(a_.in_lanes(lane), splat_frames_of(b_[column]));
        if (columns == 1) return put(out + first, out + tile.rows, values);
        for (int i = 0; i < lanes; ++i) out[lane(i) * columns + column] = values[i];
      }
    });
    return tile.rows * columns;
  }

  void read_columns(int64_t image, const Range columns) {
    const int quads = geometry().quads();
    const int64_t count = divide_up(columns.size(), lanes);
    b_.read(image, columns.begin, columns.size());
    blocks_.reserve(count * quads);
    if constexpr (kRotated) {
      hulls_.reserve(count);
      pairs_.reserve(kTileWidth + count * lanes);
    }
    for_each_vector<Real>(columns.size(), [&](int64_t first, auto lane) {
      b_.fetch_ahead(first);
      Box<V>* const block = &blocks_[first / lanes * quads];
      for (int quad = 0; quad < quads; ++quad) block[quad] = b_.in_lanes(lane)(quad);
      if constexpr (kRotated) {
        const Box<V> hull = geometry_.template hull<V>([&](int quad) { return block[quad]; });
        const V numbers = gather<Real>([](int i) { return Real(i); });
        hulls_[first / lanes] = only_if(numbers < Real(columns.size() - first), hull);
      }
    });
  }

  FA_INLINE void sweep(int64_t row, int64_t width, Real* out, const Real* end) {
    const Overlap geometry = this->geometry();
    const Box<V>* const blocks = blocks_.data();
    const auto own = splat_frames_of(a_[row]);
    const auto overlaps = [&](int64_t block) FA_BODY {
      return geometry.template overlap<V>(
          own, [&](int quad) FA_BODY { return blocks[block * geometry.quads() + quad]; });
    };
    if constexpr (kRotated) {
      const Box<V> hull = splat_box<V>(geometry.template hull<Real>(frames_of(a_[row])));
      const Box<V>* const hulls = hulls_.data();
      // Without a branch on the hulls, which would seldom be predicted.
      uint32_t met[kTileWidth / lanes];
      int64_t count = 0;
      for (int64_t block = 0; block * lanes < width; ++block) {
        put(out + block * lanes, end, V{});
        const uint32_t bits = mask_bits(meet(hull, hulls[block]));
        met[count] = uint32_t(block) << 16 | bits;
        count += bits != 0;
      }
      for (int64_t i = 0; i < count; ++i) {
        const uint32_t block = met[i] >> 16, bits = met[i] & 0xffff;
        if (2 * __builtin_popcount(bits) > lanes) {
          put(out + block * lanes, end, overlaps(block));
          overlaps_ += lanes;
        } else {
          for_each_bit(bits, [&](int lane) {
            pairs_[waiting_++] = {uint16_t(row), uint16_t(block * lanes + lane)};
          });
        }
      }
    } else {
      for (int64_t block = 0; block * lanes < width; ++block) {
        put(out + block * lanes, end, overlaps(block));
      }
      overlaps_ += width;
    }
  }

  void compare_waiting(Real* corner) {
    if constexpr (kRotated) {
      for (int64_t first = 0; first < waiting_; first += lanes) {
        const auto pair = [&](int i) { return pairs_[std::min(first + i, waiting_ - 1)]; };
        const V values =
            geometry_.template overlap<V>(a_.in_lanes([&](int i) { return pair(i).row; }),
                                          b_.in_lanes([&](int i) { return pair(i).column; }));
        for (int i = 0; i < lanes; ++i) {
          corner[pair(i).row * params_.columns + pair(i).column] = values[i];
        }
      }
      overlaps_ += std::exchange(waiting_, 0);
    }
  }

  const BoxIouParams<Real>& params_;
  const Overlap geometry_;
  Quads<Real, kRotated ? kRotatedQuads : std::is_same_v<Overlap, Upright<Real>>> a_, b_;
  Scratch<Box<V>> blocks_, hulls_;  // of the columns: [block, quad] and [block]
  Scratch<Pair> pairs_;
  int64_t waiting_ = 0, overlaps_ = 0;
};

template <class Real, class Overlap>
void compare(const BoxIouParams<Real>& params, const Overlap& geometry, Runtime& runtime) {
  const int64_t quads = geometry.quads();
  const double nanoseconds_per_quad = params.geometry.is_rotated() ? 1 : 0.4;
  if (params.aligned) {
    return for_each_tile(runtime, params.images, params.rows, 4 * quads, nanoseconds_per_quad, [&] {
      return
          [own = Comparer(params, geometry)](const Tile& tile) mutable { own.fill_aligned(tile); };
    });
  }
  runtime.count("narrow matrices", is_narrow(params));
  const double pairs = double(params.images) * double(params.rows) * double(params.columns);
  const int64_t threads = threads_for(runtime, nanoseconds_per_quad * pairs * double(quads));
  const int64_t height = std::clamp<int64_t>(divide_up(params.rows, threads), 1,
                                             std::max<int64_t>(kTileHeight / quads, 16));
  const int64_t width = std::max<int64_t>(kTileWidth / quads, kLanes<Real>);
  const int64_t down = divide_up(params.rows, height), across = divide_up(params.columns, width);
  run_tasks(runtime, threads, threads, [&](int64_t thread) {
    Comparer comparer(params, geometry);
    const Range tiles = Range::share(params.images * down * across, thread, threads);
    int64_t overlaps = 0;
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const int64_t top = tile / across % down * height, left = tile % across * width;
      overlaps += comparer.fill({tile / across / down, top, std::min(height, params.rows - top)},
                                {left, std::min(left + width, params.columns)});
    }
    runtime.count("overlaps", overlaps);
  });
}

}  // namespace

template <class Real>
void box_iou(const BoxIouParams<Real>& params, Runtime& runtime) {
  if (params.images == 0 || params.rows == 0 || params.columns == 0) return;
  const int64_t size = params.images * params.rows * (params.aligned ? 1 : params.columns);
  prefer_huge_pages(params.out, size * sizeof(Real));
  const AnyOverlap<Real>& geometry = params.geometry;
  if (geometry.is_plain() && geometry.frames == 1)
    return compare(params, geometry.upright(), runtime);
  geometry.visit([&](auto type) { compare(params, type, runtime); });
}

FA_INSTANTIATE(box_iou);

}  // namespace fastanchors::FA_ISA
