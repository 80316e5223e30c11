// Where an instruction is cut into parts. Kernels and the scheduler both go by this header, whose
// functions have internal linkage for the reason that instruction.h gives.
#pragma once

#include "instruction.h"

namespace tmlp {
namespace {

constexpr Index least(Index a, Index b) { return a < b ? a : b; }
constexpr Index most(Index a, Index b) { return a > b ? a : b; }
constexpr Index clamp(Index x, Index low, Index high) { return least(most(x, low), high); }
constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

struct Range {
  Index begin, end;
  Index size() const { return end - begin; }
};

// A matmul sums each element in depth order, in chunks that start from zero and are then added in
// order. The chunk follows from the depth alone, so layouts, tiles and threads never move a bit.
// It is short enough for a strip of `a` to stay in L1, and keeps long sums accurate. An even count
// lets two threads take half the depth each.
constexpr Index kMaxChunk = 400, kMaxUncutDepth = 128;

constexpr Index chunk_of(Index depth) {
  if (depth <= kMaxUncutDepth) return kMaxUncutDepth;
  const Index even = ceil_div(depth, 2 * ceil_div(depth, 2 * kMaxChunk));
  // Whole cache lines let threads cut columns in the same places, if the halves stay nearly equal.
  return round_up(even, depth > 256 && round_up(even, 16) * 40 <= even * 41 ? 16 : 4);
}

// Whether a layer's threads should each keep some rows of its weights. Weights that fit their L2
// caches then never leave them: the same rows serve the forward pass, the backward pass and the
// update. With columns instead, the hardware prefetches across the cut, which made updates 1.6
// times as slow. The price is that the forward pass must add up the threads' sums.
constexpr bool keeps_weight_rows(Index batch, Index inputs, Index row_bytes, Index parts,
                                 Index l2_bytes) {
  const Index chunks = ceil_div(inputs, chunk_of(inputs));
  return parts > 1 && chunks % parts == 0 && row_bytes >= 2 * kCacheLine &&
         2 * batch * chunks <= inputs && row_bytes <= 2 * parts * l2_bytes / inputs;
}

constexpr Index extent_of(const Instruction& instruction, Split axis) {
  return axis == Split::kRows      ? instruction.rows
         : axis == Split::kColumns ? instruction.cols
         : axis == Split::kDepth   ? instruction.depth
                                   : instruction.outer_count;
}

// The multiple at which the split axis is cut. An axis of a given length is cut in the same places
// by every instruction that can, so that a thread follows its own data from one to the next without
// waiting for the others. Columns are cut between cache lines.
constexpr Index grain_of(const Instruction& instruction) {
  const Index count = extent_of(instruction, instruction.split), parts = instruction.parts;
  const Index chunk = chunk_of(count), line = instruction.dtype == DType::kF32 ? 16 : 8;
  const bool chunks_are_even = count > chunk && ceil_div(count, chunk) % parts == 0;
  if (instruction.split == Split::kDepth) return chunk;
  if (instruction.split == Split::kOuter) return 1;
  if (instruction.split == Split::kColumns)
    return chunks_are_even && chunk % line == 0 ? chunk : line;
  return chunks_are_even ? chunk : count >= 128 * parts ? 16 : count >= 32 * parts ? 4 : 1;
}

// One part's share of an axis: all of it, unless it is the one that is split.
inline Range share(const Instruction& instruction, Split axis, int part) {
  const Index count = extent_of(instruction, axis), parts = instruction.parts;
  if (parts == 1 || axis != instruction.split) return {0, count};
  const Index grain = instruction.grain, grains = ceil_div(count, grain);
  return {least(count, ceil_div(grains * part, parts) * grain),
          least(count, ceil_div(grains * (part + 1), parts) * grain)};
}

}  // namespace
}  // namespace tmlp
