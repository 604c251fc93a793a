// The candidates of one NMS, laid out for a kept box to sweep them a vector at a time.
#pragma once

#include "cpu/common/rows.h"
#include "cpu/common/scratch.h"
#include "cpu/suppress/hulled.h"

namespace fastanchors::FA_ISA {

// A bit for each place of a RowBlocks.
template <class Real>
class Marks {
  static constexpr int lanes = kLanes<Real>;

 public:
  explicit Marks(int64_t places) : blocks_(divide_up(places, lanes)) {
    std::fill_n(blocks_.data(), divide_up(places, lanes), 0);
  }

  FA_INLINE bool has(uint32_t place) const { return blocks_[place / lanes] >> place % lanes & 1; }
  FA_INLINE void add(uint32_t place) const { blocks_[place / lanes] |= 1 << place % lanes; }
  FA_INLINE uint16_t* blocks() const { return blocks_.data(); }

  // Calls visit(i) in order for each i below `count` whose place(i) has no mark when its turn
  // comes, until that returns false. Most have one long before, and are passed over without a
  // branch.
  template <class Place, class Visit>
  FA_INLINE void for_each_unmarked(int64_t count, Place place, Visit visit) const {
    constexpr int64_t kAhead = 32;
    for (int64_t first = 0; first < count; first += kAhead) {
      uint32_t open = 0;
      for (int64_t i = std::min(first + kAhead, count); i-- > first;) {
        open = 2 * open + !has(place(i));
      }
      for (; open != 0; open &= open - 1) {
        const int64_t i = first + __builtin_ctz(open);
        if (!has(place(i)) && !visit(i)) return;
      }
    }
  }

 private:
  Scratch<uint16_t> blocks_;
};

// A block is a vector of rows.
template <class Real, class Overlap, bool Tubes>
class RowBlocks {
  using V = Vec<Real>;
  static constexpr int lanes = kLanes<Real>;

 public:
  // Member i goes to place(i).
  template <class Place>
  FA_INLINE RowBlocks(const Members<Real> members, const Overlap& geometry, Real threshold,
                      Place place)
      : geometry_(geometry), threshold_(threshold) {
    const int count = with_known_frames<Tubes>(geometry).quads();
    const int64_t size = divide_up(members.size, lanes) * count;
    Box<V>* const blocks = blocks_.reserve(size);
    std::fill_n(blocks + size - count, count, Box<V>{});
    // Boxes are put in place whole, and then each block is turned into vectors.
    for (int64_t i = 0; i < members.size; ++i) {
      const uint32_t at = place(i);
      for (int quad = 0; quad < count; ++quad) {
        Real* block = reinterpret_cast<Real*>(&blocks[int64_t(at / lanes) * count + quad]);
        memcpy(block + 4 * (at % lanes), members[i] + 4 * quad, sizeof(Box<Real>));
      }
    }
    for (Box<V>* block = blocks; block < blocks + size; ++block) {
      *block = load_boxes<Real>([&](int i) { return reinterpret_cast<Real*>(block) + 4 * i; });
    }
  }

  // A function from a block's number to the overlaps of `row` with its rows. One that is not above
  // the threshold may be given as 0.
  FA_INLINE auto overlaps_of(const Real* row) const {
    return [own = splat_frames_of(row), blocks = blocks_.data(),
            geometry = with_known_frames<Tubes>(geometry_)](int64_t block) FA_BODY {
      const auto other = [&](int quad) { return blocks[block * geometry.quads() + quad]; };
      if constexpr (kIsHulled<Overlap>) {
        if (mask_bits(meet(own(0), other(0))) == 0) return V{};
      }
      return geometry.template overlap<V>(own, other);
    };
  }

  // Calls runs(sweep), where sweep(begin, end) marks what `row` suppresses among those places. It
  // may mark others that it suppresses too. Returns about how many blocks that took.
  template <class Runs>
  FA_INLINE int64_t sweep(const Real* row, const Marks<Real>& marks, Runs runs) const {
    const auto own = splat_frames_of(row);
    const Box<V>* const blocks = blocks_.data();
    uint16_t* const bits = marks.blocks();
    const V threshold = splat<V>(threshold_);
    const Overlap geometry = with_known_frames<Tubes>(geometry_);
    int64_t places = 0;
    runs([&](uint32_t begin, uint32_t end) FA_BODY {
      places += end - begin + lanes;
      for (int64_t block = begin / lanes; block * lanes < end; ++block) {
        const auto other = [&](int quad) { return blocks[block * geometry.quads() + quad]; };
        // A rotated overlap costs far more than a branch.
        if constexpr (kIsHulled<Overlap>) {
          if ((mask_bits(meet(own(0), other(0))) & ~bits[block]) == 0) continue;
        }
        bits[block] |= bits_above(geometry.template overlap<V>(own, other), threshold);
      }
    });
    return places / lanes;
  }

 private:
  Overlap geometry_;
  Real threshold_;
  Scratch<Box<V>> blocks_;  // [block, quad]
};

}  // namespace fastanchors::FA_ISA
