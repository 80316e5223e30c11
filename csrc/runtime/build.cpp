#include "build.h"

#include <algorithm>
#include <cmath>

#include "cpu.h"
#include "operands.h"
#include "pool.h"
#include "share.h"

namespace tmlp {
namespace {

// Handing work to another thread and hearing back costs about a tenth of this.
constexpr double kCyclesWorthAThread = 6000;

void require_shape(const ArrayRef& array, const Shape& shape, const char* what) {
  if (array.shape() == shape) return;
  throw std::invalid_argument(std::string(what) + " has shape " + array.shape().text() +
                              ", but must have shape " + shape.text());
}

// Appends an array of one or two axes, of which the second must be contiguous.
Operand& add_rows(Instruction& instruction, const ArrayRef& array, DType dtype, const Shape& shape,
                  bool written, const char* what) {
  require_shape(array, shape, what);
  if (array.dtype != dtype) throw WrongType(std::string(what) + " has the wrong dtype");
  Rows view;
  if (!view_as_rows(array, view) || view.matrix.col_stride != 1) {
    throw std::invalid_argument(std::string(what) + " must have contiguous rows");
  }
  Operand& operand = add_operand(instruction, Argument::of(array), written);
  operand.matrix = view.matrix;
  return operand;
}

// The last two axes as they lie. An axis of size 1 counts as contiguous.
Matrix last_two_axes(const ArrayRef& array) {
  const int rows = array.ndim - 2, cols = array.ndim - 1;
  return {array.data, array.sizes[rows] > 1 ? array.stride(rows) : 1,
          array.sizes[cols] > 1 ? array.stride(cols) : 1, array.dtype,
          static_cast<uint8_t>(array.item_size)};
}

Operand& add_factor(Instruction& instruction, const ArrayRef& array, Split row_axis, Split col_axis,
                    bool written = false) {
  Operand& operand = add_operand(instruction, Argument::of(array), written);
  operand.matrix = last_two_axes(array);
  operand.row_axis = row_axis, operand.col_axis = col_axis;
  return operand;
}

// Recognises the epilogues that a tile can apply in registers.
void choose_finish(Instruction& instruction, Place product) {
  static const int add = find_op("add"), relu = find_op("relu"),
                   gate = find_op("where(gt(_,_),_,_)"), descend = find_op("sub(_,mul(_,_))");
  constexpr uint8_t kSum = 2;
  const auto place = [&](int operand) { return instruction.operands[operand].place; };
  const auto finish = [&](Finish kind, uint8_t out, uint8_t other, uint8_t scalar) {
    const bool scalar_fits =
        !scalar || place(scalar) == Place::kScalar || place(scalar) == Place::kConstant;
    if (place(out) == Place::kDirect && other > kSum && place(other) == Place::kDirect &&
        scalar_fits) {
      instruction.plan.finish = kind;
      instruction.plan.out = out, instruction.plan.other = other, instruction.plan.scalar = scalar;
    }
  };
  instruction.plan.finish = instruction.n_steps ? Finish::kChain : Finish::kStore;
  instruction.plan.out = kSum;
  if (instruction.n_steps == 0 || instruction.n_steps > 2 || product != Place::kProduct) return;

  const Step &first = instruction.steps[0], &last = instruction.steps[instruction.n_steps - 1];
  if (first.op == add && (first.in[0] == kSum || first.in[1] == kSum)) {
    const uint8_t other = first.in[first.in[0] == kSum];
    if (instruction.n_steps == 1) finish(Finish::kAdd, first.out, other, 0);
    if (last.op == relu && last.in[0] == first.out && place(first.out) == Place::kRegister) {
      finish(Finish::kAddRelu, last.out, other, 0);
    }
  } else if (instruction.n_steps == 1 && first.op == gate && first.in[2] == kSum) {
    const Operand& otherwise = instruction.operands[first.in[3]];
    if (otherwise.place == Place::kConstant && otherwise.value == 0 &&
        !std::signbit(otherwise.value)) {
      finish(Finish::kGate, first.out, first.in[0], first.in[1]);
    }
  } else if (instruction.n_steps == 1 && first.op == descend &&
             (first.in[1] == kSum || first.in[2] == kSum)) {
    finish(Finish::kDescend, first.out, first.in[0], first.in[first.in[1] == kSum ? 2 : 1]);
  }
}

Matrix vector_of(const ArrayRef& array) {
  require(array.ndim == 1, "the arrays of a CSR matrix must be vectors");
  return {array.data, array.stride(0), 0, array.dtype, static_cast<uint8_t>(array.item_size)};
}

double vectors_in(const Instruction& instruction, Index rows, Index cols) {
  return static_cast<double>(rows) * cols / kernels_for(instruction.dtype).lanes;
}

}  // namespace

int find_op(std::string_view name) {
  const KernelTable& table = kBaseline.f32;
  for (int op = 0; op < table.n_ops; ++op) {
    if (name == table.ops[op].name) return op;
  }
  throw std::invalid_argument("there is no element-wise op named '" + std::string(name) + "'");
}

void build_chain(Instruction& instruction, DType dtype, const Shape& shape, const Chain& chain) {
  // Runs of axes along which every array is evenly spaced count as one axis.
  int axes[kMaxAxes], count = 0;
  Index sizes[kMaxAxes], first_size = 1;
  double elements = 1;
  for (int axis = 0; axis < shape.ndim; ++axis) {
    const Index size = shape.size[axis];
    elements *= static_cast<double>(std::max<Index>(size, 1));
    require(size >= 0 && elements < 0x1p62, "the shape is negative or too large");
    if (size == 1) continue;
    if (count == 0) first_size = size;
    const auto follows = [&](const Argument& x) {
      return x.place != Place::kDirect || (x.array.ndim <= shape.ndim &&
                                           broadcast_stride(x.array, shape.ndim, axes[count - 1]) ==
                                               broadcast_stride(x.array, shape.ndim, axis) * size);
    };
    if (count == 0 || !std::all_of(chain.arguments, chain.arguments + chain.n_arguments, follows)) {
      sizes[count++] = 1;
    }
    axes[count - 1] = axis;
    sizes[count - 1] *= size;
  }
  if (std::count(sizes, sizes + count, 0)) count = 1, sizes[0] = 0, first_size = 0;
  require(count <= kMaxOuterAxes + 2, "at most 8 axes may be broadcast or strided independently");

  Walk walk{shape};
  Index rows = 1, cols = 1;
  if (count >= 1) walk.col = axes[count - 1], cols = sizes[count - 1];
  if (count >= 2) walk.row = axes[count - 2], rows = sizes[count - 2];
  const auto contiguous = [&](const Argument& x) {
    if (x.place != Place::kDirect || x.array.ndim > shape.ndim) return true;
    const Index stride = broadcast_stride(x.array, shape.ndim, walk.col);
    return stride == 0 || stride == 1;
  };
  if (count == 1 && cols &&
      std::all_of(chain.arguments, chain.arguments + chain.n_arguments, contiguous)) {
    // One long row, but cut where the first axis is, so that threads keep their rows of the batch.
    rows = first_size, cols /= first_size;
    walk.row = walk.col, walk.row_scale = cols;
  }
  begin_instruction(instruction, Kernel::kChain, dtype, rows, cols);
  for (; instruction.n_outer < count - 2; ++instruction.n_outer) {
    walk.outer[instruction.n_outer] = axes[instruction.n_outer];
    instruction.outer_count *= instruction.outer_shape[instruction.n_outer] =
        sizes[instruction.n_outer];
  }
  add_chain(instruction, walk, chain);
  choose_loops(instruction);
}

Shape product_shape(const ArrayRef& a, const ArrayRef& b) {
  if (a.ndim < 2 || b.ndim < 2 || a.sizes[a.ndim - 1] != b.sizes[b.ndim - 2]) {
    throw std::invalid_argument("matmul cannot multiply shapes " + a.shape().text() + " and " +
                                b.shape().text() + ": it needs (..., m, k) and (..., k, n)");
  }
  if (a.dtype != b.dtype || !is_float(a.dtype))
    throw WrongType("matmul needs two arrays of float32, or two of float64");
  Shape shape(a.sizes, a.ndim - 2);
  shape.broadcast_with(b.sizes, b.ndim - 2);
  shape.size[shape.ndim++] = a.sizes[a.ndim - 2];
  shape.size[shape.ndim++] = b.sizes[b.ndim - 1];
  return shape;
}

void build_matmul(Instruction& instruction, const ArrayRef& a, const ArrayRef& b,
                  const Argument& product, const Chain& epilogue) {
  const Shape shape = product_shape(a, b);
  const int ndim = shape.ndim;
  begin_instruction(instruction, Kernel::kMatmul, a.dtype, shape.size[ndim - 2],
                    shape.size[ndim - 1], a.sizes[a.ndim - 1]);
  Walk walk{shape};
  walk.row = ndim - 2, walk.col = ndim - 1;
  walk_outer_axes(instruction, walk, ndim - 2);
  const auto add = [&](const ArrayRef& array, Split row_axis, Split col_axis,
                       bool written) -> Operand& {
    Operand& operand = add_factor(instruction, array, row_axis, col_axis, written);
    for (int i = 0; i < instruction.n_outer; ++i) {
      operand.outer_strides[i] = broadcast_stride(array, ndim, walk.outer[i]);
    }
    return operand;
  };
  add(a, Split::kRows, Split::kDepth, false);
  add(b, Split::kDepth, Split::kColumns, false);
  if (product.place == Place::kDirect) {
    require_shape(product.array, shape, "the product");
    if (product.array.dtype != a.dtype) throw WrongType("the product has the wrong dtype");
    require(add(product.array, Split::kRows, Split::kColumns, true).matrix.col_stride == 1 ||
                product.array.count() == 0,
            "the product must have contiguous rows");
  } else {
    require(product.place == Place::kProduct && epilogue.n_steps > 0, "the product goes nowhere");
    add_operand(instruction, product, false);
  }
  if (epilogue.n_steps) add_chain(instruction, walk, epilogue);
  if (product.place == Place::kDirect &&
      instruction.operands[2].matrix.row_stride != instruction.cols)
    instruction.flat = false;
  choose_finish(instruction, product.place);
  choose_loops(instruction);
  instruction.epilogue_cycles = instruction.plan.finish == Finish::kChain ? instruction.cycles : 0;
  distribute(instruction, 1, usual_split(instruction, 1));
}

int depth_chunks(const ArrayRef& a, const ArrayRef& b, int threads) {
  constexpr Index kMaxChunks = 8;
  if (product_shape(a, b).ndim != 2 || a.count() == 0 || b.count() == 0) return 0;
  const Index m = a.sizes[0], depth = a.sizes[1], n = b.sizes[1];
  const Index chunks = ceil_div(depth, chunk_of(depth));
  if (threads == 1 || chunks % threads != 0 || chunks > kMaxChunks ||
      last_two_axes(b).col_stride != 1)
    return 0;
  // If `a` is not a batch of rows, the depth is the batch, and each thread has its own half of
  // that. Exchanging the sums must then be much less traffic than exchanging the halves.
  const bool pays =
      last_two_axes(a).col_stride == 1
          ? keeps_weight_rows(m, depth, n * b.item_size, threads, l2_cache_bytes())
          : 1.5 * m * n * chunks <= static_cast<double>(depth) * (m + n) && n <= 2 * depth;
  return pays ? static_cast<int>(chunks) : 0;
}

void build_chunked_matmul(Instruction& instruction, const ArrayRef& a, const ArrayRef& b,
                          const ArrayRef& sums) {
  require(product_shape(a, b).ndim == 2 && a.count() > 0 && b.count() > 0,
          "chunks need matrices that are not empty");
  begin_instruction(instruction, Kernel::kMatmul, a.dtype, a.sizes[0], b.sizes[1], a.sizes[1]);
  instruction.split = Split::kDepth;
  instruction.plan.out = 2;
  add_factor(instruction, a, Split::kRows, Split::kDepth);
  add_factor(instruction, b, Split::kDepth, Split::kColumns);
  const Index chunks = ceil_div(instruction.depth, chunk_of(instruction.depth));
  require(chunks <= kMaxOperands, "the depth has too many chunks");
  add_rows(instruction, sums, a.dtype, {chunks * instruction.rows, instruction.cols}, true,
           "the sums")
      .row_axis = Split::kOuter;
  distribute(instruction, 1, usual_split(instruction, 1));
}

Csr make_csr(const ArrayRef& row_starts, const ArrayRef& columns, const ArrayRef& values,
             Index cols) {
  Csr csr{vector_of(row_starts),
          vector_of(columns),
          vector_of(values),
          row_starts.sizes[0] - 1,
          cols,
          std::min(columns.sizes[0], values.sizes[0])};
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
                         const Chain& epilogue) {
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
  const bool is_stored = product.place == Place::kDirect;
  if (is_stored) {
    add_rows(instruction, product.array, b.dtype, shape, true, "the product");
  } else {
    require(product.place == Place::kProduct && epilogue.n_steps > 0, "the product goes nowhere");
    add_operand(instruction, product, false);
  }
  if (epilogue.n_steps) {
    require(transpose, "only a transposed sparse product can be followed by steps");
    Walk walk{shape};
    walk.row = 0, walk.col = 1;
    add_chain(instruction, walk, epilogue);
    if (is_stored) choose_finish(instruction, Place::kProduct);
    require(!is_stored || (instruction.plan.finish == Finish::kDescend &&
                           instruction.plan.out == instruction.plan.other),
            "a sparse product with a workspace can only be followed by w = w - rate * product");
    choose_loops(instruction);
  }
  const double entries =
      static_cast<double>(csr.nonzeros) / std::max<Index>(csr.rows, 1) * rows.sizes[0];
  if (instruction.plan.finish == Finish::kDescend) {
    instruction.cycles = 50;  // its step does not go over every row
  } else {
    instruction.cycles += vectors_in(instruction, instruction.rows, instruction.cols);
  }
  instruction.cycles += entries * (4 + 4 * vectors_in(instruction, 1, instruction.cols));
}

bool can_reduce(Kernel kernel, const ArrayRef& x) {
  require(x.ndim == 2, "a reduction takes a matrix");
  const Matrix m = last_two_axes(x);
  return x.count() == 0 || m.col_stride == 1 ||
         (kernel != Kernel::kArgmax && m.row_stride == 1 && x.sizes[0] > 1);
}

void build_reduce(Instruction& instruction, Kernel kernel, const ArrayRef& x, const ArrayRef& out) {
  require(can_reduce(kernel, x), "a reduction needs a contiguous axis");
  require(kernel == Kernel::kSum || kernel == Kernel::kSumOfSquares || x.sizes[1] > 0,
          "there is no max or min of no elements");
  begin_instruction(instruction, kernel, x.dtype, x.sizes[0], 1, x.sizes[1]);
  const Matrix m = add_factor(instruction, x, Split::kRows, Split::kDepth).matrix;
  const DType dtype = kernel == Kernel::kArgmax ? DType::kI64 : x.dtype;
  const Operand& result = add_rows(instruction, out, dtype, {x.sizes[0]}, true, "the result");
  require(result.matrix.row_stride == 1, "the result must be contiguous");

  const double vectors = vectors_in(instruction, x.sizes[0], x.sizes[1]);
  instruction.cycles += m.col_stride == 1 ? vectors + 6.0 * x.sizes[0] : vectors + 2.0 * x.sizes[1];
}

void build_all_finite(Instruction& instruction, const Rows& x, bool* answers) {
  require(x.matrix.col_stride == 1, "the rows must be contiguous");
  begin_instruction(instruction, Kernel::kAllFinite, x.matrix.dtype, x.rows, x.cols);
  add_operand(instruction, {}, false).matrix = x.matrix;
  add_operand(instruction, {}, true).matrix.data = reinterpret_cast<char*>(answers);
  instruction.cycles += vectors_in(instruction, x.rows, x.cols);
}

void build_softmax(Instruction& instruction, const ArrayRef& x, const Argument (&rest)[4]) {
  require(x.ndim == 2, "softmax takes a matrix");
  const Index rows = x.sizes[0], classes = x.sizes[1];
  begin_instruction(instruction, Kernel::kSoftmax, x.dtype, rows, classes);
  add_rows(instruction, x, x.dtype, x.shape(), false, "the input of softmax");
  for (int i = 0; i < 4; ++i) {
    if (rest[i].place != Place::kDirect) {
      add_operand(instruction, {}, false);
    } else if (i == 0) {
      add_rows(instruction, rest[i].array, DType::kI64, {rows}, false, "the labels");
    } else {
      add_rows(instruction, rest[i].array, x.dtype, i == 3 ? Shape{rows} : x.shape(), true,
               "the result");
    }
  }
  require(
      rest[3].place != Place::kDirect || (rest[0].place == Place::kDirect && (classes || !rows)),
      "cross-entropy needs labels, and at least one class");
  instruction.cycles += 150 + 14 * vectors_in(instruction, rows, classes) + 12.0 * rows;
}

void build_uniform(Instruction& instruction, const ArrayRef& state, const ArrayRef& out) {
  require(out.ndim == 2, "random numbers fill a matrix");
  begin_instruction(instruction, Kernel::kUniform, out.dtype, out.sizes[0], out.sizes[1]);
  add_rows(instruction, state, DType::kF64, {2}, false, "the random state").row_axis =
      Split::kOuter;
  add_rows(instruction, out, out.dtype, out.shape(), true, "the result");
  instruction.cycles += 6 * vectors_in(instruction, instruction.rows, instruction.cols);
}

void build_transfer(Instruction& instruction, Kernel kernel, const ArrayRef& batch) {
  Rows view;
  require(view_as_rows(batch, view) && view.matrix.col_stride == 1,
          "a batch must have contiguous rows");
  begin_instruction(instruction, kernel, is_float(batch.dtype) ? batch.dtype : DType::kF32,
                    view.rows, view.cols);
  const bool gathers = kernel == Kernel::kGather;
  if (gathers) add_operand(instruction, {}, false);
  add_operand(instruction, Argument::of(batch), gathers).matrix = view.matrix;
  if (!gathers) add_operand(instruction, {}, false);
  instruction.cycles +=
      4 * vectors_in(instruction, view.rows, view.cols) + (gathers ? 10.0 : 1.0) * view.rows;
}

void build_host(Instruction& instruction) {
  begin_instruction(instruction, Kernel::kHost, DType::kF32, 1, 1);
}

bool can_split(const Instruction& instruction, Split split) {
  if (instruction.kernel == Kernel::kHost || extent_of(instruction, split) < 2) return false;
  if (instruction.split == Split::kDepth || split == Split::kDepth)
    return instruction.split == split;
  const bool has_columns = instruction.kernel == Kernel::kMatmul ||
                           instruction.kernel == Kernel::kChain ||
                           instruction.kernel == Kernel::kGather;
  return split != Split::kColumns || (has_columns && instruction.cols > kCacheLine / 4);
}

Split usual_split(const Instruction& instruction, int parts) {
  const Index rows = instruction.rows, cols = instruction.cols;
  if (instruction.split == Split::kDepth) return Split::kDepth;
  if (instruction.outer_count >= 2 * parts) return Split::kOuter;
  bool by_columns = rows < 4 * parts && cols >= 256 * parts;
  if (instruction.kernel == Kernel::kMatmul) {
    // Threads share the smaller operand. In a layer's update `a` is a transposed batch, and the
    // weights are cut by rows, as the element-wise steps that follow will cut them.
    const bool is_update = instruction.operands[0].matrix.col_stride != 1 &&
                           rows >= std::max<Index>(16 * parts, instruction.depth);
    by_columns = cols > rows && !is_update && (cols >= 32 * parts || rows < parts);
  }
  return by_columns && can_split(instruction, Split::kColumns) ? Split::kColumns : Split::kRows;
}

void distribute(Instruction& instruction, int parts, Split split) {
  instruction.parts = parts;
  instruction.split = split;
  if (parts > 1) instruction.grain = grain_of(instruction);
  if (instruction.kernel == Kernel::kMatmul) {
    kernels_for(instruction.dtype).plan_matmul(instruction, l2_cache_bytes());
    instruction.cycles += instruction.epilogue_cycles;
  }
}

void run_part(const void* instruction, int part, const Context& context) {
  const auto& own = *static_cast<const Instruction*>(instruction);
  kernels_for(own.dtype).run(own, part, context);
}

void run_now(Instruction& instruction) {
  const int parts = static_cast<int>(
      std::clamp<double>(instruction.cycles / kCyclesWorthAThread, 1, num_threads()));
  if (parts > 1) distribute(instruction, parts, usual_split(instruction, parts));
  const KernelFloatMode mode;
  run_parts(run_part, &instruction, parts);
}

}  // namespace tmlp
