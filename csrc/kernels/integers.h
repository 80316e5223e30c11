// Exact arithmetic on integers and booleans, such as codes and masks, and casts to them. Every
// value is widened to 64 bits, and a result wraps to the width of the array that receives it.
#pragma once

#include "copy.h"

namespace tmlp {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;

constexpr bool is_signed(DType dtype) { return dtype >= DType::kI8; }

// A float is cut towards zero. NaN, and one past 64 bits, give the least value of `target`'s dtype.
template <class Item>
TMLP_INLINE uint64_t widened(Item item, const Matrix& target) {
  if constexpr (std::is_integral_v<Item> || std::is_same_v<Item, Bool>) {
    return static_cast<uint64_t>(item);
  } else {
    const double x = static_cast<double>(item);
    if (x >= -0x1p63 && x < 0x1p63) return static_cast<uint64_t>(static_cast<int64_t>(x));
    if (target.dtype == DType::kU64 && x > 0 && x < 0x1p64) return static_cast<uint64_t>(x);
    return is_signed(target.dtype) ? ~uint64_t{0} << (8 * target.item_size - 1) : 0;
  }
}

TMLP_NOINLINE inline void load_integers(const Matrix in, Index rows, Index cols, uint64_t* out,
                                        const Matrix target) {
  with_type(in, [&](auto* data) {
    for (Index i = 0; i < rows; ++i, data += in.row_stride) {
      for (Index j = 0; j < cols; ++j) *out++ = widened(data[j * in.col_stride], target);
    }
  });
}

TMLP_NOINLINE inline void store_integers(const uint64_t* in, Index rows, Index cols,
                                         const Matrix out) {
  const auto store = [&](auto* data, auto narrowed) {
    for (Index i = 0; i < rows; ++i, data += out.row_stride) {
      for (Index j = 0; j < cols; ++j) data[j * out.col_stride] = narrowed(*in++);
    }
  };
  const auto store_as = [&](auto* data) {
    store(data, [](uint64_t x) { return static_cast<std::remove_pointer_t<decltype(data)>>(x); });
  };
  if (out.dtype == DType::kBool) return store(at<bool>(out), [](uint64_t x) { return x != 0; });
  if (out.item_size == 1) return store_as(at<uint8_t>(out));
  if (out.item_size == 2) return store_as(at<uint16_t>(out));
  if (out.item_size == 4) return store_as(at<uint32_t>(out));
  store_as(at<uint64_t>(out));
}

// Values are held unsigned, so that overflow wraps. Flipping their top bits orders signed ones.
struct IntegerOrder {
  uint64_t flip;

