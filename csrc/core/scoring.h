// From a head's values to scores.
#pragma once

#include "core/math.h"
#include "core/view.h"

namespace fastanchors {

enum class Activation : int32_t { None, Sigmoid, Softmax };
enum class FactorMode : int32_t { None, Product, Sqrt };

// ln(p / (1 - p)), moved by more than any rounding in the sigmoid: down for a `direction` of -1,
// and up for 1. So it bounds the logits whose sigmoid is at least p.
template <class V>
FA_INLINE V logit_bound(V p, int direction) {
  using Real = ScalarOf<V>;
  const Real margin = Real(1e-5) * Real(direction), tiny = Real(1e-30);
  const V moved = direction > 0 ? max_of(p * (1 + margin), splat<V>(tiny)) : p * (1 + margin);
  const V logit = logarithm(moved / (Real(1) - moved)) + 10 * margin;
  return moved >= Real(1) ? splat<V>(infinity<Real>())
         : moved >= tiny  ? logit
                          : splat<V>(-infinity<Real>());
}

// An anchor's foreground class with the largest head value: the lowest such class, ignoring NaN.
template <class V>
struct BestClass {
  V value = splat<V>(NAN);  // stays NaN while there is none
  BitsOf<V> label{};

  // Takes the foreground classes in ascending order.
  FA_INLINE void add(int32_t next_label, V next) {
    const auto better = (next == next) & !(next <= value);
    label = better ? BitsOf<V>{} + BitsOf<ScalarOf<V>>(next_label) : label;
    value = better ? next : value;
  }
};

template <class Real>
struct Scoring {
  int32_t classes;
  Activation activation;
  FactorMode factor_mode;
  int32_t background;  // never a candidate; -1 for none
  // Only an anchor's BestClass is a candidate. The class filter applies after that choice.
  bool best_class;
  bool filtered;
  Table allowed;   // the classes that pass the filter, ascending
  Real min_score;  // a candidate has score >= min_score, which no NaN does

  // One class, whose values are the scores: what NMS and top-k see.
  static FA_INLINE Scoring plain(Real min_score) {
    return {1, Activation::None, FactorMode::None, -1, false, false, {}, min_score};
  }

  FA_INLINE bool ranks_by_logit() const {
    return activation == Activation::Sigmoid && factor_mode == FactorMode::None;
  }

  // No candidate has a head value below this; under a softmax, that is after subtracting the
  // anchor's largest. The margins are far wider than any rounding, so the exact test must follow.
  FA_INLINE Real head_floor() const {
    if (activation == Activation::None) {
      return factor_mode == FactorMode::None ? min_score : -infinity<Real>();
    }
    const bool squares = factor_mode == FactorMode::Sqrt && min_score > 0;
    const Real least = squares ? min_score * min_score : min_score;
    if (activation == Activation::Sigmoid) return logit_bound(least, -1);
    return least >= Real(1e-30) ? logarithm(min_of(least, Real(1))) - Real(1e-3)
                                : -infinity<Real>();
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
