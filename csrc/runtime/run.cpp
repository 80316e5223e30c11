// Runs a schedule: on its threads, or call after call on one thread to time or simulate it.
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstring>

#include "cpu.h"
#include "pool.h"
#include "schedule.h"

namespace tmlp {
namespace {

using Clock = std::chrono::steady_clock;

// Other threads read the instruction meanwhile, so a copy of what is in use gets the new addresses.
void run_moved(const Call& call, const Context& context) {
  const Instruction& original = *call.instruction;
  Instruction copy;
  std::memcpy(static_cast<void*>(&copy), &original, offsetof(Instruction, statements));
  std::copy_n(original.statements, original.n_statements, copy.statements);
  std::copy_n(original.operands, original.n_operands, copy.operands);
  if (original.n_outer) {
    std::memcpy(copy.outer_strides, original.outer_strides,
                original.n_operands * sizeof copy.outer_strides[0]);
  }
  for (const auto& [operand, bytes] : call.moves) copy.operands[operand].matrix.data += bytes;
  call.run(copy, call.part, context);
}

// It takes real loads, since a core drops the prefetches for which it has no room.
void fetch_lines(const Fetch& fetch) {
  const auto [offset, bytes, runs, pitch] = fetch.footprint;
  for (Index run = 0; run < runs; ++run) {
    const volatile char* const first = *fetch.base + offset + run * pitch;
    [[maybe_unused]] char byte = first[bytes - 1];
    for (Index i = 0; i < bytes; i += kCacheLine) byte = first[i];
  }
}

inline void run_call(const Call& call, const Context& context) {
  call.moves.empty() ? call.run(*call.instruction, call.part, context) : run_moved(call, context);
}

}  // namespace

Outcome Schedule::run(int thread, Steps steps, char* scratch) const {
  bool failed = false;
  Context context{scratch, steps.position, &failed};
  const Call *const first = calls_[thread].data(), *const last = first + calls_[thread].size();
  for (Index step = 0; step < steps.count; ++step, context.position += steps.batch) {
    const Index calls_before = (steps_before_ + step) * longest_;
    for (const Call* call = first; call != last; ++call) {
      for (const Wait& wait : call->waits) {
        if (step > 0 || wait.calls > 0)
          wait_for(progress_[wait.thread].calls, calls_before + wait.calls);
      }
      for (const Fetch& fetch : call->fetches) fetch_lines(fetch);
      run_call(*call, context);
      if (failed) return {step, call->instruction};
      if (call->is_awaited)
        progress_[thread].calls.store(calls_before + (call - first) + 1, std::memory_order_release);
    }
  }
  return {steps.count, nullptr};
}

template <class F>
void Schedule::for_each_call(F f) const {
  std::vector<size_t> next(calls_.size());
  for (int phase = 0, finished = 0; finished < threads(); ++phase) {
    finished = 0;
    for (int thread = 0; thread < threads(); ++thread) {
      const std::vector<Call>& calls = calls_[thread];
      size_t& k = next[thread];
      for (; k < calls.size() && calls[k].phase == phase; ++k) f(thread, k);
      finished += k == calls.size();
    }
  }
}

const Instruction* Schedule::run_timed(Index position, CallSeconds& seconds) const {
  static const Clock::duration reading_the_clock = [] {
    Clock::duration least = Clock::duration::max();
    for (int i = 0; i < 100; ++i) {
      const Clock::time_point start = Clock::now();
      least = std::min(least, Clock::now() - start);
    }
    return least;
  }();
  bool failed = false;
  const Instruction* failed_check = nullptr;
  const KernelFloatMode mode;
  const Context context{own_scratch(), position, &failed};
  seconds.resize(calls_.size());
  for (size_t i = 0; i < calls_.size(); ++i) seconds[i].resize(calls_[i].size());
  for_each_call([&](int thread, size_t k) {
    if (failed) return;
    const Clock::time_point start = Clock::now();
    run_call(calls_[thread][k], context);
    const Clock::duration elapsed = Clock::now() - start - reading_the_clock;
    seconds[thread][k] = std::max(0.0, std::chrono::duration<double>(elapsed).count());
    if (failed) failed_check = calls_[thread][k].instruction;
  });
  return failed_check;
}

double Schedule::simulate(const CallSeconds& seconds, Distance distance) const {
  // Steps overlap a little, so the answer is what one more step adds to several.
  constexpr int kSteps = 3;
  std::vector<std::vector<double>> ends(calls_.size(), std::vector<double>(kSteps * longest_));
  std::vector<double> clocks(calls_.size());
  double before = 0;
  for (int step = 0; step < kSteps; ++step) {
    before = *std::max_element(clocks.begin(), clocks.end());
    for_each_call([&](int thread, size_t k) {
      const Call& call = calls_[thread][k];
      double& now = clocks[thread];
      for (const Wait& wait : call.waits) {
        const Index awaited = step * longest_ + wait.calls - 1;
        if (awaited >= 0) now = std::max(now, ends[wait.thread][awaited]);
      }
      const double cycles = !call.waits.empty() * distance.signal_cycles() +
                            call.moved_lines * distance.line_cycles();
      now += seconds[thread][k] + cycles / kCyclesPerSecond;
      if (call.is_awaited) ends[thread][step * longest_ + k] = now;
    });
  }
  return *std::max_element(clocks.begin(), clocks.end()) - before;
}

}  // namespace tmlp
