// The loops around the tile: blocks of b that stay in L2, bands of a, and strips that stay in L1.
// A layer-sized product is the case of one block, read where it lies.
#pragma once

#include "matmul_zeros.h"

namespace tmlp {
namespace {

// Cuts `count` into the fewest pieces of at most `limit`, as evenly as can be.
struct EvenCut {
  int size, larger, pieces;  // the first `larger` pieces have size + 1

  EvenCut(Index count, int limit) : size(static_cast<int>(count)), larger(0), pieces(1) {
    if (size <= limit) return;
    pieces = (size + limit - 1) / limit;
    larger = size % pieces;
    size /= pieces;
  }
};

template <class T>
class Matmul {
  static constexpr int W = Vec<T>::lanes;
  alignas(kCacheLine) static constexpr T kZeros[kMaxBlockRowBytes / sizeof(T)] = {};

 public:
  Matmul(const Instruction& instruction, Index outer, char* scratch)
      : instruction_(instruction), plan_(instruction.plan), outer_(outer), scratch_(scratch) {
    a_ = matrix_at(instruction, 0, outer);
    b_ = matrix_at(instruction, 1, outer);
    if (plan_.swapped) {
      const Matrix left = transposed(b_);
      b_ = transposed(a_);
      a_ = left;
    }
  }

  void run(Range rows, Range cols, Range depths) {
    if (plan_.swapped) {
      const Range first = rows;
      rows = cols;
      cols = first;
    }
    for (Index i = rows.begin; i < rows.end; i += plan_.block_rows) {
      for (Index j = cols.begin; j < cols.end; j += plan_.block_cols) {
        Index k = depths.begin;
        do {  // once even for a depth of 0, whose sums are zeros
          const Range chunk{k, least(depths.end, k + plan_.chunk)};
          k = chunk.end;
          if (plan_.prefetch_b) {
            const bool wraps = k == depths.end;
            aim_at({wraps ? depths.begin : k, depths.end},
                   {j + wraps * plan_.block_cols, cols.end});
          }
          run_block({i, least(rows.end, i + plan_.block_rows)},
                    {j, least(cols.end, j + plan_.block_cols)}, chunk);
        } while (k < depths.end);
      }
    }
  }

 private:
  T* scratch(Index offset) const { return reinterpret_cast<T*>(scratch_ + offset); }

  // Points the prefetcher at the first block of b in these ranges.
  void aim_at(Range depths, Range cols) {
    const Index height = least(plan_.chunk, depths.size()), item = sizeof(T);
    const Index width = least(plan_.block_cols, cols.size());
    ahead_ = {};
    if (width <= 0) return;
    const char* first = offset(b_, depths.begin, cols.begin).data;
    if (b_.col_stride == 1) ahead_ = {first, width * item, b_.row_stride * item, height};
    if (b_.row_stride == 1) ahead_ = {first, height * item, b_.col_stride * item, width};
  }

  // One block of b, and what all the strips that meet it have in common.
  struct Block {
    Range rows, cols, depths;
    Index vectors;
    int tile_rows, tile_vectors;
    bool skips;       // strips list their depths that are not zero
    bool last;        // the sums are complete after this block
    bool interprets;  // and then go through the interpreter
    bool banded;      // from a band of scratch, whose rows count from the first that is unfinished
    Matrix partial, out, other;  // by the product's rows
    Strip<T> strip;
  };

  TMLP_INLINE void run_block(Range rows, Range cols, Range depths) {
    Block block;
    block.rows = rows, block.cols = cols, block.depths = depths;
    block.vectors = ceil_div(cols.size(), W);
    block.tile_rows = plan_.tile_rows, block.tile_vectors = plan_.tile_vectors;
    Matrix b = offset(b_, depths.begin, cols.begin);
    if (plan_.pack_b) b = packed(b, depths.size(), cols.size(), kPackedBOffset);
    block.skips = choose_to_skip(block, b);
    block.strip.b = at<T>(b);
    block.strip.b_pitch = b.row_stride;
    block.strip.depths = kDepths.every;
    block.strip.n_depths = depths.size();
    block.strip.n_streams = 0;
    route_sums(block);

    const EvenCut panels(block.vectors, block.tile_vectors);
    block.strip.ahead = ahead_.rows_left ? &ahead_ : nullptr;
    if (block.strip.ahead) {
      const Index tiles = ceil_div(rows.size(), block.tile_rows) * panels.pieces;
      ahead_.rows_per_tile = ceil_div(ahead_.rows_left, tiles);
    }
    // The hardware prefetches up to 60 rows past the last one. The first thread works upwards, so
    // that this does not take the weights that the second is updating.
    const bool upwards = instruction_.split == Split::kRows && rows.end < instruction_.rows &&
                         rows.begin == 0 && !plan_.swapped && a_.col_stride != 1;
    for (Index done = 0; done < rows.size(); done += kBandRows) {
      const Index height = least(kBandRows, rows.size() - done);
      const Index top = upwards ? rows.end - done - height : rows.begin + done;
      run_band(block, panels, {top, top + height}, upwards && !block.interprets);
    }
  }

