// What the stand-alone tests share: random numbers, guarded memory and views of it.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>

#include "../../csrc/runtime/build.h"
#include "../../csrc/runtime/sharing.h"

namespace tmlp {

void test_kernels(int seed);
void test_schedule(int seed);
void test_pool(int seed);

inline void expect(bool condition, const std::string& what, int seed) {
  if (condition) return;
  std::fprintf(stderr, "FAILED: %s, with seed %d\n", what.c_str(), seed);
  std::_Exit(1);
}

struct Random : std::mt19937 {
  using std::mt19937::mt19937;
  Index below(Index limit) { return (*this)() % limit; }
  bool one_in(Index count) { return below(count) == 0; }
  // Tiny sizes are as likely as large ones.
  Index size(Index most) { return 1 + below(one_in(3) ? 9 : most); }
};

// A matrix or a vector in memory that someone else owns. Strides count bytes.
template <class T>
struct Strided {
  T* data;
  intptr_t sizes[2], strides[2];
  int ndim = 2;

  Strided(T* first, Index rows, Index cols, Index pitch)
      : data(first), sizes{rows, cols}, strides{pitch * Index{sizeof(T)}, sizeof(T)} {}

  T& operator()(Index row, Index col) const {
    return data[(row * strides[0] + col * strides[1]) / Index{sizeof(T)}];
  }
  Strided transposed(bool really = true) const {
    if (!really) return *this;
    Strided view = *this;
    std::swap(view.sizes[0], view.sizes[1]);
    std::swap(view.strides[0], view.strides[1]);
    return view;
  }
  Strided first_column() const {
    Strided view = *this;
    view.ndim = 1;
    return view;
  }
  // Valid for as long as this view is.
  operator ArrayRef() const {
    constexpr DType kDType = std::is_integral_v<T> ? DType::kI64
                             : sizeof(T) == 4      ? DType::kF32
                                                   : DType::kF64;
    return {reinterpret_cast<char*>(data), kDType, sizeof(T), ndim, sizes, strides, true};
  }
};

// Numbers from -1 to 1, which begin or end at a page that cannot be touched.
template <class T>
class Guarded : public Strided<T> {
 public:
  Guarded(Random& random, Index rows, Index cols) : Strided<T>(nullptr, rows, cols, cols) {
    const size_t page = sysconf(_SC_PAGESIZE), bytes = rows * cols * sizeof(T);
    const size_t usable = (bytes + page - 1) / page * page;
    length_ = usable + 2 * page;
    pages_ = static_cast<char*>(mmap(nullptr, length_, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0));
    mprotect(pages_ + page, usable, PROT_READ | PROT_WRITE);
    this->data = reinterpret_cast<T*>(pages_ + page + (random.one_in(2) ? 0 : usable - bytes));
    for (Index i = 0; i < rows * cols; ++i) this->data[i] = T(random.below(2001) - 1000) / 1000;
  }
  Guarded(const Guarded&) = delete;
  ~Guarded() { munmap(pages_, length_); }

 private:
  char* pages_;
  size_t length_;
};

inline Statement statement_of(const char* op, uint8_t out, uint8_t first, uint8_t second = 0) {
  Statement statement{};
  statement.op = static_cast<uint8_t>(find_op(op));
  statement.out = out, statement.in[0] = first, statement.in[1] = second;
  return statement;
}

}  // namespace tmlp
