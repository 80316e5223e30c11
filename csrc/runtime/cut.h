// How an instruction's threads cut one of its operands, which tells whether they can go on to the
// next instruction with their own data.
#pragma once

#include "share.h"

namespace tmlp {
namespace {

inline bool overlap(const Operand& a, const Operand& b) {
  return a.begin < b.end && b.begin < a.end;
}

class Cut {
 public:
  Cut(const Instruction& instruction, const Operand& operand)
      : data_(operand.matrix.data),
        item_size_(operand.matrix.item_size),
        parts_(instruction.parts) {
    const bool by_row = operand.row_axis == instruction.split;
    const Split other = by_row ? operand.col_axis : operand.row_axis;
    if (parts_ == 1 || instruction.n_outer || other == Split::kOuter ||
        (!by_row && operand.col_axis != instruction.split))
      return;
    stride_ = (by_row ? operand.matrix.row_stride : operand.matrix.col_stride) * item_size_;
    other_stride_ = (by_row ? operand.matrix.col_stride : operand.matrix.row_stride) * item_size_;
    count_ = extent_of(instruction, instruction.split);
    grain_ = instruction.grain;
    // A vector, such as the labels, has one column whatever the instruction has.
    const bool is_vector = operand.end - operand.begin <= (count_ - 1) * stride_ + item_size_ &&
                           other_stride_ <= item_size_;
    other_count_ = is_vector || other_stride_ == 0 ? 1 : extent_of(instruction, other);
  }

  bool is_shared() const { return parts_ > 1; }
  // If not, each thread uses all of the operand.
  bool is_cut() const { return stride_ != 0; }
  // How many separate runs of memory each thread has.
  Index runs() const { return slices_interleave() ? other_count_ : 1; }

  // Whether a byte that both reach belongs to the same thread in each.
  bool matches(const Cut& other) const {
    return stride_ > 0 && data_ == other.data_ && stride_ == other.stride_ &&
           count_ == other.count_ && parts_ == other.parts_ && grain_ == other.grain_ &&
           ((slices_follow() && other.slices_follow()) ||
            (slices_interleave() && other.slices_interleave() &&
             other_stride_ == other.other_stride_));
  }

 private:
  // Whether slice i lies wholly between i and i + 1 strides from the start.
  bool slices_follow() const {
    return other_stride_ >= 0 && (other_count_ - 1) * other_stride_ + item_size_ <= stride_;
  }
  // The same, modulo the other stride.
  bool slices_interleave() const {
    return item_size_ <= stride_ && count_ * stride_ <= other_stride_;
  }

  const char* data_;
  Index item_size_, parts_;
  Index stride_ = 0, count_ = 0, grain_ = 0, other_stride_ = 0,
        other_count_ = 0;  // strides in bytes
};

}  // namespace
}  // namespace tmlp
