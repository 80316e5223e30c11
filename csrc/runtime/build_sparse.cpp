// The builders of products with a sparse matrix, of which adding rows into a table is one.
#include <algorithm>

#include "operands.h"

namespace tmlp {
namespace {

Matrix vector_of(const ArrayRef& array) {
  require(array.ndim == 1, "the arrays of a CSR matrix must be vectors");
  return {array.data, array.stride(0), 0, array.dtype, static_cast<uint8_t>(array.item_size)};
}

// Whether the statements are just `w = w - rate * product`, which leaves rows of zeros alone.
bool is_descent(const Instruction& instruction) {
  static const int descend = find_op("sub(_,mul(_,_))");
  const Statement& statement = instruction.statements[0];
  const auto place = [&](int k) { return instruction.operands[k].place; };
  return instruction.n_statements == 1 && statement.op == descend &&
         statement.in[0] == statement.out && place(statement.out) == Place::kDirect &&
         statement.in[2] == 2 &&
         (place(statement.in[1]) == Place::kScalar || place(statement.in[1]) == Place::kConstant);
}

// Appends the product and the statements that follow it. The sparse matrix has about `entries`.
void add_product(Instruction& instruction, const Argument& product, const Elementwise& epilogue,
                 double entries) {
  const Shape shape{instruction.rows, instruction.cols};
  if (product.place == Place::kDirect) {
    require(epilogue.n_statements == 0,
            "a sparse product that is stored cannot be followed by statements");
    add_rows(instruction, product.array, instruction.dtype, shape, true, "the product");
  } else {
    require(product.place == Place::kProduct && epilogue.n_statements > 0 &&
                instruction.kernel == Kernel::kSparseMatmulT,
            "the product goes nowhere");
    add_operand(instruction, product, false);
    Traversal traversal{shape};
    traversal.row = 0, traversal.col = 1;
    add_statements(instruction, traversal, epilogue);
    if (is_descent(instruction)) instruction.plan.finish = Finish::kDescend;
    choose_loops(instruction);
  }
  instruction.cycles += vectors_in(instruction, instruction.rows, instruction.cols);
  if (instruction.plan.finish == Finish::kDescend && entries < instruction.rows)
    instruction.cycles = 50 + 60 * entries;  // for the hash table of the rows that it visits
  instruction.cycles += entries * (4 + 4 * vectors_in(instruction, 1, instruction.cols));
}

}  // namespace

Csr make_csr(const ArrayRef& row_starts, const ArrayRef& columns, const ArrayRef& values,
             Index cols) {
  Csr csr{};
  csr.row_starts = vector_of(row_starts);
  csr.columns = vector_of(columns);
  csr.values = vector_of(values);
  csr.rows = row_starts.sizes[0] - 1;
  csr.cols = cols;
  csr.nonzeros = std::min(columns.sizes[0], values.sizes[0]);
  csr.mean_entries_per_row = static_cast<double>(csr.nonzeros) / std::max<Index>(csr.rows, 1);
  require(csr.rows >= 0 && cols >= 0, "the CSR matrix is malformed");
  for (const DType dtype : {row_starts.dtype, columns.dtype}) {
    if (dtype != DType::kI32 && dtype != DType::kI64)
      throw WrongType("CSR indices must be int32 or int64");
  }
  const auto index = [](const Matrix& m, Index i) -> Index {
    const char* item = m.data + i * m.row_stride * m.item_size;
    return m.item_size == 4 ? *reinterpret_cast<const int32_t*>(item)
                            : *reinterpret_cast<const int64_t*>(item);
  };
  Index previous = 0;
  for (Index row = 0; row <= csr.rows; ++row) {
    const Index start = index(csr.row_starts, row);
    require(start >= previous && start <= csr.nonzeros, "the CSR matrix's indptr is malformed");
    previous = start;
  }
  for (Index entry = 0; entry < previous; ++entry) {
    const Index column = index(csr.columns, entry);
    require(column >= 0 && column < cols, "the CSR matrix has a column index out of range");
  }
  return csr;
}

void build_sparse_matmul(Instruction& instruction, const Csr& csr, const ArrayRef& rows,
                         const ArrayRef& b, bool transpose, const Argument& product,
                         const Elementwise& epilogue) {
  require(rows.ndim == 1, "the row numbers must be a vector");
  Shape left{rows.sizes[0], csr.cols};
  if (transpose) std::swap(left.size[0], left.size[1]);
  if (b.ndim != 2 || b.sizes[0] != left.size[1]) {
    throw std::invalid_argument("matmul cannot multiply shapes " + left.text() + " and " +
                                b.shape().text());
  }
  const Shape shape{left.size[0], b.sizes[1]};
  begin_instruction(instruction, transpose ? Kernel::kSparseMatmulT : Kernel::kSparseMatmul,
                    b.dtype, shape.size[0], shape.size[1], left.size[1]);
  instruction.csr = &csr;
  add_rows(instruction, rows, DType::kI64, rows.shape(), false, "the row numbers").row_axis =
      transpose ? Split::kDepth : Split::kRows;
  add_rows(instruction, b, b.dtype, b.shape(), false, "the dense operand").row_axis = Split::kDepth;
  add_product(instruction, product, epilogue, csr.mean_entries_per_row * rows.sizes[0]);
}

void build_scatter_add(Instruction& instruction, const ArrayRef& codes, const ArrayRef& values,
                       Index table_rows, const Argument& table, const Elementwise& epilogue) {
  require(codes.ndim == 2 && values.ndim == 3,
          "there must be a row of values for each code in a matrix");
  require(table_rows >= 0 && table_rows < Index{1} << 48, "the table has too many rows");
  const Index width = values.sizes[2];
  begin_instruction(instruction, Kernel::kSparseMatmulT, values.dtype, table_rows, width,
                    values.count() ? codes.sizes[0] : 0);
  add_codes(instruction, codes, Split::kOuter);
  add_rows(instruction, values, values.dtype, {codes.sizes[0], codes.sizes[1], width}, false,
           "the values")
      .row_axis = Split::kOuter;
  add_product(instruction, table, epilogue, static_cast<double>(codes.count()));
}

}  // namespace tmlp
