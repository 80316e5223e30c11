// The vector interpreter: runs element-wise statements over tiles that fit in L1.
#pragma once

#include "copy.h"
#include "loops.h"

namespace tmlp {
namespace {

// Long enough to hide the call of each statement, short enough for a few registers to share L1.
constexpr Index kTileBytes = 4096;
// The extra lines keep registers from sharing cache sets.
constexpr Index kRegisterBytes = kTileBytes + 5 * kCacheLine;
constexpr Index kInterpreterScratchBytes =
    kMaxRegisters * kRegisterBytes + kMaxOperands * kCacheLine;

template <class T>
TMLP_INLINE T scalar_of(const Instruction& instruction, int operand, Index outer) {
  const Operand& source = instruction.operands[operand];
  if (source.place == Place::kConstant) return static_cast<T>(source.value);
  return element<T>(outer ? matrix_at(instruction, operand, outer) : source.matrix);
}

// An optimizer's counters and rates have one element each, and need none of the set-up for tiles.
template <class T>
void run_on_scalars(const Instruction& instruction) {
  T values[kMaxOperands];
  for (int k = 0; k < instruction.n_operands; ++k)
    values[k] =
        instruction.operands[k].place == Place::kRegister ? 0 : scalar_of<T>(instruction, k, 0);
  for (int s = 0; s < instruction.n_statements; ++s) {
    const Statement& statement = instruction.statements[s];
    values[statement.out] = kLoops<T>.on_scalars[statement.op](values, statement);
    const Operand& out = instruction.operands[statement.out];
    if (out.place == Place::kDirect) *at<T>(out.matrix) = values[statement.out];
  }
}

// Runs the statements on a block of the instruction's rows and columns. `product` holds that block
// of a matmul's result, if it is not stored; or what its `done` first statements have made of it.
template <class T>
void run_statements(const Instruction& instruction, Index outer, Range rows, Range cols,
                    char* scratch, T* product = nullptr, Index product_pitch = 0, int done = 0) {
  constexpr Index kTile = kTileBytes / sizeof(T);
  if (instruction.flat && cols.size() == instruction.cols &&
      (!product || product_pitch == instruction.cols)) {
    cols = {rows.begin * instruction.cols, rows.end * instruction.cols};
    rows = {0, 1};
  }
  const bool tiled = instruction.tiled;
  constexpr Index W = Vec<T>::lanes;
  Index tile_cols = cols.size();
  if (tiled && tile_cols > kTile)
    tile_cols = round_up(ceil_div(tile_cols, ceil_div(tile_cols, kTile)), W);
  // Rows shorter than a vector are packed, so that statements between registers fill their lanes.
  const Index pitch = tile_cols < W ? tile_cols : round_up(tile_cols, W);
  const bool packed =
      pitch == instruction.cols && cols.size() == pitch && (!product || product_pitch == pitch);
  const Index row_room = packed ? pitch : most(pitch, W);
  const Index tile_rows = tiled && rows.size() * row_room > kTile ? kTile / row_room : rows.size();

  // Registers and scalars stay where they are from tile to tile. The other operands are listed.
  Cursor<T> cursors[kMaxOperands];
  T* starts[kMaxOperands];
  int moving[kMaxOperands], columns[kMaxRegisters], n_moving = 0, n_columns = 0;
  const int given = !product ? -1 : done ? instruction.statements[done - 1].out : 2;
  for (int k = instruction.kernel == Kernel::kElementwise ? 0 : 2; k < instruction.n_operands;
       ++k) {
    const Operand& operand = instruction.operands[k];
    T* const slot = reinterpret_cast<T*>(scratch + operand.slot * kRegisterBytes);
    if (k == given || operand.place == Place::kDirect) {
      const Pitched<T> block = k == given
                                   ? Pitched<T>{product, product_pitch}
                                   : rows_at<T>(instruction, k, outer).from(rows.begin, cols.begin);
      moving[n_moving++] = k;
      cursors[k] = {starts[k] = block.data, block.pitch, 1, false};
    } else if (operand.place == Place::kRegister) {
      cursors[k] = {slot, pitch, 1, pitch >= W || rows.size() == 1};
    } else if (operand.place == Place::kColumn) {
      columns[n_columns++] = k;
      cursors[k] = {slot, W, 0, false};
    } else if (operand.place == Place::kScalar || operand.place == Place::kConstant) {
      T* vector = reinterpret_cast<T*>(scratch + kMaxRegisters * kRegisterBytes + k * kCacheLine);
      Vec<T>::splat(scalar_of<T>(instruction, k, outer)).store(vector);
      cursors[k] = {vector, 0, 0, false};
    }
  }
  for (Index i = rows.begin; i < rows.end; i += tile_rows) {
    const Index height = least(tile_rows, rows.end - i);
    for (const int* k = columns; k != columns + n_columns; ++k)
      copy_block(offset(matrix_at(instruction, *k, outer), i, 0), height, W, cursors[*k].data, W);
    for (Index j = cols.begin; j < cols.end; j += tile_cols) {
      const Index width = least(tile_cols, cols.end - j);
      if (i != rows.begin || j != cols.begin) {
        for (const int* k = moving; k != moving + n_moving; ++k)
          cursors[*k].data =
              starts[*k] + (i - rows.begin) * cursors[*k].row_stride + j - cols.begin;
      }

      for (int s = done; s < instruction.n_statements; ++s) {
        const Statement& statement = instruction.statements[s];
        if (statement.op == kLoad) {
          const Matrix from = offset(matrix_at(instruction, statement.in[0], outer), i, j);
          copy_block(from, height, width, cursors[statement.out].data,
                     cursors[statement.out].row_stride);
        } else if (statement.op == kStore) {
          const Matrix to = offset(matrix_at(instruction, statement.out, outer), i, j);
          store_block(cursors[statement.in[0]].data, cursors[statement.in[0]].row_stride, height,
                      width, to);
        } else {
          const bool flat = packed && statement.flat;
          kLoops<T>.functions[statement.op](cursors, &statement, flat ? 1 : height,
                                            flat ? height * width : width);
          s += kLoops<T>.loops[statement.op].n_statements - 1;
        }
      }
    }
  }
}

// Calls f(outer, rows, cols) for each block in one part's share of the instruction.
template <class F>
TMLP_INLINE void for_each_block(const Part& part, F f) {
  if (part.rows.size() == 0 || part.cols.size() == 0) return;
  for (Index i = part.outer.begin; i < part.outer.end; ++i) f(i, part.rows, part.cols);
}

}  // namespace
}  // namespace tmlp
