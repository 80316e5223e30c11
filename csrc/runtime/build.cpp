#include "build.h"

#include <algorithm>

#include "cpu.h"
#include "operands.h"

namespace tmlp {

int find_op(std::string_view name) {
  const KernelTable& table = kBaseline.f32;
  for (int op = 0; op < table.n_ops; ++op) {
    if (name == table.ops[op].name) return op;
  }
  throw std::invalid_argument("there is no element-wise op named '" + std::string(name) + "'");
}

int operand_count(int op) { return op >= kSumChunks ? 1 : kBaseline.f32.ops[op].arity; }

void build_chain(Instruction& instruction, DType dtype, const Shape& shape, const Chain& chain) {
  const bool keeps_rows = std::any_of(chain.steps, chain.steps + chain.n_steps,
                                      [](const Step& step) { return step.op == kSumChunks; });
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
    if (count == 0 || keeps_rows ||
        !std::all_of(chain.arguments, chain.arguments + chain.n_arguments, follows)) {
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
  // Only an array that is written bounds the shape. Without one, there is nothing to do.
  const auto is_result = [](const Operand& x) { return x.written && x.place != Place::kRegister; };
  if (std::none_of(instruction.operands, instruction.operands + instruction.n_operands,
                   is_result)) {
    instruction.rows = instruction.outer_count = 0;
    instruction.cycles = 0;
  }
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

}  // namespace tmlp