  Matrix packed(const Matrix& source, Index rows, Index cols, Index scratch_offset) const {
    copy_block(source, rows, cols, scratch(scratch_offset), scratch_pitch<T>(cols));
    return matrix_of(scratch(scratch_offset), scratch_pitch<T>(cols));
  }

  // Whether skipping zeros is safe, and pays for its lists. If `a` is nearly empty, lower tiles
  // skip more, and the block gets those.
  TMLP_INLINE bool choose_to_skip(Block& block, const Matrix& b) const {
    const Index rows = block.rows.size(), depth = block.depths.size();
    const bool b_is_finite = instruction_.b_is_finite && !plan_.swapped;
    // For a row or two, a scan of b would cost as much as the product, and a list next to nothing.
    if (b_is_finite && rows <= 2)
      return a_.col_stride == 1 && depth >= kMinSkipDepth && block.vectors >= 4;
    if (!plan_.may_skip) return false;

    const Matrix a = offset(a_, block.rows.begin, block.depths.begin);
    const double tall_share = needed_share<T>(a, rows, depth, block.tile_rows);
    if (tall_share > 0.88) return false;
    if (!b_is_finite && !all_finite(at<T>(b), b.row_stride, depth, block.cols.size())) return false;
    const int widest = static_cast<int>(least(block.vectors, kVectorRegisters / 4));
    const int lowest = static_cast<int>(least(tallest_tile(widest), 3));
    if (lowest < block.tile_rows && needed_share<T>(a, rows, depth, lowest) < 0.75 * tall_share) {
      block.tile_rows = lowest, block.tile_vectors = widest;
    }
    return true;
  }

  // Decides what the tiles add their sums to, what they do to them, and where they put them.
  TMLP_INLINE void route_sums(Block& block) {
    const Index width = block.cols.size(), pitch = scratch_pitch<T>(width);
    const bool apart = instruction_.split == Split::kDepth;
    const bool in_registers = plan_.finish != Finish::kChain && !plan_.swapped;
    const auto operand = [&](int k, Index top) {
      return offset(matrix_at(instruction_, k, outer_), top, block.cols.begin);
    };
    top_ = apart ? block.depths.begin / plan_.chunk * instruction_.rows : 0;
    block.last = apart || block.depths.end == instruction_.depth;
    block.interprets = block.last && !in_registers;
    block.banded =
        block.interprets && (plan_.swapped || instruction_.operands[2].place == Place::kProduct);
    block.partial = offset(matrix_of(scratch(kPartialOffset), pitch), -block.rows.begin, 0);
    block.out = block.other = block.partial;
    Strip<T>& strip = block.strip;
    strip.finish = Finish::kStore;
    strip.scalar = 0;
    if (block.banded) {
      const bool is_packed = (instruction_.flat || width < W) && !plan_.swapped;
      block.out = matrix_of(scratch(kBandOffset), is_packed ? width : pitch);
    } else if (block.interprets) {
      block.out = operand(2, 0);
    } else if (block.last) {
      strip.finish = plan_.finish;
      block.out = operand(plan_.out, top_);
      if (plan_.other) block.other = operand(plan_.other, 0);
      if (plan_.scalar) strip.scalar = scalar_of<T>(instruction_, plan_.scalar, outer_);
    }
    // Adding zero turns -0 into 0, the one difference that skipping could make.
    if (apart || block.depths.begin == 0) block.partial = matrix_of(kZeros, 0);
    strip.partial_pitch = block.partial.row_stride;
    strip.other_pitch = block.other.row_stride;
    strip.out_pitch = block.out.row_stride;
  }

