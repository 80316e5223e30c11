// Uniform random numbers. Each is a hash of the seed, the draw and its own position, so threads
// share no state and the layout does not matter.
#pragma once

#include "../runtime/mix.h"
#include "common.h"

namespace tmlp {
namespace {

// 32-bit arithmetic only, which every instruction set has vectors for. Half of the key enters at
// each end, so that two keys do not give shifted copies of one sequence.
TMLP_INLINE uint32_t hash(uint32_t position, uint64_t key) {
  uint32_t x = position * 0x9e3779b9u + static_cast<uint32_t>(key);
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13 ^ static_cast<uint32_t>(key >> 32)) * 0xc2b2ae35u;
  x = (x ^ x >> 16) * 0x27d4eb2fu;
  return x ^ x >> 15;
}

template <class T>
void fill_uniform(uint64_t draw, Index position, Index count, T* out) {
  constexpr Index kPositionsPerKey = Index{1} << 30;
  while (count > 0) {
    const uint64_t key = mix(draw + position / kPositionsPerKey);
    const auto first = static_cast<uint32_t>(position % kPositionsPerKey);
    const auto size = static_cast<int32_t>(least(count, kPositionsPerKey - first));
    for (int32_t j = 0; j < size; ++j) {
      const uint32_t bits = hash(first + j, key);
      if constexpr (sizeof(T) == 4) {
        out[j] = static_cast<int32_t>(bits >> 8) * 0x1p-24f;
      } else {
        out[j] = static_cast<int32_t>(bits >> 1) * 0x1p-31 +
                 static_cast<int32_t>(hash(~(first + j), key) >> 10) * 0x1p-53;
      }
    }
    position += size, count -= size, out += size;
  }
}

template <class T>
void run_uniform(const Instruction& instruction, Range rows) {
  const Matrix &state = instruction.operands[0].matrix, &out = instruction.operands[1].matrix;
  uint64_t seed, draws;
  memcpy(&seed, at<double>(state, 0), sizeof seed);
  memcpy(&draws, at<double>(state, 1), sizeof draws);
  const uint64_t draw = mix(mix(seed + kGoldenGamma) + mix(draws));
  const Index cols = instruction.cols;
  if (out.row_stride == cols) {
    return fill_uniform(draw, rows.begin * cols, rows.size() * cols, at<T>(out, rows.begin));
  }
  for (Index i = rows.begin; i < rows.end; ++i) fill_uniform(draw, i * cols, cols, at<T>(out, i));
}

}  // namespace
}  // namespace tmlp
