// The vector interpreter: runs a chain of element-wise steps over tiles that fit in L1.
#pragma once

#include <utility>

#include "copy.h"
#include "ops.h"

namespace tmlp {
namespace {

// Long enough to hide the call of each step, short enough for a few registers to share L1.
constexpr Index kTileBytes = 4096;
// The extra lines keep registers from sharing cache sets.
constexpr Index kRegisterBytes = kTileBytes + 5 * kCacheLine;
constexpr Index kChainScratchBytes = kMaxRegisters * kRegisterBytes + kMaxOperands * kCacheLine;

// An operand within one tile. A broadcast scalar is one vector, with both strides 0.
template <class T>
struct Cursor {
  T* data;
  Index row_stride, col_stride;
};

template <class T, auto op, size_t... I>
void run_step(const Cursor<T>* cursors, const Step& step, Index rows, Index cols) {
  Cursor<T> out = cursors[step.out], in[] = {cursors[step.in[I]]...};
  for (Index i = 0; i < rows; ++i) {
    for_each_vector<T>(cols, [&](Index j, auto load, auto store) {
      store(out.data + j, op(load(in[I].data + j * in[I].col_stride)...));
    });
    out.data += out.row_stride;
    ((in[I].data += in[I].row_stride), ...);
  }
}

template <class T>
struct OpTable {
  using Function = void (*)(const Cursor<T>*, const Step&, Index, Index);
  static constexpr int kCapacity = 48;
  OpInfo info[kCapacity] = {};
  Function function[kCapacity] = {};
  int size = 0;

  template <class... Operands>
  static constexpr size_t arity(Vec<T> (*)(Operands...)) {
    return sizeof...(Operands);
  }
  template <auto op, size_t... I>
  static constexpr Function instantiate(std::index_sequence<I...>) {
    return run_step<T, op, I...>;
  }
  template <auto op>
  constexpr void define(const char* name, int cycles = 1) {
    info[size] = {name, arity(op), cycles};
    function[size++] = instantiate<op>(std::make_index_sequence<arity(op)>());
  }

