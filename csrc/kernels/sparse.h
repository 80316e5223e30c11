// Products with chosen rows of a CSR matrix on the left, and lookups in a table with their mirror
// image, for which each code is an entry of 1. Their time follows the entries.
#pragma once

#include "../runtime/mix.h"
#include "batch.h"
#include "matmul.h"

namespace tmlp {
namespace {

// How much of a transposed product is made at a time, if only its statements need it. Each block
// goes over the batch's entries again, so a block is as large as the caches allow.
constexpr Index kSparseBlockBytes = 512 << 10;

// Calls f(column, value) for each stored entry of row `i` of the batch.
template <class T, class F>
TMLP_INLINE void for_each_entry(const Instruction& instruction, Index i, F f) {
  const Csr csr = *instruction.csr;
  const auto [begin, end] = entries_of(csr, *at<int64_t>(instruction.operands[0].matrix, i));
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

// Row `i` of a product with one column. Four sums take turns, so that no addition waits for the
// last.
template <class T>
void multiply_sparse_row_by_vector(const Instruction& instruction, Index i) {
  const Matrix b = instruction.operands[1].matrix;
  T first = 0, second = 0, third = 0, fourth = 0;
  for_each_entry<T>(instruction, i, [&](Index row, T value) TMLP_INLINE_LAMBDA {
    const T sum = first + value * *at<T>(b, row);
    first = second, second = third, third = fourth, fourth = sum;
  });
  *at<T>(instruction.operands[2].matrix, i) = (first + second) + (third + fourth);
}

template <class T>
void run_sparse_matmul(const Instruction& instruction, Range rows) {
  for (Index i = rows.begin; i < rows.end; ++i) {
    instruction.cols == 1 ? multiply_sparse_row_by_vector<T>(instruction, i)
                          : multiply_sparse_row<T>(instruction, i, 0);
  }
}

// The row of a table that a code names. A check comes first, so one out of range is only made safe.
TMLP_INLINE Index row_of_code(int64_t code, Index rows) {
  return clamp(code < 0 ? code + rows : code, 0, rows - 1);
}

template <class T>
void run_lookup(const Instruction& instruction, Index outer, Range rows) {
  const Matrix table = matrix_at(instruction, 0, outer), out = matrix_at(instruction, 2, outer);
  const Matrix codes = instruction.operands[1].matrix;
  const Index count = instruction.codes_per_row, width = instruction.cols / count,
              height = instruction.depth;
  const auto for_each_code = [&](auto copy) {
    for (Index i = rows.begin; i < rows.end; ++i) {
      for (Index j = 0; j < count; ++j)
        copy(row_of_code(*at<int64_t>(codes, i, j), height), i, j * width);
    }
  };
  // The rows of a large table come from memory, and asking for all at once overlaps the waits.
  if (table.col_stride == 1 && height * width * table.item_size > kSparseBlockBytes && width <= 256)
    for_each_code([&](Index row, Index, Index) {
      prefetch_bytes(offset(table, row, 0).data, width * table.item_size);
    });
  if (table.dtype == kDTypeOf<T> && width == 1) {
    for_each_code([&](Index row, Index i, Index j) { *at<T>(out, i, j) = *at<T>(table, row); });
  } else if (table.dtype == kDTypeOf<T> && table.col_stride == 1) {
    for_each_code(
        [&](Index row, Index i, Index j) { copy_row(at<T>(table, row), width, at<T>(out, i, j)); });
  } else {
    for_each_code([&](Index row, Index i, Index j) {
      copy_rows<T>(offset(table, row, 0), 1, width, offset(out, i, j));
    });
  }
}

template <class T>
void run_assign(const Instruction& instruction) {
  const Operand* x = instruction.operands;
  for (Index i = 0; i < instruction.depth; ++i) {
    for (Index j = 0; j < instruction.codes_per_row; ++j) {
      const Index row = row_of_code(*at<int64_t>(x[0].matrix, i, j), instruction.source_rows);
      copy_rows<T>(offset(x[1].matrix, i, j * instruction.cols), 1, instruction.cols,
                   offset(x[2].matrix, row, 0));
    }
  }
}

// Calls f(row, value, x) for each term `value * x` that row `i` of the batch adds to one of these
// `rows` of the transposed product.
template <class T, class F>
TMLP_INLINE void for_each_term(const Instruction& instruction, Index i, Range rows, F f) {
  const T* x = at<T>(instruction.operands[1].matrix, i);
  const auto add = [&](Index row, T value) TMLP_INLINE_LAMBDA {
    if (row >= rows.begin && row < rows.end) f(row, value, x);
  };
  if (instruction.csr) return for_each_entry<T>(instruction, i, add);
  const Matrix& codes = instruction.operands[0].matrix;
  for (Index j = 0; j < instruction.codes_per_row; ++j, x += instruction.cols)
    add(row_of_code(*at<int64_t>(codes, i, j), instruction.rows), 1);
}

// `is_vector` is a fact of the whole product, so that no block rounds in another way.
template <class T>
TMLP_INLINE void add_term(T value, const T* x, Index cols, bool is_vector, T* sums) {
  if (is_vector) {  // a load cannot take its value from a masked store under way
    *sums += value * *x;
    return;
  }
  for_each_vector<T>(cols, [&](Index j, auto load, auto store) {
    store(sums + j, Vec<T>::fma(Vec<T>::splat(value), load(x + j), load(sums + j)));
  });
}

// A block of the transposed product.
template <class T>
void multiply_transposed(const Instruction& instruction, Range rows, Range cols,
                         const Matrix sums) {
  if (sums.row_stride == cols.size()) {
    fill_row(T{0}, rows.size() * cols.size(), at<T>(sums));
  } else {
    for (Index row = 0; row < rows.size(); ++row) fill_row(T{0}, cols.size(), at<T>(sums, row));
  }
  for (Index i = 0; i < instruction.depth; ++i) {
    for_each_term<T>(instruction, i, rows, [&](Index row, T value, const T* x) TMLP_INLINE_LAMBDA {
      add_term(value, x + cols.begin, cols.size(), instruction.cols == 1,
               at<T>(sums, row - rows.begin));
    });
  }
}

// Whether row `i` of a batch from a CSR matrix adds nothing, as at most steps of a perceptron.
template <class T>
bool adds_nothing(const Instruction& instruction, Index i) {
  if (!instruction.csr || !all_zero(at<T>(instruction.operands[1].matrix, i), 1, instruction.cols))
    return false;
  const Csr& csr = *instruction.csr;
  if (csr.values.dtype == kDTypeOf<T> && csr.values.row_stride == 1) {
    const Range entries = entries_of(csr, *at<int64_t>(instruction.operands[0].matrix, i));
    return all_finite(at<T>(csr.values, entries.begin), 0, 1, entries.size());
  }
  bool is_finite = true;
  for_each_entry<T>(instruction, i, [&](Index, T x) { is_finite &= x - x == 0; });
  return is_finite;
}

// w -= rate * product, for the rows that the batch touches: the others would lose rate * 0. Returns
// false, with nothing done, if that would change them or if a sweep over all rows is as quick.
template <class T>
bool descend_sparsely(const Instruction& instruction, Range rows, char* scratch) {
  using V = Vec<T>;
  const Statement& update = instruction.statements[0];
  const T rate = scalar_of<T>(instruction, update.in[1], 0);
  if (!(rate < INFINITY) || signbit(rate)) return false;
  Index terms = 0;
  for (Index i = 0; i < instruction.depth; ++i) {
    if (!adds_nothing<T>(instruction, i))
      for_each_term<T>(instruction, i, rows, [&](Index, T, const T*) { ++terms; });
  }
  if (terms == 0) return true;
  const Index cols = instruction.cols, pitch = cols == 1 ? 1 : round_up(cols, V::lanes);
  if (terms >= rows.size() || terms > kScratchBytes / (pitch * Index{sizeof(T)} + 32)) return false;

  // The sums of the touched rows lie packed, and a hash table at most half full says where.
  int bits = 1;
  while (Index{1} << bits < 2 * terms) ++bits;
  const Index slots = Index{1} << bits;
  T* const sums = reinterpret_cast<T*>(scratch);
  Index* const touched = reinterpret_cast<Index*>(scratch + round_up(terms * pitch * sizeof(T), 8));
  int32_t* const places = reinterpret_cast<int32_t*>(touched + terms);
  memset(places, -1, slots * sizeof *places);
  int32_t count = 0;
  for (Index i = 0; i < instruction.depth; ++i) {
    if (adds_nothing<T>(instruction, i)) continue;
    for_each_term<T>(instruction, i, rows, [&](Index row, T value, const T* x) TMLP_INLINE_LAMBDA {
      uint64_t slot = static_cast<uint64_t>(row) * kGoldenGamma >> (64 - bits);
      while (places[slot] >= 0 && touched[places[slot]] != row) slot = (slot + 1) & (slots - 1);
      if (places[slot] < 0) {
        if (count == terms) return;  // another thread of the user's has changed the entries
        touched[places[slot] = count++] = row;
        if (cols == 1)
          sums[places[slot]] = 0;
        else
          fill_row(T{0}, pitch, sums + places[slot] * pitch);
      }
      add_term(value, x, cols, cols == 1, sums + places[slot] * pitch);
    });
  }
  for (Index place = 0; place < count; ++place) {
    T* const w = at<T>(instruction.operands[update.out].matrix, touched[place]);
    const T* const sum = sums + place * pitch;
    if (cols == 1) {
      *w -= rate * *sum;
      continue;
    }
    for_each_vector<T>(cols, [&](Index j, auto load, auto store) {
      store(w + j, Ops<T>::descend(load(w + j), V::splat(rate), load(sum + j)));
    });
  }
  return true;
}

template <class T>
void run_transposed_sparse_matmul(const Instruction& instruction, Range rows, char* scratch) {
  const Operand& product = instruction.operands[2];
  if (rows.size() == 0 || instruction.cols == 0) return;
  if (instruction.plan.finish == Finish::kDescend &&
      descend_sparsely<T>(instruction, rows, scratch))
    return;
  if (product.place == Place::kDirect) {
    return multiply_transposed<T>(instruction, rows, {0, instruction.cols},
                                  offset(product.matrix, rows.begin, 0));
  }
  const Index width = clamp(instruction.cols, 1, kMaxBlockRowBytes / sizeof(T));
  const Index pitch = instruction.flat ? width : scratch_pitch<T>(width);
  const Index height = kSparseBlockBytes / sizeof(T) / pitch;
  T* const sums = reinterpret_cast<T*>(scratch + kInterpreterScratchBytes);
  for (Index i = rows.begin; i < rows.end; i += height) {
    for (Index j = 0; j < instruction.cols; j += width) {
      const Range down{i, least(rows.end, i + height)},
          across{j, least(instruction.cols, j + width)};
      multiply_transposed<T>(instruction, down, across, matrix_of(sums, pitch));
      run_statements<T>(instruction, 0, down, across, scratch, sums, pitch);
    }
  }
}

}  // namespace
}  // namespace tmlp
