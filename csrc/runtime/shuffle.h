// A seeded Fisher-Yates shuffle. An epoch of a small model is short enough for NumPy's to show.
#pragma once

#include <utility>

#include "instruction.h"
#include "mix.h"

namespace tmlp {

inline void shuffle(int64_t* values, Index count, uint64_t seed, uint64_t stream) {
  uint64_t state = mix(mix(seed + kGoldenGamma) + stream);
  for (uint64_t n = count; n > 1; --n) {
    const uint64_t bits = mix(state += kGoldenGamma);
    // bits * n / 2^64 without a wide product. Its bias, n / 2^64, is beyond detection.
    const uint64_t chosen =
        n >> 32 ? bits % n : ((bits >> 32) * n + ((bits & 0xffffffff) * n >> 32)) >> 32;
    std::swap(values[n - 1], values[chosen]);
  }
}

}  // namespace tmlp
