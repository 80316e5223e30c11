// Finds the depths that a strip of `a` can skip. Images and ReLU outputs are full of zeros, and
// leaving 0 * b out of a sum changes nothing as long as b is finite.
#pragma once

#include "matmul_plan.h"
#include "reduce.h"

namespace tmlp {
namespace {

struct DepthTables {
  uint16_t every[kMaxChunk] = {};
  uint16_t set_bits[256][8] = {};  // the positions of the ones in each byte
  uint8_t count[256] = {};

  constexpr DepthTables() {
    for (int i = 0; i < kMaxChunk; ++i) every[i] = static_cast<uint16_t>(i);
    for (int byte = 0; byte < 256; ++byte) {
      for (uint16_t bit = 0; bit < 8; ++bit) {
        if (byte >> bit & 1) set_bits[byte][count[byte]++] = bit;
      }
    }
  }
};

constexpr DepthTables kDepths;

// Lists the columns in which some row is not zero. `list` needs room for 16 entries to spare.
template <class T>
Index list_nonzero_columns(const T* a, Index pitch, Index rows, Index cols, uint16_t* list) {
  using V = Vec<T>;
  Index size = 0;
  for_each_vector<T>(cols, [&](Index j, auto load, auto) {
    V any = load(a + j);
    for (Index r = 1; r < rows; ++r) any = any | load(a + r * pitch + j);
    const unsigned bits = V::bits(any != V::splat(0));
    TMLP_UNROLL
    for (int lane = 0; lane < V::lanes; lane += 8) {
      const unsigned byte = bits >> lane & 255;
      uint64_t entries[2];  // four at a time
      memcpy(entries, kDepths.set_bits[byte], sizeof entries);
      for (uint64_t& four : entries) four += 0x0001000100010001 * static_cast<uint64_t>(j + lane);
      memcpy(list + size, entries, sizeof entries);
      size += kDepths.count[byte];
    }
  });
  return size;
}

// The share of its depth that a strip of `height` rows needs, judged from a sample of two strips.
template <class T>
double needed_share(const Matrix& a, Index rows, Index depth, Index height) {
  using V = Vec<T>;
  height = least(height, rows);
  Index needed = 0, seen = 0;
  for (int quarter = 1; quarter < 4; quarter += 2) {
    const T* strip = at<T>(a, (rows - height) * quarter / 4);
    if (a.col_stride == 1) {
      uint16_t list[kMaxChunk + 16];
      needed += list_nonzero_columns(strip, a.row_stride, height, depth, list);
      seen += depth;
      continue;
    }
    const auto tail = V::tail(static_cast<int>(least(height, V::lanes)));
    for (Index k = 0; k < depth; k += 1 + depth / 32, ++seen) {
      needed += V::bits(V::load(strip + k * a.col_stride, tail) != V::splat(0)) != 0;
    }
  }
  return static_cast<double>(needed) / seen;
}

}  // namespace
}  // namespace tmlp
