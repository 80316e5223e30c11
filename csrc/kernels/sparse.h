// Products with chosen rows of a CSR matrix on the left. Their time follows the non-zeros.
#pragma once

#include "matmul.h"

namespace tmlp {
namespace {

// How much of a transposed product is made at a time, if only its steps need it. Each block goes
// over the batch's entries again, so a block is as large as the caches allow.
constexpr Index kSparseBlockBytes = 512 << 10;

inline Index index_at(const Matrix& vector, Index i) {
  return vector.item_size == 4 ? *at<int32_t>(vector, i) : *at<int64_t>(vector, i);
}

// Calls f(column, value) for each stored entry of row `i` of the batch.
template <class T, class F>
TMLP_INLINE void for_each_entry(const Instruction& instruction, Index i, F f) {
  const Csr csr = *instruction.csr;
  if (csr.rows == 0 || csr.cols == 0) return;
  const Index row = clamp(*at<int64_t>(instruction.operands[0].matrix, i), 0, csr.rows - 1);
  const Index begin = most(index_at(csr.row_starts, row), 0);
  const Index end = least(index_at(csr.row_starts, row + 1), csr.nonzeros);
  const auto inside = [&](Index column) {  // as unsigned numbers, the negative ones are too large
    return static_cast<uint64_t>(column) < static_cast<uint64_t>(csr.cols) ? column : 0;
  };
  if (csr.columns.dtype == DType::kI32 && csr.values.dtype == kDTypeOf<T>) {  // as is usual
    for (Index e = begin; e < end; ++e)
      f(inside(*at<int32_t>(csr.columns, e)), *at<T>(csr.values, e));
  } else {
    for (Index e = begin; e < end; ++e)
      f(inside(index_at(csr.columns, e)), element<T>(csr.values, e));
  }
}

// Row `i` of the product, from `column` on, N vectors of sums at a time.
template <class T, int N = kVectorRegisters / 4>
void multiply_sparse_row(const Instruction& instruction, Index i, Index column) {
  using V = Vec<T>;
  constexpr int W = V::lanes;
  const Matrix b = instruction.operands[1].matrix;
  for (; instruction.cols - column > (N - 1) * W; column += N * W) {
    const auto tail = V::tail(static_cast<int>(least(instruction.cols - column - (N - 1) * W, W)));
    V sums[N];
    TMLP_UNROLL
    for (V& sum : sums) sum = V::splat(0);
    for_each_entry<T>(instruction, i, [&](Index row, T value) TMLP_INLINE_LAMBDA {
      const T* x = at<T>(b, row) + column;
      TMLP_UNROLL
      for (int c = 0; c < N; ++c) {
        const V term = c == N - 1 ? V::load(x + c * W, tail) : V::load(x + c * W);
        sums[c] = V::fma(V::splat(value), term, sums[c]);
      }
    });
    T* out = at<T>(instruction.operands[2].matrix, i) + column;
    TMLP_UNROLL
    for (int c = 0; c < N - 1; ++c) sums[c].store(out + c * W);
    sums[N - 1].store(out + (N - 1) * W, tail);
  }
  if constexpr (N > 1) {
    if (column < instruction.cols) multiply_sparse_row<T, N - 1>(instruction, i, column);
  }
}

template <class T>
void run_sparse_matmul(const Instruction& instruction, Range rows) {
  for (Index i = rows.begin; i < rows.end; ++i) multiply_sparse_row<T>(instruction, i, 0);
}

// Adds what row `i` of the batch gives to a block of the transposed product, which `sums` holds.
template <class T>
void add_outer_product(const Instruction& instruction, Index i, Range rows, Range cols,
                       const Matrix sums) {
  using V = Vec<T>;
  const T* x = at<T>(instruction.operands[1].matrix, i) + cols.begin;
  for_each_entry<T>(instruction, i, [&](Index row, T value) TMLP_INLINE_LAMBDA {
    if (row < rows.begin || row >= rows.end) return;
    T* out = at<T>(sums, row - rows.begin);
    if (instruction.cols == 1) {  // a load cannot take its value from a masked store under way
      *out += value * *x;
      return;
    }
    for_each_vector<T>(cols.size(), [&](Index j, auto load, auto store) {
      store(out + j, V::fma(V::splat(value), load(x + j), load(out + j)));
    });
  });
}

template <class T>
void multiply_transposed(const Instruction& instruction, Range rows, Range cols,
                         const Matrix sums) {
  for (Index row = 0; row < rows.size(); ++row) fill_row(T{0}, cols.size(), at<T>(sums, row));
  for (Index i = 0; i < instruction.depth; ++i)
    add_outer_product<T>(instruction, i, rows, cols, sums);
}

// w -= rate * product, for the rows that the batch touches: the others would lose rate * 0. The
// product is a workspace that is all zeros between calls.
template <class T>
void descend_sparsely(const Instruction& instruction, Range rows) {
  using V = Vec<T>;
  const Matrix b = instruction.operands[1].matrix, product = instruction.operands[2].matrix;
  const Matrix out = instruction.operands[instruction.plan.out].matrix;
  const Index cols = instruction.cols;
  const T rate = scalar_of<T>(instruction, instruction.plan.scalar, 0);
  bool adds_nothing = true;
  for (Index i = 0; i < instruction.depth; ++i) {
    bool is_idle = all_zero(at<T>(b, i), 1, cols);
    if (is_idle) for_each_entry<T>(instruction, i, [&](Index, T x) { is_idle &= x - x == 0; });
    if (!is_idle)
      add_outer_product<T>(instruction, i, rows, {0, cols}, offset(product, rows.begin, 0));
    adds_nothing &= is_idle;
  }
  const auto descend = [&](Index row) {
    T *sums = at<T>(product, row), *weights = at<T>(out, row);
    if (cols == 1) {
      *weights -= rate * *sums, *sums = 0;
      return;
    }
    for_each_vector<T>(cols, [&](Index j, auto load, auto store) {
      store(weights + j, Ops<T>::descend(load(weights + j), V::splat(rate), load(sums + j)));
      store(sums + j, V::splat(0));
    });
  };
  if (rate - rate != 0) {
    for (Index row = rows.begin; row < rows.end; ++row) descend(row);
    return;
  }
  for (Index i = 0; i < instruction.depth && !adds_nothing; ++i) {
    for_each_entry<T>(instruction, i, [&](Index row, T) {
      if (row >= rows.begin && row < rows.end) descend(row);
    });
  }
}

template <class T>
void run_transposed_sparse_matmul(const Instruction& instruction, Range rows, char* scratch) {
  const Operand& product = instruction.operands[2];
  if (instruction.plan.finish == Finish::kDescend) return descend_sparsely<T>(instruction, rows);
  if (product.place == Place::kDirect) {
    return multiply_transposed<T>(instruction, rows, {0, instruction.cols},
                                  offset(product.matrix, rows.begin, 0));
  }
  const Index width = clamp(instruction.cols, 1, kMaxBlockRowBytes / sizeof(T));
  const Index pitch = instruction.flat ? width : scratch_pitch<T>(width);
  const Index height = kSparseBlockBytes / sizeof(T) / pitch;
  T* const sums = reinterpret_cast<T*>(scratch + kChainScratchBytes);
  for (Index i = rows.begin; i < rows.end; i += height) {
    for (Index j = 0; j < instruction.cols; j += width) {
      const Range down{i, least(rows.end, i + height)},
          across{j, least(instruction.cols, j + width)};
      multiply_transposed<T>(instruction, down, across, matrix_of(sums, pitch));
      run_chain<T>(instruction, 0, down, across, scratch, sums, pitch);
    }
  }
}

}  // namespace
}  // namespace tmlp
