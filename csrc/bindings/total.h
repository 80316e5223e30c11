// The sum of a figure over an epoch's rows. An epoch can be short enough for NumPy's set-up to
// show.
#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

namespace tmlp {

// In NumPy's order: halves, down to blocks of at most 128 terms, each summed in 8 lanes.
template <class T>
double pairwise_sum(const T* terms, ptrdiff_t count) {
  if (count > 128) {
    const ptrdiff_t half = count / 16 * 8;
    return pairwise_sum(terms, half) + pairwise_sum(terms + half, count - half);
  }
  double lanes[8] = {};
  ptrdiff_t i = 0;
  for (; i + 8 <= count; i += 8) {
    for (int lane = 0; lane < 8; ++lane) lanes[lane] += terms[i + lane];
  }
  double sum = ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) +
               ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]));
  for (; i < count; ++i) sum += terms[i];
  return sum;
}

// A few terms are added one by one. Floats go by the runs in which NumPy widens them.
template <class T>
double total(const T* terms, ptrdiff_t count) {
  const ptrdiff_t run = count <= 64 ? 1 : std::is_same_v<T, float> ? 8192 : count;
  double sum = 0;
  for (ptrdiff_t i = 0; i < count; i += run) {
    sum += run == 1 ? terms[i] : pairwise_sum(terms + i, std::min(run, count - i));
  }
  return sum;
}

}  // namespace tmlp
