#include "cpu/suppress/neighbors.h"

#include <optional>

#include "cpu/common/rotated_rows.h"
#include "cpu/index/center_index.h"
#include "cpu/suppress/groups.h"
#include "cpu/suppress/row_blocks.h"

namespace fastanchors::FA_ISA {
namespace {

// Returns where each group's rows end.
template <class Real>
std::vector<uint32_t> sort_by_group(const DenseImage<Real>& input, uint32_t* rows, int64_t size) {
  if (!input.given.grouped) return {uint32_t(size)};
  const Scratch<int64_t> ids(size);
  for (int64_t i = 0; i < size; ++i) ids[i] = input.given.group(input.image, rows[i]);
  const std::vector<uint32_t> unsorted(rows, rows + size);
  const std::vector<uint32_t> ends = list_by_group(ids.data(), size, rows);
  for (int64_t i = 0; i < size; ++i) rows[i] = unsorted[rows[i]];
  return ends;
}

// Whether some member is far larger than those of a lane are on average, in the first frame.
template <class Real, class Overlap>
bool has_giants(const Members<Real>& members, const Overlap& geometry) {
  using V = Vec<Real>;
  V most{}, sum{};
  for_each_vector<Real>(members.size, [&](int64_t, auto lane) FA_BODY {
    const Box<V> hull =
        geometry.frame_hull(load_boxes<Real>([&](int i) { return members[lane(i)]; }));
    const V span = max_of(max_of(hull.x2 - hull.x1, hull.y2 - hull.y1), V{});
    most = max_of(most, span);
    sum += span;
  });
  return greatest(most) > 16 * least(sum) / Real(divide_up(members.size, kLanes<Real>));
}

// Each large group has a CenterIndex.
template <class Real, class Overlap, bool Tubes>
class FiledNeighbors final : public Neighbors<Real> {
  using V = Vec<Real>;
  using Index = CenterIndex<Real, Overlap, Tubes>;
  static constexpr int lanes = kLanes<Real>;
  // Up to so many members of a group, sweeping them all is faster than filing them.
  static constexpr uint32_t kFewMembers = 96;

 public:
  // `table` has the row of each of the input's boxes, in the form that `geometry` takes.
  FiledNeighbors(const DenseImage<Real>& input, const Members<Real>& members,
                 const std::vector<uint32_t>& ends, Scratch<Real> table, const Overlap& geometry,
                 Real threshold, Runtime& runtime)
      : members_(members), table_(std::move(table)), threshold_(threshold) {
    this->places_.reserve(input.given.count);
    this->rows_.reserve(members.size);
    firsts_.reserve(divide_up(members.size, lanes));
    overlaps_.reserve(divide_up(members.size, lanes));
    if (ends.size() > 1) group_at_.resize(members.size);
    uint32_t begin = 0;
    for (const uint32_t end : ends) {
      const Members<Real> own{members.table, members.rows + begin, end - begin, members.width};
      Group& group = groups_.emplace_back(Group{begin, end, nullptr});
      if (own.size > kFewMembers) {
        group.index =
            std::make_unique<Index>(own, geometry, threshold, runtime, has_giants(own, geometry));
      }
      for (uint32_t i = 0; i < own.size; ++i) {
        const uint32_t place = begin + (group.index ? group.index->places()[i] : i);
        this->rows_[this->places_[own.rows[i]] = place] = own.rows[i];
      }
      if (ends.size() > 1) std::fill_n(group_at_.data() + begin, own.size, groups_.size() - 1);
      begin = end;
    }
    blocks_.emplace(members, geometry, threshold,
                    [&](int64_t i) { return this->places_[members.rows[i]]; });
  }

