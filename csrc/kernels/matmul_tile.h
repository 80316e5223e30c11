// The innermost loop of matmul: a tile of sums that lives in vector registers.
#pragma once

#include <utility>

#include "ops.h"

namespace tmlp {
namespace {

constexpr int kMaxTileRows = 8, kMaxTileVectors = 8, kMaxStreams = 4;

// A tile needs a register for each sum, for the shorter of its two sides, and for one more value.
constexpr bool tile_fits(int rows, int vectors) {
  return rows * vectors + least(rows, vectors) + 1 <= kVectorRegisters;
}

// Asks the cache for a block of memory a few lines at a time, between tiles, so that it arrives
// while the sums of the block before it are being made.
struct Prefetcher {
  const char* row = nullptr;
  Index row_bytes = 0, pitch_bytes = 0, rows_left = 0, rows_per_tile = 0;

  void advance() {
    for (Index n = least(rows_left, rows_per_tile); n > 0; --n, --rows_left, row += pitch_bytes) {
      prefetch_bytes(row, row_bytes);
    }
  }
};

// A strip of rows of the product, over one chunk of the depth.
template <class T>
struct Strip {
  const T* a;
  Index a_row_stride, a_depth_stride;
  const T* b;
  Index b_pitch;
  const uint16_t* depths;  // the depths at which some row of the strip is not zero
  Index n_depths;
  const T* partial;  // the sums of earlier chunks of the depth, or null
  Index partial_pitch;
  Finish finish;

  T scalar;
  const T* other;
  Index other_pitch;
  T* out;
  Index out_pitch;
  Prefetcher* ahead;
  int n_streams;
  Matrix streams[kMaxStreams];  // what the epilogue will need from beyond L2, at the strip's start
};

// A run of tiles along the strip. `last_lanes` is how much of the very last vector exists.
template <class T, int R, int C>
void run_tiles(const Strip<T>& s, Index column, Index tiles, int last_lanes) {
  using V = Vec<T>;
  constexpr int W = V::lanes;
  for (; tiles > 0; --tiles, column += C * W) {
    const auto tail = V::tail(tiles == 1 ? last_lanes : W);
    if (s.ahead) s.ahead->advance();
    for (int i = 0; i < s.n_streams; ++i) {
      const T* row = at<T>(s.streams[i]) + column;
      for (int r = 0; r < R; ++r, row += s.streams[i].row_stride)
        prefetch_bytes(row, sizeof(V) * C);
    }

    V sums[R][C];
    const T* rows[R];
    TMLP_UNROLL
    for (int r = 0; r < R; ++r) {
      rows[r] = s.a + r * s.a_row_stride;
      TMLP_UNROLL
      for (int c = 0; c < C; ++c) sums[r][c] = V::splat(0);
    }
    const T* const b = s.b + column;
    const Index a_stride = s.a_depth_stride, b_pitch = s.b_pitch;
    for (const uint16_t *depth = s.depths, *end = depth + s.n_depths; depth != end; ++depth) {
      const Index a_offset = *depth * a_stride;
      const T* b_row = b + *depth * b_pitch;
      // Without fast tail loads, a ragged b is packed, with room to read whole vectors.
      const auto load_b = [&](int c) {
        return kFastTailLoads && c == C - 1 ? V::load(b_row + c * W, tail) : V::load(b_row + c * W);
      };
      if constexpr (C <= R) {
        V held[C];
        TMLP_UNROLL
        for (int c = 0; c < C; ++c) held[c] = load_b(c);
        TMLP_UNROLL
        for (int r = 0; r < R; ++r) {
          const V x = V::splat(rows[r][a_offset]);
          TMLP_UNROLL
          for (int c = 0; c < C; ++c) sums[r][c] = V::fma(x, held[c], sums[r][c]);
        }
      } else {
        V held[R];
        TMLP_UNROLL
        for (int r = 0; r < R; ++r) held[r] = V::splat(rows[r][a_offset]);
        TMLP_UNROLL
        for (int c = 0; c < C; ++c) {
          V x = load_b(c);
          TMLP_KEEP_IN_REGISTER(x);
          TMLP_UNROLL
          for (int r = 0; r < R; ++r) sums[r][c] = V::fma(held[r], x, sums[r][c]);
        }
      }
    }

    const auto combine = [&](const T* p, Index pitch, auto op) TMLP_INLINE_LAMBDA {
      p += column;
      TMLP_UNROLL
      for (int r = 0; r < R; ++r, p += pitch) {
        TMLP_UNROLL
        for (int c = 0; c < C; ++c) {
          sums[r][c] = op(sums[r][c], c == C - 1 ? V::load(p + c * W, tail) : V::load(p + c * W));
        }
      }
    };
    using O = Ops<T>;
    const V scalar = V::splat(s.scalar);
    if (s.partial) combine(s.partial, s.partial_pitch, [](V sum, V x) { return x + sum; });
    if (s.finish == Finish::kAdd) {
      combine(s.other, s.other_pitch, [](V sum, V x) { return sum + x; });
    } else if (s.finish == Finish::kAddRelu) {
      combine(s.other, s.other_pitch, [](V sum, V x) { return O::relu(sum + x); });
    } else if (s.finish == Finish::kGate) {
      combine(s.other, s.other_pitch,
              [&](V sum, V x) { return O::gate(x, scalar, sum, V::splat(0)); });
    } else if (s.finish == Finish::kDescend) {
      combine(s.other, s.other_pitch, [&](V sum, V x) { return O::descend(x, scalar, sum); });
    }
    T* out = s.out + column;
    const Index out_pitch = s.out_pitch;
    TMLP_UNROLL
    for (int r = 0; r < R; ++r, out += out_pitch) {
      TMLP_UNROLL
      for (int c = 0; c < C - 1; ++c) sums[r][c].store(out + c * W);
      if (tiles > 1 || last_lanes == W) {  // a whole store is faster, and later loads can use it
        sums[r][C - 1].store(out + (C - 1) * W);
      } else {
        sums[r][C - 1].store(out + (C - 1) * W, tail);
      }
    }
  }
}

template <class T>
struct TileTable {
  void (*function[kMaxTileRows][kMaxTileVectors])(const Strip<T>&, Index, Index, int) = {};

  template <int R, int C>
  constexpr void define() {
    if constexpr (tile_fits(R, C)) function[R - 1][C - 1] = run_tiles<T, R, C>;
  }
  template <size_t... I>
  constexpr explicit TileTable(std::index_sequence<I...>) {
    (define<I / kMaxTileVectors + 1, I % kMaxTileVectors + 1>(), ...);
  }
};

template <class T>
constexpr TileTable<T> kTiles{std::make_index_sequence<kMaxTileRows * kMaxTileVectors>()};

}  // namespace
}  // namespace tmlp
