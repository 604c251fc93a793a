#include "cuda/threads.cuh"
#include "cuda/workspace.cuh"

namespace fastanchors::cuda {
namespace {

constexpr size_t kAlignment = 256;
constexpr int kThreads = 256;
constexpr int kMaxZeroed = 8;
// A launch costs more with larger arguments, and they end at 32,764 bytes.
constexpr int kFewValues = 256, kManyValues = 4000;

struct Zeroing {
  int32_t count;
  uint32_t* starts[kMaxZeroed];
  int64_t words[kMaxZeroed];
};

template <int Capacity>
struct Upload {
  double* target;
  int32_t count;
  double values[Capacity];
};

template <int Capacity>
__global__ void __launch_bounds__(kThreads, 2)
    prepare_kernel(const __grid_constant__ Zeroing zeroing,
                   const __grid_constant__ Upload<Capacity> upload) {
  for_each_item(upload.count, [&](int64_t i) { upload.target[i] = upload.values[i]; });
  for (int part = 0; part < zeroing.count; ++part) {
    for_each_item(zeroing.words[part], [&](int64_t i) { zeroing.starts[part][i] = 0; });
  }
}

template <int Capacity>
void prepare(const Launcher& launcher, const Zeroing& zeroing, const double* values, int64_t count,
             double* target) {
  Upload<Capacity> upload{target, int32_t(count), {}};
  std::copy_n(values, count, upload.values);
  int64_t blocks = ceil_div(count, kThreads);
  for (int part = 0; part < zeroing.count; ++part) {
    blocks = std::max(blocks, ceil_div(zeroing.words[part], 8 * kThreads));
  }
  launcher.launch(prepare_kernel<Capacity>, blocks, kThreads, zeroing, upload);
}

}  // namespace

void Workspace::add(void* pointer, int64_t count, size_t item_bytes, bool zeroed) {
  if (uint64_t(count) > (uint64_t(1) << 56) / item_bytes) {
    throw std::invalid_argument(
        "the inputs are too large: their workspace would exceed 2^56 bytes");
  }
  const size_t bytes = count * item_bytes;
  parts_.push_back({pointer, bytes_, bytes, zeroed});
  bytes_ += ceil_div(bytes + kGuardBytes, kAlignment) * kAlignment;
}

void Workspace::upload(Table& table) {
  tables_.push_back(&table);
  values_.insert(values_.end(), table.data, table.data + table.size);
}

void Workspace::commit(const Launcher& launcher, Runtime& runtime) {
  const int64_t num_values = values_.size();
  double* copy = nullptr;
  if (num_values > 0) reserve(copy, num_values);
  if (bytes_ == 0) return;

  char* base = static_cast<char*>(runtime.workspace(bytes_));
  Zeroing zeroing{};
  for (const Part& part : parts_) {
    void* start = base + part.offset;
    memcpy(part.pointer, &start, sizeof(start));
    announce_buffer(start, part.bytes);
    if (!part.zeroed) continue;
    if (zeroing.count == kMaxZeroed) throw std::logic_error("too many zeroed buffers");
    zeroing.starts[zeroing.count] = static_cast<uint32_t*>(start);
    zeroing.words[zeroing.count++] = part.bytes / sizeof(uint32_t);
  }
  const double* next = copy;
  for (Table* table : tables_) {
    table->data = next;
    next += table->size;
  }

  if (num_values <= kFewValues) {
    return prepare<kFewValues>(launcher, zeroing, values_.data(), num_values, copy);
  }
  for (int64_t first = 0; first < num_values; first += kManyValues) {
    prepare<kManyValues>(launcher, first == 0 ? zeroing : Zeroing{}, values_.data() + first,
                         std::min<int64_t>(kManyValues, num_values - first), copy + first);
  }
}

}  // namespace fastanchors::cuda