  TMLP_INLINE void run_band(Block& block, const EvenCut& panels, Range band, bool upwards) {
    const Index width = block.cols.size(), depth = block.depths.size();
    const int last_lanes = static_cast<int>(width - (block.vectors - 1) * W);
    Matrix a = offset(a_, band.begin, block.depths.begin);
    if (plan_.pack_a || (block.skips && a.col_stride != 1))
      a = packed(a, band.size(), depth, kPackedAOffset);
    Strip<T>& strip = block.strip;
    strip.a_row_stride = a.row_stride;
    strip.a_depth_stride = a.col_stride;

    uint16_t list[kMaxChunk + 16];
    const EvenCut strips(band.size(), block.tile_rows);
    Index next = band.begin, unfinished = band.begin;
    for (int piece = 0; piece < strips.pieces; ++piece) {
      const int height = strips.size + (piece < strips.larger);
      const Index i = upwards ? band.begin + band.end - next - height : next;
      strip.a = at<T>(a, i - band.begin);
      if (block.skips) {
        strip.depths = list;
        strip.n_depths = list_nonzero_columns(strip.a, a.row_stride, height, depth, list);
      }
      strip.partial = instruction_.depth >= kMinSkipDepth ? at<T>(block.partial, i) : nullptr;
      strip.other = at<T>(block.other, i);
      strip.out = at<T>(block.out, block.banded ? i - unfinished : i);
      if (block.last && plan_.prefetch_epilogue) list_streams(strip, i, block.cols.begin);

      const auto& tiles = kTiles<T>.function[height - 1];
      if (panels.larger) tiles[panels.size](strip, 0, panels.larger, W);
      tiles[panels.size - 1](strip, panels.larger * (panels.size + 1) * W,
                             panels.pieces - panels.larger, last_lanes);

      next += height;
      const bool fills_tile = (next - unfinished) * width * Index{sizeof(T)} >= kTileBytes / 2;
      if (block.interprets && (next == band.end || (fills_tile && !plan_.swapped))) {
        finish({unfinished, next}, block.cols, block.out);
        unfinished = next;
      }
    }
  }

  void list_streams(Strip<T>& strip, Index row, Index column) const {
    strip.n_streams = 0;
    for (int k = 3; k < instruction_.n_operands && strip.n_streams < kMaxStreams; ++k) {
      const Operand& operand = instruction_.operands[k];
      if (operand.place != Place::kDirect || operand.matrix.row_stride == 0) continue;
      strip.streams[strip.n_streams++] = offset(matrix_at(instruction_, k, outer_), row, column);
    }
  }

  // Runs the chain on sums that have left the registers.
  void finish(Range rows, Range cols, const Matrix& band) {
    const bool kept = instruction_.operands[2].place != Place::kProduct;
    if (!plan_.swapped) {
      return run_chain(instruction_, outer_, rows, cols, scratch_, kept ? nullptr : at<T>(band),
                       band.row_stride);
    }
    const Matrix upright =
        kept ? offset(matrix_at(instruction_, 2, outer_), top_ + cols.begin, rows.begin)
             : matrix_of(scratch(kSwappedBandOffset), rows.size());
    copy_block(transposed(band), cols.size(), rows.size(), at<T>(upright), upright.row_stride);
    if (instruction_.n_steps == 0) return;
    run_chain(instruction_, outer_, cols, rows, scratch_, kept ? nullptr : at<T>(upright),
              upright.row_stride);
  }

  const Instruction& instruction_;
  const MatmulPlan& plan_;
  const Index outer_;
  char* const scratch_;
  Matrix a_, b_;
  Prefetcher ahead_;
  Index top_ = 0;  // the row at which the current chunk's sums begin, if they are kept apart
};

// Whether this is one row's update w -= rate * (x.T @ g), with a gradient that is all zeros. That
// is so at most steps of online learning with a margin, such as the perceptron's.
template <class T>
bool descends_by_nothing(const Instruction& instruction) {
  const MatmulPlan& plan = instruction.plan;
  if (instruction.depth != 1 || plan.finish != Finish::kDescend || plan.out != plan.other ||
      instruction.n_outer)
    return false;
  const Matrix &x = instruction.operands[0].matrix, &g = instruction.operands[1].matrix;
  const T rate = scalar_of<T>(instruction, plan.scalar, 0);
  return all_zero(at<T>(g), g.col_stride, instruction.cols) && rate > 0 && rate < INFINITY &&
         all_finite(at<T>(x), x.row_stride, instruction.rows, 1);
}

template <class T>
void run_matmul(const Instruction& instruction, int part, char* scratch) {
  const Range depths = share(instruction, Split::kDepth, part);
  if ((depths.size() == 0 && instruction.depth > 0) || descends_by_nothing<T>(instruction)) return;
  for_each_block(instruction, part, [&](Index outer, Range rows, Range cols) {
    Matmul<T>(instruction, outer, scratch).run(rows, cols, depths);
  });
}

}  // namespace
}  // namespace tmlp