  typename Neighbors<Real>::Found near(uint32_t row) override {
    const Group& group = groups_[group_at_.empty() ? 0 : group_at_[this->places_[row]]];
    const Real* box = members_.table + row * members_.width;
    const auto overlaps_in = blocks_->overlaps_of(box);
    const V threshold = splat<V>(threshold_);
    uint32_t* const firsts = firsts_.data();
    V* const overlaps = overlaps_.data();
    int64_t size = 0, block = 0, work = 0;
    // Runs come in the order of their places, and a block that two of them share is swept once.
    const auto run = [&, start = int64_t(group.begin)](uint32_t begin, uint32_t end) FA_BODY {
      for (block = std::max(block, (start + begin) / lanes); block * lanes < start + end; ++block) {
        const V overlap = overlaps_in(block);
        const Mask above = overlap > threshold;
        firsts[size] = uint32_t(block * lanes);
        overlaps[size] = V(Mask(overlap) & above);
        size += mask_bits(above) != 0;
        ++work;
      }
    };
    if (group.index) {
      group.index->for_each_run_near(box, run);
    } else {
      run(0, group.end - group.begin);
    }
    this->work += work * lanes;
    if (size > 0) {
      // The group's first and last blocks hold other boxes too.
      const auto from = [&](uint32_t place, int64_t i) {
        return lanes_from(std::clamp<int64_t>(int64_t(place) - firsts[i], 0, lanes));
      };
      overlaps[0] = V(Mask(overlaps[0]) & from(group.begin, 0));
      overlaps[size - 1] = V(Mask(overlaps[size - 1]) & ~from(group.end, size - 1));
    }
    return {size, firsts, overlaps};
  }

 private:
  using Mask = decltype(V{} > V{});

  struct Group {
    uint32_t begin, end;
    std::unique_ptr<Index> index;
  };

  static FA_INLINE Mask lanes_from(int64_t first) {
    static constexpr Real steps[32] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
                                       1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    return load(steps + 16 - first) > Real(0);
  }

  const Members<Real> members_;
  const Scratch<Real> table_;  // if it is not the input's own
  const Real threshold_;
  std::vector<Group> groups_;
  std::vector<uint32_t> group_at_;  // by place, if there are several
  std::optional<RowBlocks<Real, Overlap, Tubes>> blocks_;
  Scratch<uint32_t> firsts_;
  Scratch<V> overlaps_;
};

}  // namespace

template <class Real>
std::unique_ptr<Neighbors<Real>> Neighbors<Real>::file(const DenseImage<Real>& input,
                                                       uint32_t* rows, int64_t size, Real threshold,
                                                       Runtime& runtime) {
  const ScoredBoxes<Real>& given = input.given;
  const std::vector<uint32_t> ends = sort_by_group(input, rows, size);
  Members<Real> members{input.boxes, rows, size, input.width};
  Scratch<Real> table;
  const auto filed = [&](const auto& geometry, auto tubes) -> std::unique_ptr<Neighbors> {
    using Filed = FiledNeighbors<Real, std::decay_t<decltype(geometry)>, tubes>;
    return std::make_unique<Filed>(input, members, ends, std::move(table), geometry, threshold,
                                   runtime);
  };
  return given.geometry.visit([&](auto type) {
    if constexpr (std::is_same_v<decltype(type), Measured<Real>>) {
      return type.frames > 1 ? filed(type, std::true_type{}) : filed(type, std::false_type{});
    } else {
      const int64_t width = 4 * kRotatedQuads;
      const Scratch<Real> quads(given.count * width);
      for_each_vector<Real>(given.count, [&](int64_t, auto lane) {
        store_rotated<Real>(
            [&](int i) { return quads.data() + lane(i) * width; },
            load_rotated<Real>(given.boxes, input.image, lane, given.geometry.rotation));
      });
      const Hulled<Real, decltype(type)> hulled{type};
      members = hulled.rows_of({quads.data(), nullptr, given.count, width}, threshold, table);
      members.rows = rows;
      members.size = size;
      return filed(hulled, std::false_type{});
    }
  });
}

template class Neighbors<float>;
template class Neighbors<double>;

}  // namespace fastanchors::FA_ISA
