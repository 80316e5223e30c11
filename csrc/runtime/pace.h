// Decides whether a short step runs on the pool or on the caller alone, by timing both now and
// then. No model can tell: a cache line takes five times as long between some pairs of cores as
// between others, and which pair a process has can change at any moment. Both ways give the same
// bits.
#pragma once

#include <algorithm>
#include <limits>

namespace tmlp {

class Pace {
 public:
  bool alone() const { return alone_ != in_trial_; }

  // Takes the time of one step, as measured over a burst of steps.
  void record(double seconds) {
    if (bursts_left_ <= kTimedBursts) best_[in_trial_] = std::min(best_[in_trial_], seconds);
    if (--bursts_left_ > 0) return;
    if (in_trial_) {
      const bool trial_won = best_[1] < 0.95 * best_[0];
      alone_ = alone_ != trial_won;
      settled_bursts_ = trial_won ? kFewestBursts : std::min(2 * settled_bursts_, kMostBursts);
      best_[0] = best_[1] = kNever;
    }
    in_trial_ = !in_trial_;
    // A trial's first bursts wake the pool and move the data, and do not count.
    bursts_left_ = in_trial_ ? 2 * kTimedBursts : settled_bursts_;
  }

 private:
  static constexpr int kTimedBursts = 5, kFewestBursts = 400, kMostBursts = 3200;
  static constexpr double kNever = std::numeric_limits<double>::infinity();

  bool alone_ = false, in_trial_ = false;
  int bursts_left_ = 4 * kTimedBursts, settled_bursts_ = kFewestBursts;
  double best_[2] = {kNever, kNever};  // when settled, and in the trial
};

}  // namespace tmlp
