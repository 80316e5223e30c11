// Tests of a step's data. They only say whether it passes: Python finds the words for a failure.
#pragma once

#include "integers.h"

namespace tmlp {
namespace {

template <class Bound, class Item>
TMLP_INLINE bool run_is_within(const Item* x, Index stride, Index count, const Matrix& bounds) {
  const Bound low = *at<Bound>(bounds, 0), high = *at<Bound>(bounds, 1);
  const auto is_outside = [&](Item item) {
    Bound value;
    if constexpr (std::is_same_v<Bound, double>) {
      value = static_cast<double>(item);
    } else {
      value = static_cast<Bound>(widened(item, bounds));
    }
    return int64_t{!(value >= low)} | int64_t{!(value <= high)};
  };
  int64_t failures = 0;
  if (stride == 1) {  // apart, so that the compiler compares whole vectors
    for (Index i = 0; i < count; ++i) failures |= is_outside(x[i]);
  } else {
    for (Index i = 0; i < count; ++i) failures |= is_outside(x[i * stride]);
  }
  return !failures;
}

// Whether each element lies within the bounds. With an order, only the rows that it names count.
inline bool is_within(const Instruction& instruction, Index outer) {
  Matrix x = matrix_at(instruction, 0, outer);
  const Matrix& bounds = instruction.operands[1].matrix;
  Index rows = instruction.rows, cols = instruction.cols;
  if (!instruction.order && (cols == 1 || x.row_stride == cols * x.col_stride)) {
    x.col_stride = cols == 1 ? x.row_stride : x.col_stride;
    cols *= rows, rows = 1;
  }
  return with_type(x, [&](auto* data) {
    bool passes = true;
    for (Index i = 0; passes && i < rows; ++i) {
      const auto* row =
          data +
          x.row_stride *
              (instruction.order ? clamp(instruction.order[i], 0, instruction.source_rows - 1) : i);
      passes = bounds.dtype == DType::kF64 ? run_is_within<double>(row, x.col_stride, cols, bounds)
               : bounds.dtype == DType::kI64
                   ? run_is_within<int64_t>(row, x.col_stride, cols, bounds)
                   : run_is_within<uint64_t>(row, x.col_stride, cols, bounds);
    }
    return passes;
  });
}

// Whether each row has no negative element and sums to 1. Logits nearly always fail at the first.
template <class T>
bool are_probabilities(const Instruction& instruction, Index outer) {
  // What a softmax in float32 may be off by. Any wider, and logits would more often meet it by
  // chance.
  const double tolerance = 1e-6 + 2e-6 * sqrt(static_cast<double>(instruction.cols));
  const Matrix x = matrix_at(instruction, 0, outer);
  for (Index i = 0; i < instruction.rows; ++i) {
    double total = 0;
    for (Index j = 0; j < instruction.cols; ++j) {
      if (!(*at<T>(x, i, j) >= 0)) return false;
      total += *at<T>(x, i, j);
    }
    if (total < 1 - tolerance || total > 1 + tolerance) return false;
  }
  return true;
}

template <class T>
bool passes_check(const Instruction& instruction) {
  if (instruction.rows == 0 || instruction.cols == 0 || instruction.outer_count == 0) return true;
  const bool has_bounds = instruction.n_operands > 1;
  if (!has_bounds && instruction.cols == 1) return true;
  for (Index outer = 0; outer < instruction.outer_count; ++outer) {
    if (has_bounds && !is_within(instruction, outer)) return false;
    if (!has_bounds && !are_probabilities<T>(instruction, outer)) return true;
  }
  return has_bounds;
}

}  // namespace
}  // namespace tmlp
