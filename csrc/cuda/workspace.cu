#include "cuda/threads.cuh"
#include "cuda/workspace.cuh"

namespace fastanchors::cuda {
namespace {

constexpr size_t kAlignment = 256, kUploadAlignment = 16;
constexpr int kThreads = 256;
constexpr int kMaxZeroed = 8;

struct Zeroing {
  int32_t count;
  uint32_t* starts[kMaxZeroed];
  int64_t words[kMaxZeroed];
};

// Words on their way to the device. Most are 0, as unused levels and halves of whole numbers are,
// and those take no room.
struct Parcel {
  static constexpr uint32_t kGroups = 80, kValues = 860;

  uint32_t* target;
  uint32_t words;
  uint32_t present[kGroups];  // a bit for each word that is not 0
  uint16_t first_value[kGroups];
  uint32_t values[kValues];

  // Takes as many as fit.
  Parcel(const uint32_t* source, size_t count, uint32_t* target)
      : target(target), words(0), present{}, first_value{}, values{} {
    for (uint32_t used = 0; words < std::min<size_t>(count, 32 * kGroups); ++words) {
      if (words % 32 == 0) first_value[words / 32] = uint16_t(used);
      if (source[words] == 0) continue;
      if (used == kValues) break;
      present[words / 32] |= 1u << words % 32;
      values[used++] = source[words];
    }
  }

  FA_DEVICE uint32_t word(uint32_t i) const {
    const uint32_t bits = present[i / 32], bit = 1u << i % 32;
    return bits & bit ? values[first_value[i / 32] + __popc(bits & (bit - 1))] : 0;
  }
};

__global__ void __launch_bounds__(kThreads, 2)
    prepare_kernel(const __grid_constant__ Zeroing zeroing, const __grid_constant__ Parcel parcel) {
  for_each_item(parcel.words, [&](int64_t i) { parcel.target[i] = parcel.word(uint32_t(i)); });
  for (int region = 0; region < zeroing.count; ++region) {
    for_each_item(zeroing.words[region], [&](int64_t i) { zeroing.starts[region][i] = 0; });
  }
}

void set_pointer(void* pointer, const void* value) { memcpy(pointer, &value, sizeof(value)); }

}  // namespace

void Workspace::add(void* pointer, int64_t count, size_t item_bytes, bool zeroed) {
  if (uint64_t(count) > (uint64_t(1) << 56) / item_bytes) {
    throw std::invalid_argument(
        "the inputs are too large: their workspace would exceed 2^56 bytes");
  }
  const size_t bytes = count * item_bytes;
  regions_.push_back({pointer, bytes_, bytes, zeroed});
  bytes_ += round_up(bytes + kGuardBytes, kAlignment);
}

void Workspace::add_upload(void* pointer, const void* source, size_t bytes) {
  if (bytes == 0) return;
  uploads_.push_back({pointer, source, upload_bytes_, bytes});
  upload_bytes_ += round_up(bytes, kUploadAlignment);
}

void Workspace::commit(const Launcher& launcher, Runtime& runtime) {
  std::vector<uint32_t> words(upload_bytes_ / sizeof(uint32_t));
  uint32_t* copy = nullptr;
  if (!words.empty()) reserve(copy, words.size());
  if (bytes_ == 0) return;

  char* base = static_cast<char*>(runtime.workspace(bytes_));
  Zeroing zeroing{};
  int64_t most_zeroed = 0;
  for (const Region& region : regions_) {
    void* start = base + region.offset;
    set_pointer(region.pointer, start);
    announce_buffer(start, region.bytes);
    if (!region.zeroed) continue;
    if (zeroing.count == kMaxZeroed) throw std::logic_error("too many zeroed buffers");
    zeroing.starts[zeroing.count] = static_cast<uint32_t*>(start);
    zeroing.words[zeroing.count] = region.bytes / sizeof(uint32_t);
    most_zeroed = std::max(most_zeroed, zeroing.words[zeroing.count++]);
  }
  for (const Upload& upload : uploads_) set_pointer(upload.pointer, copy + upload.offset / 4);
  for (const Upload& upload : uploads_) {
    memcpy(words.data() + upload.offset / 4, upload.source, upload.bytes);
  }

  size_t sent = 0;
  do {
    const Parcel parcel(words.data() + sent, words.size() - sent, copy + sent);
    const int64_t threads = std::max<int64_t>(parcel.words, ceil_div(most_zeroed, 8));
    launcher.launch(prepare_kernel, ceil_div(threads, kThreads), kThreads, zeroing, parcel);
    sent += parcel.words;
    zeroing = {};
    most_zeroed = 0;
  } while (sent < words.size());
}

}  // namespace fastanchors::cuda
