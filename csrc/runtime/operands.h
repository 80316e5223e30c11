// Fills in the operands and statements of an instruction: broadcasting, merging axes and staging.
#pragma once

#include "build.h"

namespace tmlp {

// Starts an instruction with no operands.
void begin_instruction(Instruction&, Kernel kernel, DType dtype, Index rows, Index cols,
                       Index depth = 0);

// Appends an operand, and returns it. An array gets its span, and strides of zero.
Operand& add_operand(Instruction&, const Argument& argument, bool written);

void require_shape(const ArrayRef& array, const Shape& shape, const char* what);

// Appends an array of one or two axes, of which the second must be contiguous.
Operand& add_rows(Instruction& instruction, const ArrayRef& array, DType dtype, const Shape& shape,
                  bool written, const char* what);

// The last two axes as they lie. An axis of size 1 counts as contiguous.
Matrix last_two_axes(const ArrayRef& array);

Operand& add_factor(Instruction& instruction, const ArrayRef& array, Split row_axis, Split col_axis,
                    bool written = false);

// Appends a matrix of row numbers, in which negative ones count from the end.
void add_codes(Instruction&, const ArrayRef& codes, Split row_axis);

double vectors_in(const Instruction& instruction, Index rows, Index cols);

// The axes of a broadcast shape that an instruction traverses: outer ones, then rows, then columns.
// Each is named by its axis in `shape`, or by -1 if it has size 1.
struct Traversal {
  const Shape& shape;
  int outer[kMaxOuterAxes] = {}, row = -1, col = -1;
  Index row_scale = 1;  // a row is this many elements along its axis
};

// Sets the instruction's outer axes to the first `count` axes of the shape, and the traversal's
// too.
void traverse_outer_axes(Instruction&, Traversal&, int count);
// For the operand that was added last.
void set_outer_strides(Instruction&, const Traversal& traversal, const ArrayRef& array);

// Appends an array that is broadcast to the shape of the traversal.
Operand& add_traversed(Instruction&, const Traversal& traversal, const ArrayRef& array,
                       bool written);

// Appends the operands and the statements, with loads and stores around those that need staging.
void add_statements(Instruction&, const Traversal&, const Elementwise&);

// Comes last: gives the statements the special loops that fit them.
void choose_loops(Instruction&);

}  // namespace tmlp
