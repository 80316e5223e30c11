// Copies of a block of any dtype and strides into contiguous rows of floats. Chains stage their
// operands with it, matmul packs with it, and batches are gathered with it.
#pragma once

#include "common.h"

namespace tmlp {
namespace {

struct Half {
  uint16_t bits;
  explicit operator double() const {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = (exponent ? 1024 + fraction : 2 * fraction) * 0x1p-25 * (1u << exponent);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
  }
  explicit operator float() const { return static_cast<float>(static_cast<double>(*this)); }
};

struct Bool {
  uint8_t byte;
  template <class T>
  explicit operator T() const {
    return static_cast<T>(byte != 0);
  }
};

// Calls f with the matrix's data as a pointer of its own type.
template <class F>
TMLP_INLINE auto with_type(const Matrix& m, F f) {
  switch (m.dtype) {
    case DType::kF32:
      return f(reinterpret_cast<const float*>(m.data));
    case DType::kF64:
      return f(reinterpret_cast<const double*>(m.data));
    case DType::kF16:
      return f(reinterpret_cast<const Half*>(m.data));
    case DType::kBool:
      return f(reinterpret_cast<const Bool*>(m.data));
    case DType::kU8:
      return f(reinterpret_cast<const uint8_t*>(m.data));
    case DType::kU16:
      return f(reinterpret_cast<const uint16_t*>(m.data));
    case DType::kU32:
      return f(reinterpret_cast<const uint32_t*>(m.data));
    case DType::kU64:
      return f(reinterpret_cast<const uint64_t*>(m.data));
    case DType::kI8:
      return f(reinterpret_cast<const int8_t*>(m.data));
    case DType::kI16:
      return f(reinterpret_cast<const int16_t*>(m.data));
    case DType::kI32:
      return f(reinterpret_cast<const int32_t*>(m.data));
    default:
      return f(reinterpret_cast<const int64_t*>(m.data));
  }
}

template <class T>
TMLP_INLINE T element(const Matrix& m, Index row = 0) {
  if (m.dtype == kDTypeOf<T>) return *at<T>(m, row);
  return with_type(m, [&](auto* data) { return static_cast<T>(data[row * m.row_stride]); });
}

// Transposes a square of vectors: each round of zips moves one bit of the row number into the lane.
template <class V>
TMLP_INLINE void transpose(V (&rows)[V::lanes]) {
  TMLP_UNROLL
  for (int width = V::lanes; width > 1; width /= 2) {
    V zipped[V::lanes];
    TMLP_UNROLL
    for (int i = 0; i < V::lanes / 2; ++i) {
      V::zip(rows[i], rows[i + V::lanes / 2], zipped[2 * i], zipped[2 * i + 1]);
    }
    TMLP_UNROLL
    for (int i = 0; i < V::lanes; ++i) rows[i] = zipped[i];
  }
}

// out[i][j] = in[j][i], for an `out` of rows by cols.
template <class T>
TMLP_NOINLINE void transpose_block(const T* in, Index in_pitch, Index rows, Index cols, T* out,
                                   Index out_pitch) {
  using V = Vec<T>;
  constexpr int W = V::lanes;
  for (Index j = 0; j < cols; j += W) {
    const int width = static_cast<int>(least(W, cols - j));
    for (Index i = 0; i < rows; i += W) {
      const int height = static_cast<int>(least(W, rows - i));
      const T* from = in + j * in_pitch + i;
      T* to = out + i * out_pitch + j;
      V square[W];
      if (width == W && height == W) {
        TMLP_UNROLL
        for (int r = 0; r < W; ++r) square[r] = V::load(from + r * in_pitch);
        transpose(square);
        TMLP_UNROLL
        for (int r = 0; r < W; ++r) square[r].store(to + r * out_pitch);
      } else if (width * height <= 3 * W) {
        for (int c = 0; c < width; ++c) {
          TMLP_UNROLL
          for (int r = 0; r < W; ++r) {
            if (r == height) break;
            to[r * out_pitch + c] = from[c * in_pitch + r];
          }
        }
      } else {
        const auto in_tail = V::tail(height), out_tail = V::tail(width);
        TMLP_UNROLL
        for (int r = 0; r < W; ++r) {
          square[r] = r < width ? V::load(from + r * in_pitch, in_tail) : V::splat(0);
        }
        transpose(square);
        TMLP_UNROLL
        for (int r = 0; r < W; ++r) {
          if (r < height) square[r].store(to + r * out_pitch, out_tail);
        }
      }
    }
  }
}

template <class T>
TMLP_INLINE void copy_row(const T* in, Index cols, T* out) {
  for_each_vector<T>(cols, [&](Index j, auto load, auto store) { store(out + j, load(in + j)); });
}

template <class T>
TMLP_INLINE void fill_row(T value, Index cols, T* out) {
  for_each_vector<T>(cols,
                     [&](Index j, auto, auto store) { store(out + j, Vec<T>::splat(value)); });
}

template <class T>
TMLP_NOINLINE void copy_block(const Matrix& in, Index rows, Index cols, T* out, Index pitch) {
  const Index row_stride = in.row_stride, col_stride = in.col_stride;
  if (in.dtype == kDTypeOf<T> && col_stride == 1) {
    for (Index i = 0; i < rows; ++i) copy_row(at<T>(in, i), cols, out + i * pitch);
  } else if (in.dtype == kDTypeOf<T> && row_stride == 1 && col_stride != 0) {
    transpose_block(at<T>(in), col_stride, rows, cols, out, pitch);
  } else {
    with_type(in, [&](auto* data) {
      for (Index i = 0; i < rows; ++i, data += row_stride, out += pitch) {
        if (col_stride == 0) {
          fill_row(static_cast<T>(*data), cols, out);
        } else if (col_stride == 1) {  // apart, so that the compiler converts whole vectors
          for (Index j = 0; j < cols; ++j) out[j] = static_cast<T>(data[j]);
        } else {
          for (Index j = 0; j < cols; ++j) out[j] = static_cast<T>(data[j * col_stride]);
        }
      }
    });
  }
}

// The reverse, into floats of the same width or booleans.
template <class T>
TMLP_NOINLINE void store_block(const T* in, Index pitch, Index rows, Index cols,
                               const Matrix& out) {
  const Index stride = out.col_stride;
  if (out.dtype == kDTypeOf<T> && out.row_stride == 1 && stride != 1) {
    return transpose_block(in, pitch, cols, rows, at<T>(out), stride);
  }
  for (Index i = 0; i < rows; ++i, in += pitch) {
    if (out.dtype == kDTypeOf<T>) {
      T* row = at<T>(out, i);
      for (Index j = 0; j < cols; ++j) row[j * stride] = in[j];
    } else if (uint8_t* row = at<uint8_t>(out, i); stride == 1) {
      for (Index j = 0; j < cols; ++j) row[j] = in[j] != 0;
    } else {
      for (Index j = 0; j < cols; ++j) row[j * stride] = in[j] != 0;
    }
  }
}

}  // namespace
}  // namespace tmlp
