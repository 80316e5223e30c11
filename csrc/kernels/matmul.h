// The matmul kernel: a small product, one that goes by blocks, or the total of threads' sums.
#pragma once

#include "matmul_blocks.h"

namespace tmlp {
namespace {

// A product that needs no blocks. Setting those up would take a third of a tiny network's step.
template <class T>
TMLP_INLINE void run_small_matmul(const Instruction& instruction, const Part& part, Index outer,
                                  char* scratch) {
  constexpr int W = Vec<T>::lanes;
  const MatmulPlan& plan = *part.plan;
  const Index top = part.rows.begin, left = part.cols.begin, width = part.cols.size();
  const Matrix& a = instruction.operands[0].matrix;
  const auto operand = [&](int k) TMLP_INLINE_LAMBDA {
    return rows_at<T>(instruction, k, outer).from(top, left);
  };
  Pitched<T> b = rows_at<T>(instruction, 1, outer).from(0, left);
  if (plan.pack_b) {
    b = {reinterpret_cast<T*>(scratch + kPackedBOffset), round_up(width, W)};
    copy_block(offset(matrix_at(instruction, 1, outer), 0, left), instruction.depth, width, b.data,
               b.pitch);
  }
  const bool is_stored = instruction.operands[plan.out].place == Place::kDirect;
  const Pitched<T> band{reinterpret_cast<T*>(scratch + kBandOffset),
                        instruction.flat || width < W ? width : round_up(width, W)};
  const Pitched<T> first_half{reinterpret_cast<T*>(scratch + kStackOffset), round_up(width, W)};
  const EvenCut strips(part.rows.size(), plan.tile_rows);
  const EvenCut panels(ceil_div(width, W), plan.tile_vectors);
  Strip<T> strip;
  strip.a_row_stride = a.row_stride, strip.a_depth_stride = a.col_stride, strip.b_pitch = b.pitch;
  strip.b_is_in_panels = strip.resumes = false, strip.ahead = nullptr, strip.n_streams = 0;
  strip.slot_pitch = first_half.pitch, strip.slot_stride = 0;
  strip.scalar = plan.scalar ? scalar_of<T>(instruction, plan.scalar, outer) : 0;
  const auto run_leaf = [&](Range depths, Finish finish, Pitched<T> other,
                            Pitched<T> out) TMLP_INLINE_LAMBDA {
    strip.a = rows_at<T>(instruction, 0, outer).from(top, depths.begin * a.col_stride).data;
    strip.b = b.from(depths.begin).data, strip.depth = depths.size();
    strip.slot = first_half.data, strip.completes = depths.begin > 0, strip.finish = finish;
    strip.other = other.data, strip.other_pitch = other.pitch;
    strip.out = out.data, strip.out_pitch = out.pitch;
    for (int piece = 0; piece < strips.pieces; ++piece) {
      const int height = strips.size + (piece < strips.larger);
      run_strip(strip, height, panels, width);
      strip.a += height * a.row_stride, strip.slot += height * first_half.pitch;
      strip.other += height * other.pitch, strip.out += height * out.pitch;
    }
  };
  const Index middle = plan.halvings ? middle_of(part.depths) : 0;
  if (middle) run_leaf({0, middle}, Finish::kStore, first_half, first_half);
  const Pitched<T> out = is_stored ? operand(plan.out) : band;
  run_leaf({middle, instruction.depth}, plan.finish, plan.other ? operand(plan.other) : out, out);
  if (plan.finished_statements == instruction.n_statements) return;
  run_statements(instruction, outer, part.rows, part.cols, scratch, is_stored ? nullptr : band.data,
                 band.pitch, plan.finished_statements);
}

// Whether this is one row's update w -= rate * (x.T @ g), with a gradient that is all zeros. That
// is so at most steps of online learning with a margin, such as the perceptron's.
template <class T>
bool descends_by_nothing(const Instruction& instruction, const Part& part) {
  const MatmulPlan& plan = instruction.plan;
  if (instruction.depth != 1 || plan.finish != Finish::kDescend || plan.out != plan.other ||
      instruction.n_outer)
    return false;
  const Matrix &x = instruction.operands[0].matrix, &g = instruction.operands[1].matrix;
  const T rate = scalar_of<T>(instruction, plan.scalar, 0);
  return all_zero(at<T>(g, 0, part.cols.begin), g.col_stride, part.cols.size()) && rate > 0 &&
         rate < INFINITY &&
         all_finite(at<T>(x, part.rows.begin), x.row_stride, part.rows.size(), 1);
}

// The top of the tree of sums, over one run of elements in each of the partial matrices.
template <class T>
TMLP_INLINE void add_partials(const T* first, const PartialSums& partials, Index count, T* out) {
  const Index stride = partials.stride, matrices = partials.count;
  for_each_vector<T>(count, [&](Index j, auto load, auto store) TMLP_INLINE_LAMBDA {
    Vec<T> sum = load(first + j) + load(first + stride + j), stack[8];
    for (Index next = 2, height = 0; next < matrices; next += 2) {
      stack[height++] = sum;
      sum = load(first + next * stride + j) + load(first + (next + 1) * stride + j);
      for (Index pair = next / 2; pair % 2; pair /= 2) sum = stack[--height] + sum;
    }
    store(out + j, sum);
  });
}

template <class T>
TMLP_NOINLINE void run_total(const Instruction& instruction, const Part& part, char* scratch) {
  const Pitched<const T> partials{reinterpret_cast<T*>(part.partials.data), part.partials.pitch};
  const bool is_stored = instruction.operands[2].place == Place::kDirect;
  constexpr Index kWidest = kTileBytes / sizeof(T);
  for (Index j = part.cols.begin; j < part.cols.end; j += kWidest) {
    const Index width = least(kWidest, part.cols.end - j);
    const Index pitch =
        instruction.flat || width < Vec<T>::lanes ? width : round_up(width, Vec<T>::lanes);
    const Index band_rows = 2 * kWidest / pitch;
    for (Index i = part.rows.begin; i < part.rows.end; i += band_rows) {
      const Index height = least(band_rows, part.rows.end - i);
      const Pitched<T> out = is_stored
                                 ? rows_at<T>(instruction, 2, 0).from(i, j)
                                 : Pitched<T>{reinterpret_cast<T*>(scratch + kBandOffset), pitch};
      const bool is_one_run = out.pitch == width && partials.pitch == width;
      for (Index row = 0; row < (is_one_run ? 1 : height); ++row) {
        add_partials(partials.from(i + row, j).data, part.partials,
                     is_one_run ? height * width : width, out.from(row).data);
      }
      if (instruction.n_statements == 0) continue;
      run_statements(instruction, 0, {i, i + height}, {j, j + width}, scratch,
                     is_stored ? nullptr : out.data, out.pitch);
    }
  }
}

template <class T>
void run_matmul(const Instruction& instruction, const Part& part, char* scratch) {
  if (part.rows.size() == 0 || part.cols.size() == 0) return;
  if (part.round == Round::kTotal) return run_total<T>(instruction, part, scratch);
  if (descends_by_nothing<T>(instruction, part)) return;
  for (Index outer = part.outer.begin; outer < part.outer.end; ++outer) {
    part.plan->is_small ? run_small_matmul<T>(instruction, part, outer, scratch)
                        : BlockedMatmul<T>(instruction, part, outer, scratch).run();
  }
}

}  // namespace
}  // namespace tmlp
