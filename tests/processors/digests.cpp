// Prints a digest of each kernel's results on seeded calls. It needs no torch, so it can be built
// for another processor and run under QEMU.
#include "trial.h"

namespace fastanchors {
namespace FA_ISA {
extern const Backend kBackend;
}

namespace {

template <class Real>
struct Calls {
  const Kernels<Real>& kernels;
  Trial<Real>& draw;
  const int64_t images = 1 + draw.below(2);
  const int32_t frames = draw.pick({1, 1, 3});
  const Real plus = draw.below(2);

  int64_t size(int32_t most) { return 1 + draw.below(draw.pick({20, 300, most})); }
  int64_t limit() { return draw.below(2) ? kNoLimit : size(1000); }

  Coding<Real> coding(CodingKind last_kind) {
    Coding<Real> coding;
    coding.kind = CodingKind(draw.below(int(last_kind) + 1));
    coding.form = coding.is_yolo() ? AnchorForm::Strided : AnchorForm(1 + draw.below(4));
    for (Real& variance : coding.variances) variance = draw.between(0.1, 1);
    for (Real& mean : coding.means) mean = draw.between(-0.1, 0.1);
    coding.min_log_size = draw.pick({-1.f, -INFINITY});
    coding.max_log_size = draw.pick({1.f, INFINITY});
    coding.max_shift = draw.pick({32.f, INFINITY});
    coding.plus = plus;
    coding.corner_offset = -draw.below(2);
    coding.bins = last_kind == CodingKind::YoloV5 ? draw.pick({1, 1, 5, 16}) : 1;
    coding.swap = draw.below(2);
    return coding;
  }

  Grid grid(AnchorForm form) {
    Grid grid{};
    grid.num_levels = 1 + draw.below(3);
    int64_t anchors = 0, cells = 0;
    for (int i = 0; i < grid.num_levels; ++i) {
      const LevelShape shape{1 + draw.below(20), 1 + draw.below(40), 1 + draw.below(4), anchors};
      grid.levels[i] = {shape, cells, {draw.between(4, 16), draw.between(4, 16)}, {0.5, 0.25}};
      anchors += shape.size();
      cells += shape.slots;
    }
    grid.cells = draw.table(cells * frames * form_columns(form), 5, 60);
    grid.form = form;
    grid.frames = frames;
    return grid;
  }

  static int64_t total(const Grid& grid) {
    const LevelShape& last = grid.levels[grid.num_levels - 1].shape;
    return last.first + last.size();
  }

  ImageSizes image_sizes() { return {true, {}, false, draw.table(2 * images, 200, 600)}; }

  Suppression<Real> suppression() {
    return {{frames, plus}, Real(draw.between(0, 0.9)), kNoLimit, limit()};
  }

  // `width` is 4 for boxes and 2 for points.
  CoderParams<Real> coder(CodingKind last_kind, int width) {
    CoderParams<Real> p{images, size(1000), draw.pick({1, 1, 5}), width == 4 ? frames : 1};
    p.coding = coding(last_kind);
    p.values = draw.uniform(images, p.rows, p.items_per_row() * width * p.coding.bins, -4, 4);
    p.anchors = draw.uniform(images, p.rows, p.frames * form_columns(p.coding.form), 1, 300);
    if (last_kind == CodingKind::YoloV5 && draw.below(2)) p.clip = image_sizes();
    return p;
  }

  template <class Kernel>
  void forward(Kernel kernel, CoderParams<Real> p, int width) {
    p.out = reals(p.num_items() * width);
    kernel(p, draw);
  }

  template <class Kernel>
  void backward(Kernel kernel, const CoderParams<Real>& p, int width) {
    kernel({p, draw.uniform(images, p.rows, p.items_per_row() * width, -1, 1),
            reals(p.num_items() * width * p.coding.bins),
            reals(p.num_items() * form_columns(p.coding.form))},
           draw);
  }

  Real* reals(int64_t count) { return draw.template output<Real>(count); }
  int64_t* integers(int64_t count) { return draw.template output<int64_t>(count); }

