#include "operands.h"

#include <algorithm>
#include <tuple>

#include "cpu.h"

namespace tmlp {

void begin_instruction(Instruction& instruction, Kernel kernel, DType dtype, Index rows, Index cols,
                       Index depth) {
  if (!is_float(dtype)) throw WrongType("the kernels compute in float32 or float64");
  instruction.kernel = kernel;
  instruction.dtype = dtype;
  instruction.b_is_finite = instruction.writes_state = instruction.tiled = instruction.flat = false;
  instruction.n_operands = instruction.n_steps = instruction.n_outer = 0;
  instruction.rows = rows, instruction.cols = cols, instruction.depth = depth;
  instruction.cycles = 50, instruction.epilogue_cycles = 0;
  instruction.plan = {};
  instruction.csr = nullptr;
  instruction.order = nullptr;
  instruction.outer_count = 1;
}

Operand& add_operand(Instruction& instruction, const Argument& argument, bool written) {
  require(instruction.n_operands < kMaxOperands, "the chain has too many operands");
  Operand& operand = instruction.operands[instruction.n_operands++];
  operand = {};
  std::fill_n(instruction.outer_strides[instruction.n_operands - 1], instruction.n_outer, 0);
  operand.place = argument.place;
  operand.written = written;
  operand.value = argument.value;
  operand.slot = static_cast<uint8_t>(argument.slot);
  if (argument.place == Place::kDirect) {
    const ArrayRef& array = argument.array;
    require(!written || array.writable, "the array to be written is read-only");
    for (int axis = 0; written && axis < array.ndim; ++axis) {
      require(array.strides[axis] != 0 || array.sizes[axis] == 1 || array.count() == 0,
              "a broadcast view cannot be written");
    }
    operand.matrix = {array.data, 0, 0, array.dtype, static_cast<uint8_t>(array.item_size)};
    std::tie(operand.begin, operand.end) = array.span();
    operand.row_axis = Split::kRows, operand.col_axis = Split::kColumns;
  }
  return operand;
}

void require_shape(const ArrayRef& array, const Shape& shape, const char* what) {
  if (array.shape() == shape) return;
  throw std::invalid_argument(std::string(what) + " has shape " + array.shape().text() +
                              ", but must have shape " + shape.text());
}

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

Matrix last_two_axes(const ArrayRef& array) {
  const int rows = array.ndim - 2, cols = array.ndim - 1;
  return {array.data, array.sizes[rows] > 1 ? array.stride(rows) : 1,
          array.sizes[cols] > 1 ? array.stride(cols) : 1, array.dtype,
          static_cast<uint8_t>(array.item_size)};
}

Operand& add_factor(Instruction& instruction, const ArrayRef& array, Split row_axis, Split col_axis,
                    bool written) {
  Operand& operand = add_operand(instruction, Argument::of(array), written);
  operand.matrix = last_two_axes(array);
  operand.row_axis = row_axis, operand.col_axis = col_axis;
  return operand;
}

void add_codes(Instruction& instruction, const ArrayRef& codes, Split row_axis) {
  require(codes.ndim == 2, "the codes must be a matrix");
  if (codes.dtype != DType::kI64) throw WrongType("codes must be int64");
  add_factor(instruction, codes, row_axis, Split::kColumns);
  instruction.codes_per_row = codes.sizes[1];
}

double vectors_in(const Instruction& instruction, Index rows, Index cols) {
  return static_cast<double>(rows) * cols / kernels_for(instruction.dtype).lanes;
}

void walk_outer_axes(Instruction& instruction, Walk& walk, int count) {
  for (int axis = 0; axis < count; ++axis) {
    if (walk.shape.size[axis] == 1) continue;
    require(instruction.n_outer < kMaxOuterAxes, "at most 6 batch axes may be longer than 1");
    walk.outer[instruction.n_outer] = axis;
    instruction.outer_shape[instruction.n_outer++] = walk.shape.size[axis];
    instruction.outer_count *= walk.shape.size[axis];
  }
}

void set_outer_strides(Instruction& instruction, const Walk& walk, const ArrayRef& array) {
  Index* const strides = instruction.outer_strides[instruction.n_operands - 1];
  for (int i = 0; i < instruction.n_outer; ++i)
    strides[i] = broadcast_stride(array, walk.shape.ndim, walk.outer[i]);
}

Operand& add_walked(Instruction& instruction, const Walk& walk, const ArrayRef& array,
                    bool written) {
  Operand& operand = add_operand(instruction, Argument::of(array), written);
  check_broadcast(array, walk.shape, written);
  set_outer_strides(instruction, walk, array);
  operand.matrix.row_stride = broadcast_stride(array, walk.shape.ndim, walk.row) * walk.row_scale;
  operand.matrix.col_stride = broadcast_stride(array, walk.shape.ndim, walk.col);
  return operand;
}

namespace {

void place_array(Instruction& instruction, Operand& operand) {
  Matrix& m = operand.matrix;
  if (m.row_stride == 0 && m.col_stride == 0 && !operand.written) {
    operand.place = Place::kScalar;
    return;
  }
  if (operand.written && m.dtype != instruction.dtype && m.dtype != DType::kBool) {
    throw WrongType("a chain writes only its own dtype and booleans");
  }
  if (instruction.cols == 1) m.col_stride = 1;
  if (instruction.rows == 1) m.row_stride = instruction.cols;
  if (m.dtype != instruction.dtype || m.col_stride != 1) operand.place = Place::kStaged;
  if (m.col_stride != 1 || m.row_stride != instruction.cols) instruction.flat = false;
}

class Lowering {
 public:
  explicit Lowering(Instruction& instruction) : instruction_(instruction) {}

