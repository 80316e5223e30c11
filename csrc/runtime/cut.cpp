#include "cut.h"

#include <numeric>

namespace tmlp {

Cut::Cut(const Instruction& instruction, int number, const Sharing& sharing)
    : parts_(sharing.parts) {
  if (parts_ == 1) return;
  const Operand& operand = instruction.operands[number];
  const Matrix& matrix = operand.matrix;
  struct Axis {
    Split name;
    Index stride, extent;
  };
  const auto axis = [&](Split name, Index stride) {  // here kOuter stands for no axis
    return name == Split::kOuter
               ? Axis{name, 0, 0}
               : Axis{name, stride * matrix.item_size, extent_of(instruction, name)};
  };
  const Index outer_stride = instruction.n_outer ? instruction.outer_strides[number][0] : 0;
  const Axis axes[] = {axis(operand.row_axis, matrix.row_stride),
                       axis(operand.col_axis, matrix.col_stride),
                       {Split::kOuter, outer_stride * matrix.item_size, instruction.outer_count}};
  const int pieces = parts_ / sharing.subtrees;
  const Axis* cut = nullptr;
  for (const Axis& each : axes) {
    if (each.stride == 0) continue;
    share_ /= each.name == sharing.axis    ? pieces
              : each.name == Split::kDepth ? sharing.subtrees
                                           : 1;
    if (each.name == main_axis(sharing)) cut = &each;
  }
  const bool is_cut_twice = sharing.round == Round::kPartial && pieces > 1;
  if (!cut || is_cut_twice || instruction.n_outer > 1 || operand.begin != matrix.data) return;

  if (operand.end - operand.begin > cut->extent * cut->stride) {
    Index slice_bytes = matrix.item_size, period = 0;
    for (const Axis& other : axes) {
      if (other.extent == 0) return;
      if (&other == cut || other.extent == 1) continue;
      if (other.stride < cut->stride) {
        slice_bytes += (other.extent - 1) * other.stride;
      } else {
        period = std::gcd(period, other.stride);
        runs_ *= other.extent;
      }
    }
    if (slice_bytes > cut->stride || period < cut->extent * cut->stride) return;
    period_ = period;
  }
  data_ = matrix.data, stride_ = cut->stride, slices_ = cut->extent;
  has_usual_edges_ = has_usual_edges(instruction, cut->name, parts_);
}

}  // namespace tmlp
