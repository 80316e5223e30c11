// How an instruction's threads cut one of its operands, which tells whether they can go on to the
// next instruction with their own data.
#pragma once

#include <algorithm>
#include <array>

#include "sharing.h"

namespace tmlp {

class Cut {
 public:
  // Each of `parts` threads touches one of so many `pieces` of the operand, anywhere in it.
  explicit Cut(int parts, int pieces = 1) : share_(1.0 / pieces), parts_(parts) {}
  Cut(const Instruction&, int operand, const Sharing&);

  int parts() const { return parts_; }
  // The bytes from one slice to the next, or 0 if it is not cut into slices.
  Index stride() const { return stride_; }
  // Whether each slice is one run of memory, in no other's way.
  bool has_whole_slices() const { return period_ == 0; }
  // How much of the operand one thread touches.
  double share() const { return share_; }
  // How many separate runs of memory that is.
  Index runs() const { return runs_; }

  // Whether a byte that both reach belongs to the same thread in each. They may be different
  // columns of one matrix, or a stack of matrices and the tall matrix that it makes.
  bool matches(const Cut& other) const {
    return nearly_matches(other) &&
           (slices_ == other.slices_ ? has_usual_edges_ == other.has_usual_edges_
                                     : is_even_ && other.is_even_);
  }
  // The same, but for a few slices at the threads' edges.
  bool nearly_matches(const Cut& other) const {
    const char* const first = std::min(data_, other.data_);
    return stride_ > 0 && slices_ * stride_ == other.slices_ * other.stride_ &&
           period_ == other.period_ && parts_ == other.parts_ && fits_slices_from(first) &&
           other.fits_slices_from(first);
  }

 private:
  struct Axis {
    Split name;
    Index stride, extent;  // the stride is in bytes
  };
  using Axes = std::array<Axis, 3>;

  static Axes axes_of(const Instruction&, int operand);
  // Describes the slices along `cut`, one of `axes`, unless they overlap.
  void find_slices(const Instruction&, const Operand&, const Axes& axes, const Axis& cut);
  bool fits_slices_from(const char* first) const { return data_ - first + slice_bytes_ <= stride_; }

  // Slice i lies between i and i + 1 strides from the start, modulo the period if there is one.
  const char* data_ = nullptr;
  Index stride_ = 0, period_ = 0, slices_ = 0, slice_bytes_ = 0, runs_ = 1;
  double share_ = 1;
  int parts_;
  bool has_usual_edges_ = true, is_even_ = false;
};

inline Footprint runs_of(Index offset, Index bytes, Index runs, Index pitch) {
  return bytes == pitch ? Footprint{offset, bytes * runs, 1, 0}
                        : Footprint{offset, bytes, runs, pitch};
}
// What one part touches of an operand, if that is runs of neighbouring elements. Else it is empty.
Footprint footprint_of(const Instruction&, int operand, Part);

// The one axis that tells the parts apart. If they differ in two, this is the depth.
inline Split main_axis(const Sharing& sharing) {
  return sharing.round == Round::kPartial ? Split::kDepth : sharing.axis;
}

// Whether a round of calls touches the operand. Only a matmul's first two are its factors.
inline bool touches(Round round, const Instruction& instruction, int operand) {
  return instruction.operands[operand].begin != instruction.operands[operand].end &&
         (round == Round::kOnly || (round == Round::kPartial) == (operand < 2));
}

}  // namespace tmlp
