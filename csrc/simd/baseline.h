// The vector type in standard C++, for any CPU, and the interface that the other headers match.
// Each loop covers 16 bytes, which compilers turn into whatever vectors the target has.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace tmlp {
namespace {

constexpr int kVectorRegisters = 16;
// Whether load(p, tail) is cheap enough for an inner loop, and whether it is as cheap as load(p).
constexpr bool kFastTailLoads = false, kFreeTailLoads = false;

template <class T>
struct Vec {
  using Scalar = T;
  using Word = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  static constexpr int lanes = 16 / sizeof(T);
  struct Mask {
    Word lane[lanes];  // all ones or all zeros
  };
  using Tail = int;
  T lane[lanes];

  template <class Result = Vec, class F>
  static Result each(F f) {
    Result result;
    for (int i = 0; i < lanes; ++i) result.lane[i] = f(i);
    return result;
  }
  template <class F>
  static Mask test(F f) {
    return each<Mask>([&](int i) { return f(i) ? ~Word{0} : 0; });
  }
  template <class F>
  static Vec bitwise(Vec a, Vec b, F f) {
    Word x[lanes], y[lanes];
    std::memcpy(x, a.lane, sizeof x);
    std::memcpy(y, b.lane, sizeof y);
    for (int i = 0; i < lanes; ++i) x[i] = f(x[i], y[i], i);
    std::memcpy(a.lane, x, sizeof x);
    return a;
  }

  // A tail is the first `count` lanes, 1 to `lanes`. Memory past it is never touched, and the
  // lanes past it load as zero.
  static Tail tail(int count) { return count; }
  static Vec splat(T x) {
    return each([&](int) { return x; });
  }
  static Vec load(const T* p) {
    return each([&](int i) { return p[i]; });
  }
  static Vec load(const T* p, Tail t) {
    return each([&](int i) { return i < t ? p[i] : 0; });
  }
  void store(T* p) const { std::memcpy(p, lane, sizeof lane); }
  void store(T* p, Tail t) const {
    for (int i = 0; i < lanes; ++i) {
      if (i < t) p[i] = lane[i];
    }
  }

  Vec operator+(Vec b) const {
    return each([&](int i) { return lane[i] + b.lane[i]; });
  }
  Vec operator-(Vec b) const {
    return each([&](int i) { return lane[i] - b.lane[i]; });
  }
  Vec operator*(Vec b) const {
    return each([&](int i) { return lane[i] * b.lane[i]; });
  }
  Vec operator/(Vec b) const {
    return each([&](int i) { return lane[i] / b.lane[i]; });
  }
  Vec operator&(Vec b) const {
    return bitwise(*this, b, [](Word x, Word y, int) { return x & y; });
  }
  Vec operator|(Vec b) const {
    return bitwise(*this, b, [](Word x, Word y, int) { return x | y; });
  }
  Vec operator^(Vec b) const {
    return bitwise(*this, b, [](Word x, Word y, int) { return x ^ y; });
  }
  Mask operator<(Vec b) const {
    return test([&](int i) { return lane[i] < b.lane[i]; });
  }
  Mask operator<=(Vec b) const {
    return test([&](int i) { return lane[i] <= b.lane[i]; });
  }
  Mask operator==(Vec b) const {
    return test([&](int i) { return lane[i] == b.lane[i]; });
  }
  Mask operator!=(Vec b) const {
    return test([&](int i) { return lane[i] != b.lane[i]; });
  }

  // Bit i is lane i.
  static unsigned bits(Mask m) {
    unsigned result = 0;
    for (int i = 0; i < lanes; ++i) result |= m.lane[i] & (1u << i);
    return result;
  }
  static Vec select(Mask m, Vec a, Vec b) {
    return bitwise(a, b, [&](Word x, Word y, int i) { return (x & m.lane[i]) | (y & ~m.lane[i]); });
  }
  // The only place where a product and a sum may round once. Here they round twice.
  static Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
  // If either is NaN, both give b.
  static Vec min(Vec a, Vec b) { return select(a < b, a, b); }
  static Vec max(Vec a, Vec b) { return select(b < a, a, b); }
  static Vec sqrt(Vec a) {
    return each([&](int i) { return std::sqrt(a.lane[i]); });
  }
  // Shifts of each lane's bit pattern.
  Vec shift_left(int n) const {
    return bitwise(*this, *this, [&](Word x, Word, int) { return x << n; });
  }
  Vec shift_right(int n) const {
    return bitwise(*this, *this, [&](Word x, Word, int) { return x >> n; });
  }
  // a0 b0 a1 b1 ..., across `low` and then `high`. Wider vectors do this within each block of 16
  // bytes, and add unzip_blocks(a, b, even, odd), which deals out the blocks of a and then of b.
  static void zip(Vec a, Vec b, Vec& low, Vec& high) {
    low = each([&](int i) { return (i % 2 ? b : a).lane[i / 2]; });
    high = each([&](int i) { return (i % 2 ? b : a).lane[(lanes + i) / 2]; });
  }
};

}  // namespace
}  // namespace tmlp
