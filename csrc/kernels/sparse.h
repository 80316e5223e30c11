// Products with chosen rows of a CSR matrix on the left. Their time follows the non-zeros.
#pragma once

#include "chain.h"

namespace tmlp {
namespace {

inline Index index_at(const Matrix& vector, Index i) {
  return vector.item_size == 4 ? *at<int32_t>(vector, i) : *at<int64_t>(vector, i);
}

// Calls f(column, value) for each stored entry of row `i` of the batch.
template <class T, class F>
TMLP_INLINE void for_each_entry(const Instruction& instruction, Index i, F f) {
  const Csr csr = *instruction.csr;
  if (csr.rows == 0 || csr.cols == 0) return;
  const Index row = clamp(*at<int64_t>(instruction.operands[0].matrix, i), 0, csr.rows - 1);
  const Index end = least(index_at(csr.row_starts, row + 1), csr.nonzeros);
  for (Index entry = most(index_at(csr.row_starts, row), 0); entry < end; ++entry) {
    f(clamp(index_at(csr.columns, entry), 0, csr.cols - 1), element<T>(csr.values, entry));
  }
}

template <class T>
TMLP_INLINE void add_scaled_row(T scale, const T* x, Index cols, T* out) {
  using V = Vec<T>;
  if (cols == 1) {  // a load cannot take its value from a masked store that is still under way
    *out += scale * *x;
    return;
  }
  for_each_vector<T>(cols, [&](Index j, auto load, auto store) {
    store(out + j, V::fma(V::splat(scale), load(x + j), load(out + j)));
  });
}

template <class T>
void run_sparse_matmul(const Instruction& instruction, Range rows) {
  const Matrix b = instruction.operands[1].matrix, out = instruction.operands[2].matrix;
  const Index cols = instruction.cols;
  for (Index i = rows.begin; i < rows.end; ++i) {
    T* sums = at<T>(out, i);
    fill_row(T{0}, cols, sums);
    for_each_entry<T>(instruction, i, [&](Index column, T value) {
      add_scaled_row(value, at<T>(b, column), cols, sums);
    });
  }
}

// With Finish::kDescend, the product is a workspace that is all zeros between calls, and only the
// rows that the batch touches are updated: the others would lose scalar * 0.
template <class T>
void run_transposed_sparse_matmul(const Instruction& instruction, Range rows) {
  using V = Vec<T>;
  const Matrix b = instruction.operands[1].matrix, product = instruction.operands[2].matrix;
  const Index cols = instruction.cols;
  const auto for_each_of_mine = [&](auto f) {
    for (Index i = 0; i < instruction.depth; ++i) {
      for_each_entry<T>(instruction, i, [&](Index row, T value) {
        if (row >= rows.begin && row < rows.end) f(i, row, value);
      });
    }
  };
  const bool descends = instruction.plan.finish == Finish::kDescend;
  if (!descends) {
    for (Index row = rows.begin; row < rows.end; ++row) fill_row(T{0}, cols, at<T>(product, row));
  }
  for_each_of_mine([&](Index i, Index row, T value) {
    add_scaled_row(value, at<T>(b, i), cols, at<T>(product, row));
  });
  if (!descends) return;

  const Matrix out = instruction.operands[instruction.plan.out].matrix;
  const T rate = scalar_of<T>(instruction, instruction.plan.scalar, 0);
  const auto descend = [&](Index row) {
    T *sums = at<T>(product, row), *weights = at<T>(out, row);
    for_each_vector<T>(cols, [&](Index j, auto load, auto store) {
      store(weights + j, Ops<T>::descend(load(weights + j), V::splat(rate), load(sums + j)));
      store(sums + j, V::splat(0));
    });
  };
  if (rate - rate == 0) {
    for_each_of_mine([&](Index, Index row, T) { descend(row); });
  } else {
    for (Index row = rows.begin; row < rows.end; ++row) descend(row);
  }
}

}  // namespace
}  // namespace tmlp
