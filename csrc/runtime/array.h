// Arrays as the runtime receives them, and the checks that several instructions share.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>

#include "instruction.h"

namespace tmlp {

constexpr int kMaxAxes = 64;  // NumPy's limit

struct Shape {
  int ndim = 0;
  intptr_t size[kMaxAxes];

  Shape() {}
  Shape(const intptr_t* sizes, int count);
  Shape(std::initializer_list<Index> sizes);
  // Widens this shape by NumPy's rule, or throws.
  void broadcast_with(const intptr_t* sizes, int count);
  bool operator==(const Shape& other) const;
  std::string text() const;
};

// A borrowed array. Strides count bytes, and are multiples of the item size.
struct ArrayRef {
  char* data;
  DType dtype;
  int item_size, ndim;
  const intptr_t *sizes, *strides;
  bool writable;

  Shape shape() const { return {sizes, ndim}; }
  Index count() const;
  // In elements; 0 for an axis of size 1, whose stride means nothing.
  Index stride(int axis) const { return sizes[axis] == 1 ? 0 : strides[axis] / item_size; }
  // The lowest byte, and one past the highest.
  std::pair<const char*, const char*> span() const;
};

// An error that Python sees as a TypeError. std::invalid_argument is a ValueError.
struct WrongType : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

inline bool is_float(DType dtype) { return dtype == DType::kF32 || dtype == DType::kF64; }
inline bool is_integer(DType dtype) { return dtype >= DType::kBool; }

// Throws unless `array` broadcasts to `shape`; one that is written must fill it.
void check_broadcast(const ArrayRef& array, const Shape& shape, bool written);

// The stride of `array` along an axis of a shape of `ndim` axes that it is broadcast to.
inline Index broadcast_stride(const ArrayRef& array, int ndim, int axis) {
  const int own = axis - (ndim - array.ndim);
  return axis < 0 || own < 0 ? 0 : array.stride(own);
}

// Whether `a` may share memory with `b` other than element for element.
bool overlaps_out_of_step(const ArrayRef& a, const ArrayRef& b);

// The first axis as rows and the others as columns, if the strides allow that.
struct Rows {
  Matrix matrix;
  Index rows, cols;
};
bool view_as_rows(const ArrayRef& array, Rows& result);

// Throws unless `count` numbers of an int64 vector, from the one at `first`, are in [0, limit).
void check_row_numbers(const Matrix& numbers, Index first, Index count, Index limit);

}  // namespace tmlp
