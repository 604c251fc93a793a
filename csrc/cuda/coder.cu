#include "core/coder.h"
#include "cuda/boxes.cuh"
#include "cuda/elementwise.cuh"
#include "cuda/kernels.h"

namespace fastanchors::cuda {
namespace {

// Whether every run of four columns can be read as one AlignedBox.
template <class Real>
bool holds_boxes(const RowView& view) {
  return view.dtype == (sizeof(Real) == 4 ? DType::Float32 : DType::Float64) &&
         view.column_stride == 1 && view.row_stride % 4 == 0 && view.image_stride % 4 == 0 &&
         reinterpret_cast<uintptr_t>(view.data) % alignof(AlignedBox<Real>) == 0;
}

// Four columns, all loaded before any is used.
template <class Real>
struct FourColumns {
  Box<Real> box;

  FA_DEVICE FourColumns(const RowReader<Real>& reader, bool aligned) {
    if (aligned) {
      const AlignedBox<Real> loaded = *reinterpret_cast<const AlignedBox<Real>*>(
          reader.view.template as<Real>() + reader.first);
      box = loaded;
    } else {
      box = {reader(0), reader(1), reader(2), reader(3)};
    }
  }

  FA_DEVICE Real operator()(int column) const { return corner(box, column); }
};

template <class Real>
struct CoderOp {
  CoderParams<Real> params;
  bool aligned_values = holds_boxes<Real>(params.values);
  bool aligned_anchors = holds_boxes<Real>(params.anchors);
};

// `Plain` is for the usual case: four values and four anchor columns a box.
template <class Real, bool Plain>
struct DecodeBox : CoderOp<Real> {
  FA_DEVICE void operator()(int64_t number) const {
    const CoderParams<Real>& params = this->params;
    const Item item = item_at(params, number);
    const auto channel = item_reader<Real>(params.values, item, 4 * params.coding.bins);
    const auto column = anchor_reader(params, item);
    Box<Real> box;
    if constexpr (Plain) {
      const FourColumns<Real> deltas(channel, this->aligned_values);
      const FourColumns<Real> anchor(column, this->aligned_anchors);
      box = decode_box<Real>(params.coding, deltas, anchor);
    } else {
      box = decode_box<Real>(params.coding, channel, column);
    }
    if (params.clip.given) {
      box = clip_to_image(box, params.clip.template of<Real>(item.image), params.coding.plus);
    }
    store_box(params.out, number, box);
  }
};

template <class Real>
struct EncodeBox : CoderOp<Real> {
  FA_DEVICE void operator()(int64_t number) const {
    const CoderParams<Real>& params = this->params;
    const Item item = item_at(params, number);
    const FourColumns<Real> given(item_reader<Real>(params.values, item, 4), this->aligned_values);
    store_box(params.out, number,
              encode_box(params.coding, given.box, anchor_reader(params, item)));
  }
};

template <class Real>
struct DecodePoint {
  CoderParams<Real> params;

  FA_DEVICE void operator()(int64_t number) const {
    const Pair<Real> point = decode_point_item(params, item_at(params, number));
    params.out[2 * number] = point.first;
    params.out[2 * number + 1] = point.second;
  }
};

template <class Op>
void run(Op op, Runtime& runtime) {
  run_elementwise(op, op.params.num_items(), &op.params.clip.table, runtime);
}

}  // namespace

template <class Real>
void decode_boxes(const CoderParams<Real>& params, Runtime& runtime) {
  if (params.coding.bins == 1 && form_columns(params.coding.form) == 4) {
    run(DecodeBox<Real, true>{{params}}, runtime);
  } else {
    run(DecodeBox<Real, false>{{params}}, runtime);
  }
}

template <class Real>
void decode_points(const CoderParams<Real>& params, Runtime& runtime) {
  run(DecodePoint<Real>{params}, runtime);
}

template <class Real>
void encode_boxes(const CoderParams<Real>& params, Runtime& runtime) {
  run(EncodeBox<Real>{{params}}, runtime);
}

FA_INSTANTIATE(decode_boxes);
FA_INSTANTIATE(decode_points);
FA_INSTANTIATE(encode_boxes);

}  // namespace fastanchors::cuda
