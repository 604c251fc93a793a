// Under a cap, greedy NMS usually needs only the best few candidates. So where no top-k limits
// them, a group is selected to some depth only, and again more deeply if the result shows that this
// was too few. Memory then follows the candidates that can matter.
#pragma once

#include "core/detections.h"
#include "cpu/select/candidates.h"

namespace fastanchors::FA_ISA {

template <class Real>
class Depths {
  // A second scan should be rare, and cheap beside the work on the candidates of the first.
  static constexpr int64_t kLeastTotal = 16384, kScoresPerCandidate = 512, kPerKept = 32;
  static constexpr int64_t kGrowth = 16;

 public:
  // `groups` is the scope of NMS.
  Depths(const DetectionsParams<Real>& params, Scope groups)
      : rule_(params.suppression), scope_(params.top_k_per), top_k_(params.top_k) {
    const int64_t scores = params.num_anchors * params.scoring.classes;
    if (top_k_ >= (scope_ == Scope::Class ? params.num_anchors : scores)) top_k_ = kNoLimit;
    caps_groups_ = rule_.max_per_group < rule_.max_output;
    const Scope capped = caps_groups_ ? groups : Scope::Image;
    if (top_k_ == kNoLimit) scope_ = capped;

    const int64_t cap = std::min(rule_.max_per_group, rule_.max_output);
    if (scope_ != capped || cap >= scores / kPerKept || scores <= kLeastTotal) return;
    const int64_t count = num_groups(params, scope_);
    const int64_t total = std::max(kLeastTotal, scores / kScoresPerCandidate);
    const int64_t depth = std::max(kPerKept * cap, divide_up(total, count));
    if (depth < top_k_) depths_.assign(count, depth);
  }

  Scope scope() const { return scope_; }
  int64_t of(int64_t group) const { return depths_.empty() ? top_k_ : depths_[group]; }

  // Notes where each group was cut short.
  void note(const std::vector<Selection<Real>>& selected) {
    cuts_.clear();
    for (size_t group = 0; group < depths_.size(); ++group) {
      if (depths_[group] < top_k_ && selected[group].size() == depths_[group]) {
        cuts_.push_back({int64_t(group), selected[group].worst()});
      }
    }
  }

  // Deepens each group whose cut may have changed `kept`, and tells whether there was one.
  bool deepen(const Ranked<Real>& kept) {
    if (cuts_.empty()) return false;
    std::vector<int64_t> counts(depths_.size());
    for (int64_t i = 0; i < kept.size; ++i) ++counts[scope_ == Scope::Image ? 0 : kept.groups[i]];
    bool deepened = false;
    for (const Cut& cut : cuts_) {
      if (caps_groups_ && counts[cut.group] == rule_.max_per_group) continue;
      if (kept.size == rule_.max_output &&
          (kept.size == 0 || kept.keys[kept.size - 1] <= cut.worst)) {
        continue;
      }
      depths_[cut.group] = std::min(kGrowth * depths_[cut.group], top_k_);
      deepened = true;
    }
    return deepened;
  }

 private:
  struct Cut {
    int64_t group;
    Key<Real> worst;  // of those that were selected
  };

  const Suppression<Real>& rule_;
  Scope scope_;
  int64_t top_k_;
  bool caps_groups_;
  std::vector<int64_t> depths_;  // empty when top-k is all that limits the candidates
  std::vector<Cut> cuts_;
};

}  // namespace fastanchors::FA_ISA
