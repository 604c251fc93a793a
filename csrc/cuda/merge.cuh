// Merges what each image's segments kept into its row of the outputs. A writer has
//
//   write(image, place, key, frames)   pad(image, place)   count(image, count)
#pragma once

#include <numeric>

#include "cuda/suppress.cuh"

namespace fastanchors::cuda {

constexpr int kWriteThreads = 256;

template <class Real>
struct MergePlan {
  SuppressPlan<Real> kept;
  int64_t images, places;
  int32_t team;  // the lanes that rank one key, each searching other segments
  int32_t warps_per_segment, padding_warps;

  FA_INLINE int64_t warps_per_image() const {
    return int64_t(kept.store.per_image) * warps_per_segment + padding_warps;
  }
};

// A key's place is the number of lesser kept keys. Places rise along a segment, so a warp stops at
// the first that is beyond the row, and the work follows the cap and not the number kept.
template <class Real, class Writer>
FA_DEVICE void write_segment(const MergePlan<Real>& plan, const Writer& writer, int64_t image,
                             int32_t s, int32_t part) {
  const BoxStore<Real>& store = plan.kept.store;
  const Segment* segments = plan.kept.segments + image * store.per_image;
  const uint32_t* kept = store.kept + image * store.per_image;
  const uint32_t teams = kWarp / plan.team, member = lane_id() % plan.team;
  for (uint32_t first = part * teams; first < kept[s]; first += plan.warps_per_segment * teams) {
    const uint32_t rank = first + lane_id() / plan.team;
    const int64_t position = segments[s].start + lesser(rank, kept[s] - 1);
    const Key<Real> key = plan.kept.keys[position];
    uint32_t place = rank;
    for (int32_t base = 0; base < store.per_image; base += plan.team) {
      const int32_t other = base + member;
      uint32_t less = 0;
      if (other < store.per_image && other != s) {
        less = count_less(plan.kept.keys + segments[other].start, kept[other], key);
      }
      place += lane_sum(less, plan.team);
      if (__all_sync(kAllLanes, place >= plan.places)) return;
    }
    if (member == 0 && rank < kept[s] && place < plan.places) {
      writer.write(image, place, key, store.frames_at(position));
    }
  }
}

template <class Real, class Writer>
FA_DEVICE void pad_row(const MergePlan<Real>& plan, const Writer& writer, int64_t image,
                       int32_t part) {
  const BoxStore<Real>& store = plan.kept.store;
  uint32_t mine = 0;
  for (int32_t s = lane_id(); s < store.per_image; s += kWarp) {
    mine += store.kept[image * store.per_image + s];
  }
  const int64_t count = lesser<int64_t>(lane_sum(mine), plan.places);
  if (part == 0 && lane_id() == 0) writer.count(image, count);
  const int64_t step = plan.padding_warps * kWarp;
  for (int64_t place = count + part * kWarp + lane_id(); place < plan.places; place += step) {
    writer.pad(image, place);
  }
}

template <class Real, class Writer>
__global__ void __launch_bounds__(kWriteThreads, 2)
    merge_kernel(const __grid_constant__ MergePlan<Real> plan,
                 const __grid_constant__ Writer writer) {
  const int64_t per_image = plan.warps_per_image();
  for_each_item(plan.images * per_image * kWarp, [&](int64_t thread) {
    const int64_t image = thread / kWarp / per_image, task = thread / kWarp - image * per_image;
    const int32_t segments = plan.kept.store.per_image;
    const int64_t part = task / segments;
    if (part < plan.warps_per_segment) {
      write_segment(plan, writer, image, int32_t(task - part * segments), int32_t(part));
    } else {
      pad_row(plan, writer, image, int32_t(task - (per_image - plan.padding_warps)));
    }
  });
}

// The largest count of any image. It waits for the stream.
template <class Real>
int64_t largest_count(const Launcher& launcher, const SuppressPlan<Real>& plan) {
  const std::vector<uint32_t> kept = launcher.read_back(plan.store.kept, plan.num_segments);
  int64_t largest = 0;
  for (auto image = kept.begin(); image != kept.end(); image += plan.store.per_image) {
    largest = std::max(largest, std::accumulate(image, image + plan.store.per_image, int64_t(0)));
  }
  return largest;
}

template <class Real, class Writer>
void merge(const Launcher& launcher, const SuppressPlan<Real>& kept, int64_t places,
           const Writer& writer) {
  MergePlan<Real> plan{kept, kept.num_segments / kept.store.per_image, places, 1, 0, 0};
  while (plan.team < std::min(kept.store.per_image, kWarp)) plan.team *= 2;
  const auto spread = [&](int64_t threads, int64_t copies) {
    const int64_t most = 256 * launcher.multiprocessors() / copies;
    return int32_t(std::max<int64_t>(std::min(ceil_div(threads, kWarp), most), 1));
  };
  plan.warps_per_segment =
      spread(std::min<int64_t>(places, kept.cap) * plan.team, kept.num_segments);
  plan.padding_warps = spread(places, plan.images);
  const int64_t blocks = ceil_div(plan.images * plan.warps_per_image() * kWarp, kWriteThreads);
  launcher.launch(merge_kernel<Real, Writer>, blocks, kWriteThreads, plan, writer);
}

}  // namespace fastanchors::cuda