  constexpr OpTable() {
    using O = Ops<T>;
    define<O::copy>("copy");
    define<O::neg>("neg");
    define<O::abs>("abs");
    define<O::sign>("sign");
    define<O::relu>("relu");
    define<O::sqrt>("sqrt", 6);
    define<O::exp>("exp", 6);
    define<O::expm1>("expm1", 8);
    define<O::log>("log", 10);
    define<O::log1p>("log1p", 14);
    define<O::sin>("sin", 8);
    define<O::cos>("cos", 8);
    define<O::tanh>("tanh", 9);
    define<O::sigmoid>("sigmoid", 8);
    define<O::softplus>("softplus", 22);
    define<O::normal_cdf>("normal_cdf", 16);
    define<O::add>("add");
    define<O::sub>("sub");
    define<O::mul>("mul");
    define<O::div>("div", 4);
    define<O::pow>("pow", 30);
    define<O::maximum>("maximum");
    define<O::minimum>("minimum");
    define<O::chain>("chain");
    define<O::lt>("lt");
    define<O::le>("le");
    define<O::gt>("gt");
    define<O::ge>("ge");
    define<O::eq>("eq");
    define<O::ne>("ne");
    define<O::both>("and");
    define<O::either>("or");
    define<O::where>("where");
    define<O::mul_add>("add(mul(_,_),_)", 2);
    define<O::descend>("sub(_,mul(_,_))", 2);
    define<O::blend>("add(mul(_,_),mul(_,_))", 2);
    define<O::blend_product>("add(mul(_,_),mul(_,mul(_,_)))", 3);
    define<O::descend_scaled>("sub(_,div(mul(_,_),add(sqrt(_),_)))", 9);
    define<O::gate>("chain(_,gt(_,_))", 2);
    define<O::chain_descend>("chain(_,sub(_,mul(_,_)))", 2);
    define<O::chain_mul_sub>("chain(_,mul(_,sub(_,_)))", 2);
  }
};

template <class T>
constexpr OpTable<T> kOps;

template <class T>
TMLP_INLINE T scalar_of(const Instruction& instruction, int operand, Index outer) {
  const Operand& source = instruction.operands[operand];
  if (source.place == Place::kConstant) return static_cast<T>(source.value);
  return element<T>(matrix_at(instruction, operand, outer));
}

// Runs the steps on a block of the instruction's rows and columns. `product` holds that block of
// a matmul's result, if the steps read one.
template <class T>
void run_chain(const Instruction& instruction, Index outer, Range rows, Range cols, char* scratch,
               Cursor<T> product = {}) {
  constexpr Index kTile = kTileBytes / sizeof(T);
  if (instruction.flat && cols.size() == instruction.cols &&
      (!product.data || product.row_stride == instruction.cols)) {
    cols = {rows.begin * instruction.cols, rows.end * instruction.cols};
    rows = {0, 1};
  }
  const bool tiled = instruction.tiled;
  const Index tile_cols = tiled ? least(cols.size(), kTile) : cols.size();
  const Index pitch = round_up(tile_cols, Vec<T>::lanes);
  const Index tile_rows = tiled && rows.size() * pitch > kTile ? kTile / pitch : rows.size();

  Cursor<T> cursors[kMaxOperands];
  const int first = instruction.kernel == Kernel::kMatmul ? 2 : 0;
  for (Index i = rows.begin; i < rows.end; i += tile_rows) {
    for (Index j = cols.begin; j < cols.end; j += tile_cols) {
      for (int k = first; k < instruction.n_operands; ++k) {
        const Operand& operand = instruction.operands[k];
        if (operand.place == Place::kDirect) {
          const Matrix m = matrix_at(instruction, k, outer);
          cursors[k] = {at<T>(m, i) + j, m.row_stride, 1};
        } else if (operand.place == Place::kRegister) {
          cursors[k] = {reinterpret_cast<T*>(scratch + operand.slot * kRegisterBytes), pitch, 1};
        } else if (operand.place == Place::kProduct) {
          cursors[k] = product;
          cursors[k].data += (i - rows.begin) * product.row_stride + (j - cols.begin);
        } else if (operand.place != Place::kStaged && i == rows.begin && j == cols.begin) {
          T* vector =
              reinterpret_cast<T*>(scratch + kMaxRegisters * kRegisterBytes + k * kCacheLine);
          Vec<T>::splat(scalar_of<T>(instruction, k, outer)).store(vector);
          cursors[k] = {vector, 0, 0};
        }
      }
      const Index height = least(tile_rows, rows.end - i), width = least(tile_cols, cols.end - j);
      for (int s = 0; s < instruction.n_steps; ++s) {
        const Step& step = instruction.steps[s];
        if (step.op == kLoad) {
          const Matrix from = offset(matrix_at(instruction, step.in[0], outer), i, j);
          copy_block(from, height, width, cursors[step.out].data, cursors[step.out].row_stride);
        } else if (step.op == kStore) {
          const Matrix to = offset(matrix_at(instruction, step.out, outer), i, j);
          store_block(cursors[step.in[0]].data, pitch, height, width, to);
        } else {
          kOps<T>.function[step.op](cursors, step, height, width);
        }
      }
    }
  }
}

// Calls f(outer, rows, cols) for each block in one part's share of the instruction.
template <class F>
TMLP_INLINE void for_each_block(const Instruction& instruction, int part, F f) {
  const Range outer = share(instruction, Split::kOuter, part),
              rows = share(instruction, Split::kRows, part);
  const Range cols = share(instruction, Split::kColumns, part);
  if (rows.size() == 0 || cols.size() == 0) return;
  for (Index i = outer.begin; i < outer.end; ++i) f(i, rows, cols);
}

}  // namespace
}  // namespace tmlp