  void add(Step step, int arity) {
    static const int copy = find_op("copy");
    if (step.op == copy && staged(step.in[0]) && !staged(step.out))
      return emit({kLoad, step.out, {step.in[0]}, false});
    for (int i = 0; i < arity; ++i) {
      if (!staged(step.in[i])) continue;
      emit({kLoad, staging_register(i), {step.in[i]}, false});
      step.in[i] = staging_register(i);
    }
    const uint8_t destination = step.out;
    if (staged(destination)) step.out = staging_register(kMaxArity);
    emit(step);
    if (staged(destination)) emit({kStore, destination, {step.out}, false});
  }

 private:
  bool staged(int operand) const { return instruction_.operands[operand].place == Place::kStaged; }

  uint8_t staging_register(int i) {
    if (!registers_[i]) {
      registers_[i] = static_cast<uint8_t>(instruction_.n_operands);
      add_operand(instruction_, {Place::kRegister, {}, 0, kChainRegisters + i}, true);
    }
    return registers_[i];
  }

  void emit(const Step& step) {
    require(instruction_.n_steps < kMaxSteps, "the chain has too many steps");
    instruction_.steps[instruction_.n_steps++] = step;
  }

  Instruction& instruction_;
  uint8_t registers_[kMaxArity + 1] = {};
};

}  // namespace

void choose_loops(Instruction& instruction) {
  const KernelTable& table = kernels_for(instruction.dtype);
  const auto source_of = [&](const Step* steps, int step, int operand) {
    for (int earlier = step - 1; earlier >= 0; --earlier) {
      if (steps[earlier].out == operand) return static_cast<Source>(earlier);
    }
    const Place place = instruction.operands[operand].place;
    return place == Place::kScalar || place == Place::kConstant ? kScalar
           : place == Place::kColumn                            ? kAny
                                                                : kArray;
  };
  const auto is_flat = [&](int k) {
    const Operand& x = instruction.operands[k];
    return x.place == Place::kDirect ? x.matrix.row_stride == instruction.cols
                                     : x.place != Place::kColumn;
  };
  for (Step* step = instruction.steps; step != instruction.steps + instruction.n_steps; ++step) {
    step->flat = step->op < table.n_ops && is_flat(step->out) &&
                 std::all_of(step->in, step->in + table.ops[step->op].arity, is_flat);
  }
  int loops = 0;
  for (int s = 0; s < instruction.n_steps; ++s, ++loops) {
    Step* steps = instruction.steps + s;
    for (int number = table.n_loops - 1; number >= table.n_ops; --number) {  // longest first
      const LoopInfo& loop = table.loops[number];
      bool fits = s + loop.n_steps <= instruction.n_steps;
      for (int i = 0; fits && i < loop.n_steps; ++i) {
        fits = steps[i].op == loop.steps[i].op;
        for (int k = 0; fits && k < table.ops[steps[i].op].arity; ++k) {
          fits = source_of(steps, i, steps[i].in[k]) == loop.steps[i].sources[k];
        }
      }
      if (!fits) continue;
      steps->op = static_cast<uint8_t>(number);
      for (int i = 1; i < loop.n_steps; ++i) steps->flat &= steps[i].flat;
      s += loop.n_steps - 1;
      break;
    }
  }
  // One loop over arrays alone keeps nothing in L1 for later.
  const auto is_register = [](const Operand& x) {
    return x.place == Place::kRegister || x.place == Place::kColumn;
  };
  instruction.tiled =
      loops > 1 ||
      std::any_of(instruction.operands, instruction.operands + instruction.n_operands, is_register);
}

void add_chain(Instruction& instruction, const Walk& walk, const Chain& chain) {
  const KernelTable& table = kernels_for(instruction.dtype);
  require(chain.n_arguments <= kMaxOperands, "the chain has too many operands");
  bool written[kMaxOperands] = {};
  double cycles_per_vector = 0;
  for (int s = 0; s < chain.n_steps; ++s) {
    const Step& step = chain.steps[s];
    require(step.op < table.n_ops && step.out < chain.n_arguments, "a step is malformed");
    for (int i = 0; i < operand_count(step.op); ++i) {
      require(step.in[i] < chain.n_arguments, "a step reads an operand that does not exist");
    }
    written[step.out] = true;
    cycles_per_vector += table.ops[step.op].cycles;
  }

  uint8_t operand_of[kMaxOperands];
  int free_slot = 0;
  instruction.flat = true;
  for (int k = 0; k < chain.n_arguments; ++k) {
    const Argument& argument = chain.arguments[k];
    require(argument.place == Place::kDirect || argument.place == Place::kRegister || !written[k],
            "a step writes to a constant");
    operand_of[k] = static_cast<uint8_t>(instruction.n_operands);
    if (argument.place == Place::kProduct) {
      require(instruction.n_operands > 2 && instruction.kernel != Kernel::kChain,
              "there is no product to read");
      operand_of[k] = 2;
      continue;
    }
    if (argument.place == Place::kDirect) {
      Operand& operand = add_walked(instruction, walk, argument.array, written[k]);
      place_array(instruction, operand);
      cycles_per_vector += operand.place == Place::kStaged ? 4 : operand.place == Place::kDirect;
      continue;
    }
    add_operand(instruction, argument, written[k]);
    if (argument.place == Place::kRegister) {
      require(argument.slot >= 0 && argument.slot < kChainRegisters, "no such register");
      free_slot = std::max(free_slot, argument.slot + 1);
    } else {
      require(argument.place == Place::kConstant, "an operand is missing");
    }
  }

  // Columns that are broadcast along long rows take the registers that the steps leave free.
  for (int k = 0; k < instruction.n_operands && instruction.cols >= table.lanes; ++k) {
    Operand& operand = instruction.operands[k];
    if (operand.place == Place::kStaged && operand.matrix.col_stride == 0 &&
        free_slot < kChainRegisters) {
      operand.place = Place::kColumn;
      operand.slot = static_cast<uint8_t>(free_slot++);
    }
  }

  Lowering lowering(instruction);
  for (int s = 0; s < chain.n_steps; ++s) {
    Step step = chain.steps[s];
    const int arity = operand_count(step.op);
    step.out = operand_of[step.out];
    for (int i = 0; i < arity; ++i) step.in[i] = operand_of[step.in[i]];
    lowering.add(step, arity);
  }
  const double row_vectors = instruction.flat ? static_cast<double>(instruction.cols) / table.lanes
                                              : (instruction.cols + table.lanes - 1) / table.lanes;
  instruction.cycles += 20 * instruction.n_steps + cycles_per_vector * row_vectors *
                                                       instruction.rows * instruction.outer_count;
}

}  // namespace tmlp