  void grid_anchors() {
    Grid anchors = grid(AnchorForm(1 + draw.below(4)));
    anchors.clip = draw.below(8) == 0;
    kernels.grid_anchors({anchors, reals(total(anchors) * frames * form_columns(anchors.form))},
                         draw);
  }

  void decode_boxes() { forward(kernels.decode_boxes, coder(CodingKind::YoloV5, 4), 4); }
  void decode_points() { forward(kernels.decode_points, coder(CodingKind::Linear, 2), 2); }

  void decode_boxes_backward() {
    backward(kernels.decode_boxes_backward, coder(CodingKind::YoloV5, 4), 4);
  }

  void decode_points_backward() {
    backward(kernels.decode_points_backward, coder(CodingKind::Linear, 2), 2);
  }

  void encode_boxes() {
    CoderParams<Real> p = coder(CodingKind::Distance, 4);
    p.values = draw.boxes(images, p.rows, p.items_per_row());
    forward(kernels.encode_boxes, p, 4);
  }

  void topk_per_level() {
    const Grid shapes = grid(AnchorForm::Points);
    TopkPerLevelParams<Real> p{images, shapes.num_levels};
    for (int i = 0; i < p.num_levels; ++i) {
      const LevelShape shape = shapes.levels[i].shape;
      p.levels[i] = {shape, draw.map(images, shape, 1, -8, 8), std::min(size(1000), shape.size()),
                     p.places};
      p.places += p.levels[i].k;
    }
    p.values = reals(images * p.places);
    p.indices = integers(images * p.places);
    kernels.topk_per_level(p, draw);
  }

  void nms() {
    NmsParams<Real> p{images, size(8000)};
    p.boxes = draw.boxes(images, p.count, frames);
    p.scores = draw.uniform(images, p.count, 1, 0, 1);
    p.grouped = draw.below(2);
    p.groups = draw.rows(images, p.count, 1, [&](int64_t, int64_t) { return draw.below(3); });
    p.min_score = draw.pick({0.3f, -INFINITY});
    p.top_k = limit();
    p.suppression = suppression();
    const auto allocate = [&](int64_t places) {
      return NmsOutputs{integers(images * places), integers(images)};
    };
    p.allocate = allocate;
    kernels.nms(p, draw);
  }

  void detections() {
    DetectionsParams<Real> p{};
    p.images = images;
    p.frames = frames;
    Scoring<Real>& scoring = p.scoring;
    scoring.classes = draw.pick({1, 3, 21, 40});
    scoring.activation = Activation(draw.below(3));
    scoring.factor_mode = FactorMode(draw.below(2) ? 0 : 1 + draw.below(2));
    scoring.background = scoring.classes > 1 ? draw.below(3) - 1 : -1;
    scoring.best_class = draw.below(3) == 0;
    scoring.min_score = draw.between(0, 0.5);
    p.coding = coding(CodingKind::YoloV5);
    p.per_class_deltas = scoring.classes == 3 && draw.below(2);
    p.grid = grid(p.coding.form);
    p.num_anchors = total(p.grid);
    p.num_levels = p.grid.num_levels;
    const int64_t width = (p.per_class_deltas ? 3 : 1) * frames * 4 * p.coding.bins;
    for (int i = 0; i < p.num_levels; ++i) {
      const LevelShape shape = p.grid.levels[i].shape;
      p.levels[i] = {shape, draw.map(images, shape, scoring.classes, -12, 2),
                     draw.map(images, shape, width, 0, 2), draw.map(images, shape, 1, 0, 2)};
    }
    if (draw.below(3) == 0) {
      p.anchors = draw.uniform(images, p.num_anchors, frames * form_columns(p.coding.form), 1, 300);
      p.grid = {};
    }
    p.image_sizes = image_sizes();
    p.top_k = limit();
    p.top_k_per = Scope(draw.below(3));
    p.rules = {false, draw.below(2) == 0, draw.below(4) == 0, draw.pick({1.f, -INFINITY}), plus};
    p.suppression = suppression();
    p.suppression.max_per_group = limit();
    p.nms_per = Scope(draw.below(3));
    const auto allocate = [&](int64_t places) {
      const int64_t rows = images * places;
      return DetectionsOutputs<Real>{reals(rows * 4 * frames), reals(rows), integers(rows),
                                     integers(rows), integers(images)};
    };
    p.allocate = allocate;
    kernels.detections(p, draw);
  }

