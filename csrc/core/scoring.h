// From a head's values to scores.
#pragma once

#include "core/math.h"
#include "core/view.h"

namespace fastanchors {

enum class Activation : int32_t { None, Sigmoid, Softmax };
enum class FactorMode : int32_t { None, Product, Sqrt };

template <class Real>
struct Scoring {
  int32_t classes;
  Activation activation;
  FactorMode factor_mode;
  int32_t background;  // never a candidate; -1 for none
  // Only an anchor's foreground class with the largest head value is a candidate: the lowest such
  // class, ignoring NaN. The class filter applies after that choice.
  bool best_class;
  bool filtered;
  Table allowed;   // the classes that pass the filter, ascending
  Real min_score;  // a candidate has score >= min_score, which no NaN does

  FA_INLINE bool ranks_by_logit() const {
    return activation == Activation::Sigmoid && factor_mode == FactorMode::None;
  }

  FA_INLINE bool allows(int32_t label) const {
    if (label == background) return false;
    if (!filtered) return true;
    int64_t low = 0, high = allowed.size;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (allowed.data[middle] < label) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low < allowed.size && allowed.data[low] == label;
  }

  // A factor is a logit whenever the class scores are.
  template <class V>
  FA_INLINE V activate_factor(V raw) const {
    return activation == Activation::None ? raw : sigmoid(raw);
  }

  // Whether an anchor with this activated factor gives candidates: a probability of 1 must pass.
  template <class V>
  FA_INLINE auto admits(V factor) const {
    return (factor_mode == FactorMode::Sqrt ? square_root(factor) : factor) >= min_score;
  }

  // The score, from an activated class value and an activated factor. NaN if it is not admitted.
  template <class V>
  FA_INLINE V combine(V probability, V factor) const {
    if (factor_mode == FactorMode::None) return probability;
    const V product = probability * (admits(factor) ? factor : splat<V>(NAN));
    return factor_mode == FactorMode::Product ? product : square_root(product);
  }

  template <class V>
  FA_INLINE V score_of_rank(V rank) const {
    return ranks_by_logit() ? sigmoid(rank) : rank;
  }
};

}  // namespace fastanchors
