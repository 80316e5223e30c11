// The sum of a figure over an epoch's rows. An epoch can be short enough for NumPy's set-up to
// show.
#pragma once

#include <cstddef>
#include <numeric>

namespace tmlp {

// Pairwise, so that the error grows slowly, and in lanes, which the compiler turns into vectors.
template <class T>
double total(const T* terms, ptrdiff_t count) {
  if (count > 256) return total(terms, count / 2) + total(terms + count / 2, count - count / 2);
  double lanes[8] = {};
  for (; count >= 8; count -= 8) {
    for (double& lane : lanes) lane += *terms++;
  }
  return std::accumulate(terms, terms + count, std::accumulate(lanes, lanes + 8, 0.0));
}

}  // namespace tmlp