  void assign_levels() {
    const int64_t rows = size(1000);
    kernels.assign_levels({images, rows, frames, draw.boxes(images, rows, frames), 2, 5, 4, 56,
                           Real(1e-6), plus, integers(images * rows)},
                          draw);
  }

  Pooling<Real> pooling() {
    Pooling<Real> p{images, draw.pick({2, 20, 32}), images, 1 + draw.below(20), frames};
    p.bins_y = 1 + draw.below(7);
    p.bins_x = 1 + draw.below(7);
    p.sampling_ratio = draw.below(3);
    p.aligned = draw.below(2);
    p.boxes = draw.boxes(images, p.rows, frames);
    p.min_level = 4, p.canonical_level = 5, p.canonical_scale = 32, p.num_levels = 2;
    p.levels[0] = {15, 17, Real(1) / 16};
    p.levels[1] = {8, 9, Real(1) / 32};
    return p;
  }

  FeatureView features(int64_t count, int64_t channels, int64_t height, int64_t width) {
    const RowView cells = draw.uniform(count, frames * height * width, channels, -1, 1);
    const int64_t x = cells.row_stride;
    return {cells, cells.image_stride, cells.column_stride, height * width * x, width * x, x};
  }

  void roi_align() {
    RoiAlignParams<Real> p{pooling()};
    const Pooling<Real>& on = p.pooling;
    for (int i = 0; i < on.num_levels; ++i) {
      p.maps[i] = features(images, on.channels, on.levels[i].height, on.levels[i].width);
    }
    p.out = {reals(on.num_boxes() * on.channels * frames * on.bins()),
             sizeof(Real) == 4 ? DType::Float32 : DType::Float64};
    kernels.roi_align(p, draw);
  }

  void roi_align_backward() {
    RoiAlignBackwardParams<Real> p{pooling()};
    const Pooling<Real>& on = p.pooling;
    p.grad = features(on.num_boxes(), on.channels, on.bins_y, on.bins_x);
    p.channels_last = draw.below(2);
    for (int i = 0; i < on.num_levels; ++i) {
      const int64_t pixels = on.levels[i].height * on.levels[i].width;
      p.starts[i + 1] = p.starts[i] + images * on.channels * frames * pixels;
    }
    p.out = reals(p.starts[on.num_levels]);
    kernels.roi_align_backward(p, draw);
  }

  void match_anchors() {
    const int64_t anchors = size(5000), boxes = size(100);
    kernels.match_anchors({images,
                           anchors,
                           boxes,
                           {frames, plus},
                           draw.boxes(images, anchors, frames),
                           draw.boxes(images, boxes, frames),
                           0.25,
                           0.125,
                           Forcing(draw.below(4)),
                           draw.pick({0.f, 0.2f}),
                           integers(images * anchors),
                           reals(images * anchors)},
                          draw);
  }
};

template <class Real>
void print_digests(const Kernels<Real>& kernels, int seeds) {
  const auto run = [&](const char* name, void (Calls<Real>::*call)()) {
    for (int seed = 0; seed < seeds; ++seed) {
      Trial<Real> trial(seed);
      (Calls<Real>{kernels, trial}.*call)();
      std::printf("%s float%zu seed=%d %016lx\n", name, 8 * sizeof(Real), seed, trial.digest());
    }
  };
#define FA_RUN(name, Params) run(#name, &Calls<Real>::name);
  FA_KERNELS(FA_RUN)
}

}  // namespace
}  // namespace fastanchors

int main(int, char** arguments) {
  using namespace fastanchors;
  print_digests(FA_ISA::kBackend.float32, std::atoi(arguments[1]));
  print_digests(FA_ISA::kBackend.float64, std::atoi(arguments[1]));
}
