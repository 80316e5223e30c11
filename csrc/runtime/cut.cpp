#include "cut.h"

#include <numeric>

#include "ranges.h"

namespace tmlp {

Cut::Cut(const Instruction& instruction, int number, const Sharing& sharing)
    : parts_(sharing.parts) {
  if (parts_ == 1) return;
  const Operand& operand = instruction.operands[number];
  const Matrix& matrix = operand.matrix;
  const Axes axes = axes_of(instruction, number);
  const Axis* cut = nullptr;
  for (const Axis& each : axes) {
    if (each.stride == 0) continue;
    share_ /= each.name == sharing.axis      ? sharing.pieces()
              : each.name == Split::kDepth   ? sharing.subtrees
              : each.name == Split::kColumns ? sharing.column_pieces
                                             : 1;
    if (each.name == main_axis(sharing)) cut = &each;
  }
  if (!cut && lines_touched(instruction, number) * kCacheLine < operand.end - operand.begin)
    share_ /= parts_;  // each thread names rows of its own in a table
  if (sharing.column_pieces > 1 && matrix.row_stride && matrix.col_stride)
    runs_ = ceil_div(instruction.rows, sharing.pieces());
  const bool is_cut_twice =
      sharing.column_pieces > 1 || (sharing.round == Round::kPartial && sharing.pieces() > 1);
  if (cut && !is_cut_twice && instruction.n_outer <= 1 && operand.begin == matrix.data)
    find_slices(instruction, operand, axes, *cut);
}

Cut::Axes Cut::axes_of(const Instruction& instruction, int number) {
  const Operand& operand = instruction.operands[number];
  const Matrix& matrix = operand.matrix;
  const auto axis = [&](Split name, Index stride) {  // here kOuter stands for no axis
    return name == Split::kOuter
               ? Axis{name, 0, 0}
               : Axis{name, stride * matrix.item_size, extent_of(instruction, name)};
  };
  const Index outer_stride = instruction.n_outer ? instruction.outer_strides[number][0] : 0;
  return {axis(operand.row_axis, matrix.row_stride), axis(operand.col_axis, matrix.col_stride),
          Axis{Split::kOuter, outer_stride * matrix.item_size, instruction.outer_count}};
}

void Cut::find_slices(const Instruction& instruction, const Operand& operand, const Axes& axes,
                      const Axis& cut) {
  const Matrix& matrix = operand.matrix;
  Index slice_bytes = most(operand.end - operand.begin - (cut.extent - 1) * cut.stride, 1);
  if (slice_bytes > cut.stride) {
    Index period = 0;
    slice_bytes = matrix.item_size;
    for (const Axis& other : axes) {
      if (other.extent == 0) return;
      if (&other == &cut || other.extent == 1) continue;
      if (other.stride < cut.stride) {
        slice_bytes += (other.extent - 1) * other.stride;
      } else {
        period = std::gcd(period, other.stride);
        runs_ *= other.extent;
      }
    }
    if (slice_bytes > cut.stride || period < cut.extent * cut.stride) return;
    period_ = period;
  }
  data_ = matrix.data, stride_ = cut.stride, slices_ = cut.extent, slice_bytes_ = slice_bytes;
  has_usual_edges_ = has_usual_edges(instruction, cut.name, parts_);
  is_even_ = has_usual_edges_ && divides_evenly(slices_, parts_);
}

Footprint footprint_of(const Instruction& instruction, int number, Part part) {
  const Operand& operand = instruction.operands[number];
  const Matrix& matrix = operand.matrix;
  const Index size = operand.end - operand.begin, item = matrix.item_size;
  if (instruction.n_outer || operand.row_axis == Split::kOuter) return {};
  const auto range = [&](Split axis, Index stride) {
    return stride ? range_of(part, axis) : Range{0, 1};
  };
  Range major = range(operand.row_axis, matrix.row_stride);
  Range minor = range(operand.col_axis, matrix.col_stride);
  Index pitch = matrix.row_stride * item, step = matrix.col_stride * item;
  if (pitch != 0 && pitch < step) std::swap(major, minor), std::swap(pitch, step);
  if (step == 0) step = item;
  const Index offset = major.begin * pitch + minor.begin * step, bytes = minor.size() * item;
  if (step != item || pitch < 0 || offset + (major.size() - 1) * pitch + bytes > size) return {};
  return runs_of(offset, bytes, major.size(), pitch);
}

}  // namespace tmlp
