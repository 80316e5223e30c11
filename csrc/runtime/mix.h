// The two halves of the SplitMix64 generator: its increment, and the hash of its state.
#pragma once

#include <cstdint>

namespace tmlp {

constexpr uint64_t kGoldenGamma = 0x9e3779b97f4a7c15;

static inline uint64_t mix(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

}  // namespace tmlp
