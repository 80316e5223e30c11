// Softmax, its logarithm and cross-entropy along each row. One call gives any of the three.
#pragma once

#include "reduce.h"

namespace tmlp {
namespace {

template <class T>
class Softmax {
  using V = Vec<T>;
  using M = Math<T>;
  static constexpr int W = V::lanes;

 public:
  explicit Softmax(const Instruction& instruction)
      : x_(instruction.operands[0].matrix),
        labels_(instruction.operands[1].matrix),
        softmax_(instruction.operands[2].matrix),
        log_softmax_(instruction.operands[3].matrix),
        loss_(instruction.operands[4].matrix),
        classes_(instruction.cols) {}

  void run(Range rows) const {
    if (classes_ == 0) return;
    if (classes_ <= kShortRow) {
      for_each_transposed_group<T>(x_, rows, classes_, [&](Index i, int count, T* columns) {
        run_short_rows(i, count, columns);
      });
    } else {
      for (Index i = rows.begin; i < rows.end; ++i) run_long_row(i);
    }
  }

 private:
  Index label(Index row) const { return clamp(*at<int64_t>(labels_, row), 0, classes_ - 1); }

  // Vectors run along the batch, so that two classes fill the lanes as well as thirty.
  void run_short_rows(Index first, int count, T* columns) const {
    alignas(kCacheLine) T powers[kShortRow * W];
    V largest = V::load(columns), total = M::of(0);
    for (Index c = 1; c < classes_; ++c) largest = V::max(largest, V::load(columns + c * W));
    for (Index c = 0; c < classes_; ++c) {
      const V shifted = V::load(columns + c * W) - largest, power = M::exp(shifted);
      shifted.store(columns + c * W);
      power.store(powers + c * W);
      total = total + power;
    }
    if (softmax_.data) {
      for (Index c = 0; c < classes_; ++c) (V::load(powers + c * W) / total).store(powers + c * W);
      transpose_block(powers, W, count, classes_, at<T>(softmax_, first), softmax_.row_stride);
    }
    if (!loss_.data && !log_softmax_.data) return;
    const V log_total = M::log(total);
    for (Index c = 0; c < classes_; ++c)
      (V::load(columns + c * W) - log_total).store(columns + c * W);
    if (log_softmax_.data) {
      transpose_block(columns, W, count, classes_, at<T>(log_softmax_, first),
                      log_softmax_.row_stride);
    }
    if (loss_.data) {
      for (int r = 0; r < count; ++r)
        *at<T>(loss_, first + r) = 0 - columns[label(first + r) * W + r];
    }
  }

  void run_long_row(Index i) const {
    const T* x = at<T>(x_, i);
    T* softmax = softmax_.data ? at<T>(softmax_, i) : nullptr;
    const T peak = fold_row<T, Ops<T>::maximum>(x, classes_, -INFINITY);
    const V largest = V::splat(peak);
    V total = M::of(0);
    for (Index start = 0; start < classes_; start += kPairwiseRun * W) {
      V run = M::of(0);
      for_each_vector<T>(
          least(kPairwiseRun * W, classes_ - start), [&](Index j, auto load, auto store) {
            const V power = M::exp(load_or(load, x + start + j, T{-INFINITY}) - largest);
            if (softmax) store(softmax + start + j, power);
            run = run + power;
          });
      total = total + run;
    }
    total = fold_lanes(total, [](V a, V b) { return a + b; });
    if (softmax) {
      for_each_vector<T>(classes_, [&](Index j, auto load, auto store) {
        store(softmax + j, load(softmax + j) / total);
      });
    }
    if (!loss_.data && !log_softmax_.data) return;
    const V log_total = M::log(total);
    if (loss_.data) *at<T>(loss_, i) = first_lane(log_total) - (x[label(i)] - peak);
    if (log_softmax_.data) {
      T* out = at<T>(log_softmax_, i);
      for_each_vector<T>(classes_, [&](Index j, auto load, auto store) {
        store(out + j, load(x + j) - largest - log_total);
      });
    }
  }

  const Matrix &x_, &labels_, &softmax_, &log_softmax_, &loss_;
  const Index classes_;
};

}  // namespace
}  // namespace tmlp
