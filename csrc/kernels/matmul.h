// The loops around the tile: blocks of b that stay in L2, bands of a, and strips that stay in L1.
// A layer-sized product is the case of one block, read where it lies.
#pragma once

#include "matmul_plan.h"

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
      const Range down{i, least(rows.end, i + plan_.block_rows)};
      sparse_rows_ = plan_.may_skip ? choose_sparse_tile(down, depths) : 0;
      for (Index j = cols.begin; j < cols.end; j += plan_.block_cols) {
        a_is_kept_ = plan_.keeps_a && j > cols.begin;
        Index k = depths.begin;
        do {  // once even for a depth of 0, whose sums are zeros
          const Range chunk{k, least(depths.end, k + plan_.chunk)};
          k = chunk.end;
          if (plan_.prefetch_b) {
            const bool wraps = k == depths.end;
            aim_at({wraps ? depths.begin : k, depths.end},
                   {j + wraps * plan_.block_cols, cols.end});
          }
          run_block(down, {j, least(cols.end, j + plan_.block_cols)}, chunk);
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

  // The height of the tile that skips zeros, or 0 if that does not pay.
  int choose_sparse_tile(Range rows, Range depths) const {
    double shares[kMaxSparseRows], least_cost = 1;
    sample_density<T>(offset(a_, rows.begin, depths.begin), rows.size(), depths.size(), shares);
    int best = 0;
    for (int i = 0; i < kMaxSparseRows; ++i) {
      const double cost = plan_.skip_prices[i].fixed + plan_.skip_prices[i].when_dense * shares[i];
      if (cost < least_cost) least_cost = cost, best = i + 1;
    }
    return best;
  }

  // One block of b, and what all the strips that meet it have in common.
  struct Block {
    Range rows, cols, depths;
    bool last;        // the sums are complete after this block
    bool interprets;  // and then go through the interpreter
    bool banded;      // from a band of scratch, whose rows count from the first that is unfinished
    Pitched<T> partial, out, other;  // by the product's rows
    Strip<T> strip;
  };

  TMLP_INLINE void run_block(Range rows, Range cols, Range depths) {
    Block block;
    block.rows = rows, block.cols = cols, block.depths = depths;
    Matrix b = offset(b_, depths.begin, cols.begin);
    if (plan_.pack_b || (sparse_rows_ && !plan_.b_suits_slices)) {
      const Index pitch = scratch_pitch<T>(cols.size());
      copy_block(b, depths.size(), cols.size(), scratch(kPackedBOffset), pitch);
      b = matrix_of(scratch(kPackedBOffset), pitch);
    }
    block.strip.b = at<T>(b);
    block.strip.b_pitch = b.row_stride;
    block.strip.depth = depths.size();
    block.strip.n_streams = 0;
    route_sums(block);

    const int widest =
        sparse_rows_ ? widest_sparse_tile(sparse_rows_, plan_.slice_bytes) : plan_.tile_vectors;
    const EvenCut panels(ceil_div(cols.size(), W), widest);
    block.strip.ahead = ahead_.rows_left ? &ahead_ : nullptr;
    if (block.strip.ahead) {
      const Index strips = ceil_div(rows.size(), sparse_rows_ ? sparse_rows_ : plan_.tile_rows);
      const Index slices = sparse_rows_ ? ceil_div(depths.size(), kSliceDepth) : 1;
      ahead_.spread_over(strips * panels.pieces * slices);
    }
    // The hardware prefetches up to 60 rows past the last one. The first thread works upwards, so
    // that this does not take the weights that the second is updating.
    const bool upwards = instruction_.split == Split::kRows && rows.end < instruction_.rows &&
                         rows.begin == 0 && !plan_.swapped && a_.col_stride != 1;
    Index band_rows = kBandRows;
    if (sparse_rows_)
      band_rows = round_up(ceil_div(rows.size(), ceil_div(rows.size(), kSparseBandRows)), 2);
    for (Index done = 0; done < rows.size(); done += band_rows) {
      const Index height = least(band_rows, rows.size() - done);
      const Index top = upwards ? rows.end - done - height : rows.begin + done;
      if (sparse_rows_) {
        const Index even = top + height - height % sparse_rows_;
        if (even > top) run_sparse_band(block, panels, {top, even}, sparse_rows_, upwards);
        if (even < top + height) run_sparse_band(block, panels, {even, even + 1}, 1, upwards);
      } else {
        run_band(block, panels, {top, top + height}, upwards && !block.interprets);
      }
    }
  }

  // A band of `a` with contiguous rows.
  Matrix packed_a(const Block& block, Range band) const {
    const Index pitch = scratch_pitch<T>(least(plan_.chunk, instruction_.depth));
    T* place = scratch(kPackedAOffset);
    if (plan_.keeps_a) {
      const Index chunk = block.depths.begin / plan_.chunk;
      place += (chunk * block.rows.size() + band.begin - block.rows.begin) * pitch;
    }
    if (!a_is_kept_) {
      copy_block(offset(a_, band.begin, block.depths.begin), band.size(), block.depths.size(),
                 place, pitch);
    }
    return matrix_of(place, pitch);
  }

  // Decides what the tiles add their sums to, what they do to them, and where they put them.
  TMLP_INLINE void route_sums(Block& block) {
    const Index width = block.cols.size(), pitch = scratch_pitch<T>(width);
    const bool apart = instruction_.split == Split::kDepth;
    const int target = plan_.swapped ? 2 : plan_.out;
    const auto operand = [&](int k, Index top) {
      return rows_at<T>(instruction_, k, outer_).from(top, block.cols.begin);
    };
    top_ = apart ? block.depths.begin / plan_.chunk * instruction_.rows : 0;
    block.last = apart || block.depths.end == instruction_.depth;
    block.interprets = block.last && (plan_.swapped || plan_.finished_steps < instruction_.n_steps);
    block.banded = block.interprets &&
                   (plan_.swapped || instruction_.operands[target].place != Place::kDirect);
    T* const waiting = scratch(kPartialOffset) - block.rows.begin * pitch;
    block.partial = {apart || block.depths.begin == 0 ? nullptr : waiting, pitch};
    block.out = {waiting, pitch}, block.other = {waiting, pitch};
    Strip<T>& strip = block.strip;
    strip.finish = Finish::kStore;
    strip.scalar = 0;
    if (block.banded) {
      const bool is_packed = (instruction_.flat || width < W) && !plan_.swapped;
      block.out = {scratch(kBandOffset), is_packed ? width : pitch};
    } else if (block.last) {
      block.out = operand(target, top_);
    }
    if (block.last && !plan_.swapped) {
      strip.finish = plan_.finish;
      if (plan_.other) block.other = operand(plan_.other, 0);
      if (plan_.scalar) strip.scalar = scalar_of<T>(instruction_, plan_.scalar, outer_);
    }
    strip.partial_pitch = block.partial.pitch;
    strip.other_pitch = block.other.pitch;
    strip.out_pitch = block.out.pitch;
  }

  // Points the strip at the product's row `i`, but for its `a` and its `out`.
  TMLP_INLINE void start_strip(Block& block, Index i) const {
    block.strip.partial = block.partial.data ? block.partial.from(i).data : nullptr;
    block.strip.other = block.other.from(i).data;
    if (block.last && plan_.prefetch_epilogue) list_streams(block.strip, i, block.cols.begin);
  }

  TMLP_INLINE void run_band(Block& block, const EvenCut& panels, Range band, bool upwards) {
    const Index width = block.cols.size();
    const int last_lanes = static_cast<int>((width - 1) % W + 1);
    const Matrix a =
        plan_.pack_a ? packed_a(block, band) : offset(a_, band.begin, block.depths.begin);
    Strip<T>& strip = block.strip;
    strip.a_row_stride = a.row_stride;
    strip.a_depth_stride = a.col_stride;

    const EvenCut strips(band.size(), plan_.tile_rows);
    Index next = band.begin, unfinished = band.begin;
    for (int piece = 0; piece < strips.pieces; ++piece) {
      const int height = strips.size + (piece < strips.larger);
      const Index i = upwards ? band.begin + band.end - next - height : next;
      start_strip(block, i);
      strip.a = at<T>(a, i - band.begin);
      strip.out = block.out.from(block.banded ? i - unfinished : i).data;

      if (plan_.prefetch_a && a.col_stride == 1) {
        const Matrix following = offset(a, i - band.begin + (upwards ? -height : height), 0);
        ahead_ = {following.data, strip.depth * a.item_size, a.row_stride * a.item_size, height};
        ahead_.spread_over(panels.pieces);
        strip.ahead = &ahead_;
      }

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

  void run_sparse_band(Block& block, const EvenCut& panels, Range rows, int height, bool upwards) {
    const Index depth = block.depths.size();
    const Matrix a =
        a_.col_stride == 1 ? offset(a_, rows.begin, block.depths.begin) : packed_a(block, rows);
    SparseBand<T> band;
    band.strips = rows.size() / height;
    band.upwards = upwards, band.b_is_finite = instruction_.b_is_finite;
    band.waiting = scratch(kSwappedBandOffset);
    find_nonzeros(a, height, depth, band);
    Strip<T>& strip = block.strip;
    start_strip(block, rows.begin);
    strip.a = at<T>(a);
    strip.a_row_stride = a.row_stride;

    const Index room = sparse_run_width<T>(depth, plan_.slice_bytes);
    for (Index piece = 0, column = 0; piece < panels.pieces;) {
      const int vectors = panels.size + (piece < panels.larger);
      const Index alike = (piece < panels.larger ? panels.larger : panels.pieces) - piece;
      const Index tiles = clamp(room / (vectors * W), 1, alike);
      const Index width = least(tiles * vectors * W, block.cols.size() - column);
      const Pitched<T> sums = block.banded ? Pitched<T>{scratch(kBandOffset), round_up(width, W)}
                                           : block.out.from(rows.begin, column);
      strip.out = sums.data - column;
      strip.out_pitch = sums.pitch;
      kSparseTiles<T>.function[height - 1][vectors - 1](strip, band, column, tiles,
                                                        static_cast<int>((width - 1) % W + 1));
      const Index left = block.cols.begin + column;
      if (block.interprets) finish(rows, {left, left + width}, sums);
      piece += tiles, column += width;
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
  void finish(Range rows, Range cols, Pitched<T> band) {
    if (!plan_.swapped) {
      const bool is_stored = instruction_.operands[plan_.out].place == Place::kDirect;
      return run_chain(instruction_, outer_, rows, cols, scratch_, is_stored ? nullptr : band.data,
                       band.pitch, plan_.finished_steps);
    }
    const bool kept = instruction_.operands[2].place != Place::kProduct;
    const Matrix upright =
        kept ? offset(matrix_at(instruction_, 2, outer_), top_ + cols.begin, rows.begin)
             : matrix_of(scratch(kSwappedBandOffset), rows.size());
    copy_block(transposed(matrix_of(band.data, band.pitch)), cols.size(), rows.size(),
               at<T>(upright), upright.row_stride);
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
  int sparse_rows_ =
      0;  // of the tile that skips zeros, or 0 if this block of rows has the dense one
  bool a_is_kept_ = false;  // packed for an earlier block of columns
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
