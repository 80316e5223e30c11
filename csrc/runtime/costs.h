// What it costs threads to work together, given the measured time of a round trip between cores.
#pragma once

namespace tmlp {

// Costs are counted in cycles of a core this fast. Only their ratios decide anything.
constexpr double kCyclesPerSecond = 4e9;

// Threads never arrive at a meeting at quite the same time.
constexpr double kUnevenCycles = 300;

struct Distance {
  double round_trip_ns;

  // For one thread to see a counter that another has just written.
  double signal_cycles() const { return round_trip_ns * 1e-9 * kCyclesPerSecond; }
  // For one cache line among many to come from another core, and later to be taken back. Fitted
  // to the time of adding two partial gradients at round trips of 80 to 470 ns.
  double line_cycles() const { return 1 + signal_cycles() / 32; }
};

}  // namespace tmlp