  // The inputs are signed unless some are uint64 and none has a signed dtype.
  IntegerOrder(const Instruction& instruction, int inputs) {
    bool any_wide = false, any_signed = false;
    for (int k = 0; k < inputs; ++k) {
      any_wide |= instruction.operands[k].matrix.dtype == DType::kU64;
      any_signed |= is_signed(instruction.operands[k].matrix.dtype);
    }
    flip = any_wide && !any_signed ? 0 : kSignBit;
  }
  bool less(uint64_t a, uint64_t b) const { return (a ^ flip) < (b ^ flip); }
};

inline uint64_t power(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}

// From 0 to b - 1, as Python's, for a positive b.
inline uint64_t remainder_of(uint64_t a, uint64_t b, IntegerOrder order) {
  if (a < b && !order.less(b, 0)) return a;
  if (!order.less(0, b)) return 0;
  return order.less(a, 0) ? b - 1 - ~a % b : a % b;
}

// a[i] = op(a[i], b[i], c[i])
inline void apply_to_integers(IntegerOp op, IntegerOrder order, Index count, uint64_t* a,
                              const uint64_t* b, const uint64_t* c) {
  using U = uint64_t;
  const auto each = [&](auto f) {
    for (Index i = 0; i < count; ++i) a[i] = f(a[i], i);
  };
  switch (op) {
    case IntegerOp::kCopy:
      return;
    case IntegerOp::kNeg:
      return each([&](U x, Index) { return 0 - x; });
    case IntegerOp::kAbs:
      return each([&](U x, Index) { return order.less(x, 0) ? 0 - x : x; });
    case IntegerOp::kSign:
      return each([&](U x, Index) { return U{order.less(0, x)} - U{order.less(x, 0)}; });
    case IntegerOp::kRelu:
      return each([&](U x, Index) { return order.less(x, 0) ? 0 : x; });
    case IntegerOp::kAdd:
      return each([&](U x, Index i) { return x + b[i]; });
    case IntegerOp::kSub:
      return each([&](U x, Index i) { return x - b[i]; });
    case IntegerOp::kMul:
      return each([&](U x, Index i) { return x * b[i]; });
    case IntegerOp::kPow:
      return each([&](U x, Index i) { return power(x, b[i]); });
    case IntegerOp::kRemainder:
      return each([&](U x, Index i) { return remainder_of(x, b[i], order); });
    case IntegerOp::kMaximum:
      return each([&](U x, Index i) { return order.less(x, b[i]) ? b[i] : x; });
    case IntegerOp::kMinimum:
      return each([&](U x, Index i) { return order.less(b[i], x) ? b[i] : x; });
    case IntegerOp::kLt:
      return each([&](U x, Index i) { return order.less(x, b[i]); });
    case IntegerOp::kLe:
      return each([&](U x, Index i) { return !order.less(b[i], x); });
    case IntegerOp::kGt:
      return each([&](U x, Index i) { return order.less(b[i], x); });
    case IntegerOp::kGe:
      return each([&](U x, Index i) { return !order.less(x, b[i]); });
    case IntegerOp::kEq:
      return each([&](U x, Index i) { return x == b[i]; });
    case IntegerOp::kNe:
      return each([&](U x, Index i) { return x != b[i]; });
    case IntegerOp::kWhere:
      return each([&](U x, Index i) { return x ? b[i] : c[i]; });
  }
}

constexpr Index kIntegerTile = 512;

inline void run_integers(const Instruction& instruction, Index outer, Range rows, Range cols) {
  const int inputs = instruction.n_operands - 1;
  const IntegerOrder order(instruction, inputs);
  const Matrix out = matrix_at(instruction, inputs, outer);
  const Index tile_cols = least(cols.size(), kIntegerTile), tile_rows = kIntegerTile / tile_cols;
  uint64_t tiles[3][kIntegerTile];
  for (Index i = rows.begin; i < rows.end; i += tile_rows) {
    for (Index j = cols.begin; j < cols.end; j += tile_cols) {
      const Index height = least(tile_rows, rows.end - i), width = least(tile_cols, cols.end - j);
      for (int k = 0; k < inputs; ++k)
        load_integers(offset(matrix_at(instruction, k, outer), i, j), height, width, tiles[k], out);
      apply_to_integers(instruction.integer_op, order, height * width, tiles[0], tiles[1],
                        tiles[2]);
      store_integers(tiles[0], height, width, offset(out, i, j));
    }
  }
}

// Any of the reductions along each row, or the running sums.
inline void reduce_integers(const Instruction& instruction, Range rows) {
  const Matrix &x = instruction.operands[0].matrix, &out = instruction.operands[1].matrix;
  const IntegerOrder order(instruction, 1);
  const Reduction kind = instruction.reduction;
  uint64_t tile[kIntegerTile];
  for (Index i = rows.begin; i < rows.end; ++i) {
    uint64_t total = kind == Reduction::kProd, place = 0;
    for (Index start = 0; start < instruction.depth; start += kIntegerTile) {
      const Index count = least(kIntegerTile, instruction.depth - start);
      load_integers(offset(x, i, start), 1, count, tile, out);
      for (Index j = 0; j < count; ++j) {
        if (kind == Reduction::kSum || kind == Reduction::kCumsum) {
          tile[j] = total += tile[j];
        } else if (kind == Reduction::kProd) {
          total *= tile[j];
        } else if (start + j == 0 || (kind == Reduction::kMin ? order.less(tile[j], total)
                                                              : order.less(total, tile[j]))) {
          total = tile[j], place = start + j;
        }
      }
      if (kind == Reduction::kCumsum) store_integers(tile, 1, count, offset(out, i, start));
    }
    if (kind != Reduction::kCumsum)
      store_integers(kind == Reduction::kArgmax ? &place : &total, 1, 1, offset(out, i, 0));
  }
}

}  // namespace
}  // namespace tmlp
