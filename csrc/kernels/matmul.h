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

  // Whether skipping zeros pays for its lists. If `a` is nearly empty, lower tiles skip more.
  bool choose_to_skip(Range rows, Range depths, Index vectors, int& height, int& width) const {
    const Matrix block = offset(a_, rows.begin, depths.begin);
    const auto share = [&](int strip) {
      return needed_share<T>(block, rows.size(), depths.size(), strip);
    };
    const double tall_share = share(height);
    if (tall_share > 0.88) return false;
    const int widest = static_cast<int>(least(vectors, kVectorRegisters / 4));
    const int lowest = static_cast<int>(least(tallest_tile(widest), 3));
    if (lowest < height && share(lowest) < 0.75 * tall_share) height = lowest, width = widest;
    return true;
  }

  void run_block(Range rows, Range cols, Range depths) {
    const Index width = cols.size(), depth = depths.size(), pitch = scratch_pitch<T>(width);
    Matrix b = offset(b_, depths.begin, cols.begin);
    if (plan_.pack_b) {
      copy_block(b, depth, width, scratch(kPackedBOffset), pitch);
      b = matrix_of(scratch(kPackedBOffset), pitch);
    }
    const Index vectors = ceil_div(width, W);
    int tile_rows = plan_.tile_rows, tile_vectors = plan_.tile_vectors;
    // For a row or two, a scan of b would cost as much as the product, and a list next to nothing.
    const bool is_free = instruction_.b_is_finite && !plan_.swapped && rows.size() <= 2 &&
                         a_.col_stride == 1 && depth >= kMinSkipDepth && vectors >= 4;
    const bool skips = is_free || (plan_.may_skip &&
                                   choose_to_skip(rows, depths, vectors, tile_rows, tile_vectors) &&
                                   ((instruction_.b_is_finite && !plan_.swapped) ||
                                    all_finite(at<T>(b), b.row_stride, depth, width)));
    const EvenCut panels(vectors, tile_vectors);
    if (ahead_.rows_left) {
      ahead_.rows_per_tile =
          ceil_div(ahead_.rows_left, ceil_div(rows.size(), tile_rows) * panels.pieces);
    }

    const bool apart = instruction_.split == Split::kDepth;
    top_ = apart ? depths.begin / plan_.chunk * instruction_.rows : 0;
    const bool first = apart || depths.begin == 0, last = apart || depths.end == instruction_.depth;
    const bool in_registers = plan_.finish != Finish::kChain && !plan_.swapped;
    const bool interprets = last && !in_registers;
    Matrix partial = offset(matrix_of(scratch(kPartialOffset), pitch), -rows.begin, 0);
    Matrix out = partial, other = partial;
    Strip<T> strip;
    strip.b = at<T>(b);
    strip.b_pitch = b.row_stride;
    strip.depths = kDepths.every;
    strip.n_depths = depth;
    strip.finish = last && in_registers ? plan_.finish : Finish::kStore;
    strip.scalar = 0;
    strip.ahead = ahead_.rows_left ? &ahead_ : nullptr;
    strip.n_streams = 0;
    if (last && in_registers) {
      out = offset(matrix_at(instruction_, plan_.out, outer_), top_, cols.begin);
      if (plan_.other) other = offset(matrix_at(instruction_, plan_.other, outer_), 0, cols.begin);
      if (plan_.scalar) strip.scalar = scalar_of<T>(instruction_, plan_.scalar, outer_);
    }
    // The chain reads the product where the program wants it, or else from a band of scratch.
    const bool banded =
        interprets && (plan_.swapped || instruction_.operands[2].place == Place::kProduct);
    if (banded) {
      out = matrix_of(scratch(kBandOffset),
                      (instruction_.flat || width < W) && !plan_.swapped ? width : pitch);
    } else if (interprets) {
      out = offset(matrix_at(instruction_, 2, outer_), 0, cols.begin);
    }
    // Adding zero turns -0 into 0, the one difference that skipping could make.
    if (first) partial = matrix_of(kZeros, 0);
    const bool adds_partial = instruction_.depth >= kMinSkipDepth;
    strip.partial_pitch = partial.row_stride;
    strip.other_pitch = other.row_stride;
    strip.out_pitch = out.row_stride;

    uint16_t list[kMaxChunk + 16];
    const int last_lanes = static_cast<int>(width - (vectors - 1) * W);
    // The hardware prefetches up to 60 rows past the last one. The first thread works upwards, so
    // that this does not take the weights that the second is updating.
    const bool upwards = instruction_.split == Split::kRows && rows.end < instruction_.rows &&
                         rows.begin == 0 && !plan_.swapped && a_.col_stride != 1;
    for (Index done = 0; done < rows.size(); done += kBandRows) {
      const Index band = least(kBandRows, rows.size() - done);
      const Index top = upwards ? rows.end - done - band : rows.begin + done, bottom = top + band;
      Matrix a = offset(a_, top, depths.begin);
      if (plan_.pack_a || (skips && a.col_stride != 1)) {
        copy_block(a, bottom - top, depth, scratch(kPackedAOffset), scratch_pitch<T>(depth));
        a = matrix_of(scratch(kPackedAOffset), scratch_pitch<T>(depth));
      }
      strip.a_row_stride = a.row_stride;
      strip.a_depth_stride = a.col_stride;
      const EvenCut strips(bottom - top, tile_rows);
      Index next = top, unfinished = top;
      for (int piece = 0; piece < strips.pieces; ++piece) {
        const int height = strips.size + (piece < strips.larger);
        const Index i = upwards && !interprets ? top + bottom - next - height : next;
        strip.a = at<T>(a, i - top);
        if (skips) {
          strip.depths = list;
          strip.n_depths = list_nonzero_columns(strip.a, a.row_stride, height, depth, list);
        }
        strip.partial = adds_partial ? at<T>(partial, i) : nullptr;
        strip.other = at<T>(other, i);
        if (last && plan_.prefetch_epilogue) list_streams(strip, i, cols.begin);
        strip.out = at<T>(out, banded ? i - unfinished : i);
        const auto& tiles = kTiles<T>.function[height - 1];
        if (panels.larger) tiles[panels.size](strip, 0, panels.larger, W);
        tiles[panels.size - 1](strip, panels.larger * (panels.size + 1) * W,
                               panels.pieces - panels.larger, last_lanes);
        next += height;
        const bool fills_tile = (next - unfinished) * width * Index{sizeof(T)} >= kTileBytes / 2;
        if (interprets && (next == bottom || (fills_tile && !plan_.swapped))) {
          finish({unfinished, next}, cols, out);
          unfinished = next;
        }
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
