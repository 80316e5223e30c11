// Reductions and running sums along each row of a matrix that is contiguous along either axis.
#pragma once

#include "integers.h"
#include "ops.h"

namespace tmlp {
namespace {

// Rows up to this long are transposed, so that a vector holds one column of several rows.
constexpr Index kShortRow = 32;
// Longer runs are halved, so that rounding error grows with the logarithm of the length.
constexpr Index kPairwiseRun = 256;

// Combines `count` vectors that lie `stride` apart, for N neighbouring vectors at once. Here and
// below, with `is_dot` each term is the product of an element of x and the one at its place in y.
template <class T, auto combine, bool is_dot, int N>
TMLP_INLINE void fold_short_run(const T* x, const T* y, Index stride, Index count, int last_lanes,
                                Vec<T> (&result)[N]) {
  using V = Vec<T>;
  const auto tail = V::tail(last_lanes);
  const auto load = [&](int c) {
    const auto from = [&](const T* p) {
      return c == N - 1 ? V::load(p + c * V::lanes, tail) : V::load(p + c * V::lanes);
    };
    return is_dot ? from(x) * from(y) : from(x);
  };
  V totals[N];
  TMLP_UNROLL
  for (int c = 0; c < N; ++c) totals[c] = load(c);
  while (--count) {
    x += stride, y += stride;
    TMLP_UNROLL
    for (int c = 0; c < N; ++c) totals[c] = combine(totals[c], load(c));
  }
  TMLP_UNROLL
  for (int c = 0; c < N; ++c) result[c] = totals[c];
}

template <class T, auto combine, bool is_dot, int N>
void fold_run(const T* x, const T* y, Index stride, Index count, int last_lanes,
              Vec<T> (&result)[N]) {
  if (count <= kPairwiseRun)
    return fold_short_run<T, combine, is_dot>(x, y, stride, count, last_lanes, result);
  Vec<T> rest[N];
  fold_run<T, combine, is_dot>(x, y, stride, count / 2, last_lanes, result);
  fold_run<T, combine, is_dot>(x + count / 2 * stride, y + count / 2 * stride, stride,
                               count - count / 2, last_lanes, rest);
  for (int c = 0; c < N; ++c) result[c] = combine(result[c], rest[c]);
}

// out[i] combines x[i], x[i + stride], ..., for i below `size`.
template <class T, auto combine, int N = 8>
void fold_columns(const T* x, Index stride, Index count, Index size, T* out) {
  using V = Vec<T>;
  for (; size > (N - 1) * V::lanes; size -= N * V::lanes, x += N * V::lanes, out += N * V::lanes) {
    const int last_lanes = static_cast<int>(least(size - (N - 1) * V::lanes, V::lanes));
    V totals[N];
    fold_run<T, combine, false>(x, x, stride, count, last_lanes, totals);
    for (int c = 0; c < N - 1; ++c) totals[c].store(out + c * V::lanes);
    totals[N - 1].store(out + (N - 1) * V::lanes, V::tail(last_lanes));
  }
  if constexpr (N > 1) {
    if (size > 0) fold_columns<T, combine, N / 2>(x, stride, count, size, out);
  }
}

// Combines a contiguous row. `neutral` fills the lanes past its end.
template <class T, auto combine, bool is_dot = false>
TMLP_INLINE T fold_row(const T* x, Index length, T neutral, const T* y = nullptr) {
  using V = Vec<T>;
  constexpr int W = V::lanes;
  if (!is_dot) y = x;
  V total = V::splat(neutral);
  if (const Index groups = length / (4 * W)) {
    if (groups <= kPairwiseRun) {  // with no call, the sums of a short row stay in registers
      V sums[4];
      fold_short_run<T, combine, is_dot>(x, y, 4 * W, groups, W, sums);
      total = combine(combine(sums[0], sums[1]), combine(sums[2], sums[3]));
    } else {
      V sums[4];
      fold_run<T, combine, is_dot>(x, y, 4 * W, groups, W, sums);
      total = combine(combine(sums[0], sums[1]), combine(sums[2], sums[3]));
    }
    x += groups * 4 * W, y += groups * 4 * W;
  }
  for_each_vector<T>(length % (4 * W), [&](Index j, auto load, auto) {
    const V term = load_or(load, x + j, neutral);
    total = combine(total, is_dot ? term * load(y + j) : term);
  });
  return first_lane(fold_lanes(total, [](V a, V b) { return combine(a, b); }));
}

// Calls f(first row, rows, columns) for each group of short rows: columns[c * lanes + r] is
// x[r][c].
template <class T, class F>
TMLP_INLINE void for_each_transposed_group(const Matrix& x, Range rows, Index length, F f) {
  constexpr int W = Vec<T>::lanes;
  alignas(kCacheLine) T columns[kShortRow * W];
  for (Index i = rows.begin; i < rows.end; i += W) {
    const int count = static_cast<int>(least(W, rows.end - i));
    if (count < W) fill_row(T{0}, length * W, columns);
    transpose_block(at<T>(x, i), x.row_stride, length, count, columns, W);
    f(i, count, columns);
  }
}

template <class T, auto combine, bool is_dot = false>
void fold_rows(const Instruction& instruction, Range rows, T neutral) {
  const Matrix& x = instruction.operands[0].matrix;
  const Matrix& y = instruction.operands[is_dot ? 2 : 0].matrix;
  T* out = at<T>(instruction.operands[1].matrix);
  const Index length = instruction.depth;
  if (length == 0) {
    fill_row(neutral, rows.size(), out + rows.begin);
  } else if (x.col_stride != 1) {
    fold_columns<T, combine>(at<T>(x, rows.begin), x.col_stride, length, rows.size(),
                             out + rows.begin);
  } else if (length <= kShortRow && instruction.rows > 1) {
    for_each_transposed_group<T>(x, rows, length, [&](Index i, int count, T* columns) {
      if constexpr (is_dot) {
        for_each_transposed_group<T>(y, {i, i + count}, length, [&](Index, int, const T* factors) {
          for (Index j = 0; j < length * Vec<T>::lanes; ++j) columns[j] *= factors[j];
        });
      }
      fold_columns<T, combine, 1>(columns, Vec<T>::lanes, length, count, out + i);
    });
  } else {
    for (Index i = rows.begin; i < rows.end; ++i)
      out[i] = fold_row<T, combine, is_dot>(at<T>(x, i), length, neutral, at<T>(y, i));
  }
}

template <class T>
bool all_finite(const T* b, Index pitch, Index rows, Index cols) {
  using V = Vec<T>;
  if (pitch == cols) cols *= rows, rows = 1;
  V poison = V::splat(0);  // x - x is zero unless x is infinite or NaN
  for (Index i = 0; i < rows; ++i, b += pitch) {
    V row = V::splat(0);
    for_each_vector<T>(cols, [&](Index j, auto load, auto) {
      const V x = load(b + j);
      row = row | (x - x);
    });
    poison = poison | row;
  }
  return Math<T>::all(poison == V::splat(0));
}

template <class T>
bool all_zero(const T* x, Index stride, Index count) {
  while (count > 0 && *x == 0) x += stride, --count;
  return count == 0;
}

// The first position of the largest value of each row, or of its first NaN.
template <class T>
void run_argmax(const Instruction& instruction, Range rows) {
  using V = Vec<T>;
  const Matrix& x = instruction.operands[0].matrix;
  int64_t* out = at<int64_t>(instruction.operands[1].matrix);
  const Index length = instruction.depth;
  if (length <= kShortRow) {
    for_each_transposed_group<T>(x, rows, length, [&](Index i, int count, const T* columns) {
      V best = V::load(columns), where = V::splat(0);
      for (Index c = 1; c < length; ++c) {
        const V value = V::load(columns + c * V::lanes);
        const V beaten = V::select(value <= best, where, V::splat(static_cast<T>(c)));
        where = V::select(best == best, beaten, where);
        best = Ops<T>::maximum(best, value);
      }
      T positions[V::lanes];
      where.store(positions);
      for (int r = 0; r < count; ++r) out[i + r] = static_cast<int32_t>(positions[r]);
    });
    return;
  }
  for (Index i = rows.begin; i < rows.end; ++i) {
    const T* row = at<T>(x, i);
    const V best = V::splat(fold_row<T, Ops<T>::maximum>(row, length, -INFINITY));
    Index j = 0;
    for (; j + V::lanes < length; j += V::lanes) {
      const V values = V::load(row + j);
      if (V::bits(values == best) | V::bits(values != values)) break;
    }
    while (j + 1 < length && row[j] != first_lane(best) && row[j] == row[j]) ++j;
    out[i] = j;
  }
}

// In float64, since the error of a running sum grows with its length.
template <class T>
void run_cumsum(const Instruction& instruction, Range rows) {
  const Matrix x = instruction.operands[0].matrix, out = instruction.operands[1].matrix;
  for (Index i = rows.begin; i < rows.end; ++i) {
    double total = 0;
    for (Index j = 0; j < instruction.depth; ++j)
      at<T>(out, i)[j] = static_cast<T>(total += *at<T>(x, i, j));
  }
}

template <class T>
void run_reduce(const Instruction& instruction, Range rows) {
  if (instruction.operands[0].matrix.dtype != kDTypeOf<T>)
    return reduce_integers(instruction, rows);
  switch (instruction.reduction) {
    case Reduction::kSum:
      return fold_rows<T, Ops<T>::add>(instruction, rows, 0);
    case Reduction::kProd:
      return fold_rows<T, Ops<T>::mul>(instruction, rows, 1);
    case Reduction::kMax:
      return fold_rows<T, Ops<T>::maximum>(instruction, rows, -INFINITY);
    case Reduction::kMin:
      return fold_rows<T, Ops<T>::minimum>(instruction, rows, INFINITY);
    case Reduction::kArgmax:
      return run_argmax<T>(instruction, rows);
    case Reduction::kCumsum:
      return run_cumsum<T>(instruction, rows);
  }
}

}  // namespace
}  // namespace tmlp
