// Memory that one thread writes, far enough from any other's that their prefetchers do not meet.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "instruction.h"

namespace tmlp {

// A core that walks down the rows of a matrix prefetches up to 60 rows past the last. Two far
// cores that took each other's lines in that way ran a 100-wide layer five times as slowly.
constexpr Index kPrefetchReach = 64 << 10;

class ThreadMemory {
 public:
  // Both start on a cache line. Pages that are never touched cost nothing.
  char* allocate_apart(Index bytes) {
    const Index lines = (bytes + 2 * kPrefetchReach) / kCacheLine + 1;
    return blocks_.emplace_back(new Line[lines])[kPrefetchReach / kCacheLine].bytes;
  }

  char* allocate(int thread, Index bytes) {
    bytes = (bytes / kCacheLine + 1) * kCacheLine;
    auto& [next, left] = room_[thread];
    if (left < bytes) next = allocate_apart(left = std::max(bytes, kLeastBlockBytes));
    left -= bytes;
    return (next += bytes) - bytes;
  }

 private:
  static constexpr Index kLeastBlockBytes = 1 << 20;
  struct alignas(kCacheLine) Line {
    char bytes[kCacheLine];
  };

  std::vector<std::unique_ptr<Line[]>> blocks_;
  std::map<int, std::pair<char*, Index>> room_;  // where each thread's starts, and its bytes
};

}  // namespace tmlp
