#include "array.h"

#include <algorithm>

namespace tmlp {

Shape::Shape(const intptr_t* sizes, int count) : ndim(count) {
  require(count <= kMaxAxes, "too many axes");
  std::copy_n(sizes, count, size);
}

Shape::Shape(std::initializer_list<Index> sizes) {
  for (const Index n : sizes) size[ndim++] = n;
}

void Shape::broadcast_with(const intptr_t* sizes, int count) {
  for (int back = 1; back <= std::min(ndim, count); ++back) {
    const intptr_t mine = size[ndim - back], theirs = sizes[count - back];
    if (mine != theirs && mine != 1 && theirs != 1) {
      throw std::invalid_argument("shapes " + text() + " and " + Shape(sizes, count).text() +
                                  " cannot be broadcast together");
    }
  }
  if (count > ndim) {
    std::copy_backward(size, size + ndim, size + count);
    std::fill_n(size, count - ndim, 1);
    ndim = count;
  }
  for (int back = 1; back <= count; ++back) {
    if (size[ndim - back] == 1) size[ndim - back] = sizes[count - back];
  }
}

bool Shape::operator==(const Shape& other) const {
  return std::equal(size, size + ndim, other.size, other.size + other.ndim);
}

std::string Shape::text() const {
  std::string result = "(";
  for (int axis = 0; axis < ndim; ++axis) result += (axis ? ", " : "") + std::to_string(size[axis]);
  return result + (ndim == 1 ? ",)" : ")");
}

Index ArrayRef::count() const {
  Index total = 1;
  for (int axis = 0; axis < ndim; ++axis) total *= sizes[axis];
  return total;
}

std::pair<const char*, const char*> ArrayRef::span() const {
  Index low = 0, high = item_size;
  for (int axis = 0; axis < ndim; ++axis) {
    if (sizes[axis] == 0) return {data, data};
    (strides[axis] < 0 ? low : high) += (sizes[axis] - 1) * strides[axis];
  }
  return {data + low, data + high};
}

void check_broadcast(const ArrayRef& array, const Shape& shape, bool written) {
  bool fits = array.ndim <= shape.ndim;
  for (int back = 1; fits && back <= shape.ndim; ++back) {
    const Index size = back <= array.ndim ? array.sizes[array.ndim - back] : 1;
    fits = size == shape.size[shape.ndim - back] || (size == 1 && !written);
  }
  if (fits) return;
  throw std::invalid_argument("shape " + array.shape().text() + " cannot be broadcast to " +
                              shape.text());
}

bool overlaps_out_of_step(const ArrayRef& a, const ArrayRef& b) {
  const auto [a_begin, a_end] = a.span();
  const auto [b_begin, b_end] = b.span();
  if (a_end <= b_begin || b_end <= a_begin) return false;
  if (a.data != b.data || a.dtype != b.dtype || a.ndim != b.ndim) return true;
  for (int axis = 0; axis < a.ndim; ++axis) {
    if (a.sizes[axis] != b.sizes[axis] || a.stride(axis) != b.stride(axis)) return true;
  }
  return false;
}

bool view_as_rows(const ArrayRef& array, Rows& result) {
  Index cols = 1, col_stride = 1;
  for (int axis = array.ndim - 1; axis > 0; --axis) {
    if (array.sizes[axis] == 1) continue;
    if (cols == 1) col_stride = array.stride(axis);
    if (array.stride(axis) != cols * col_stride && array.count() > 0) return false;
    cols *= array.sizes[axis];
  }
  const Index rows = array.ndim ? array.sizes[0] : 1;
  if (rows == 0 || cols == 0) col_stride = 1;
  const Index row_stride = rows > 1 ? array.stride(0) : cols;
  result = {
      {array.data, row_stride, col_stride, array.dtype, static_cast<uint8_t>(array.item_size)},
      rows,
      cols};
  return true;
}

void check_row_numbers(const Matrix& numbers, Index first, Index count, Index limit) {
  const auto* all = reinterpret_cast<const int64_t*>(numbers.data);
  if (numbers.row_stride == 1 && limit > 0) {  // with no branch, so that the compiler vectorises it
    uint64_t signs = 0;
    for (Index i = first; i < first + count; ++i)
      signs |= all[i] | (static_cast<uint64_t>(limit - 1) - all[i]);
    if (signs >> 63 == 0) return;
  }
  for (Index i = first; i < first + count; ++i) {
    const int64_t value = all[i * numbers.row_stride];
    if (value >= 0 && value < limit) continue;
    throw std::invalid_argument("row number " + std::to_string(value) + " in row " +
                                std::to_string(i) + " is out of range: it must be from 0 to " +
                                std::to_string(std::max<Index>(limit, 0) - 1));
  }
}

}  // namespace tmlp
