// The persistent thread pool.
#pragma once

#include <atomic>
#include <chrono>

#include "instruction.h"

namespace tmlp {

constexpr int kMaxThreads = 256;

// `scratch` is the thread's own, and has kScratchBytes.
using Work = void (*)(const void* job, int part, char* scratch);

// Holds the pool for as long as it lives. The caller runs part 0 of each job, and any other part
// goes to the same thread each time, so that its data stays in one cache. The caller must hold a
// KernelFloatMode.
class Team {
 public:
  // It is not hired if it has one thread, the pool is taken, or other programs want the cores.
  Team(int threads, std::chrono::steady_clock::time_point now);
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  bool is_hired() const { return is_hired_; }
  // Wakes the workers that sleep, and returns whether all were awake already.
  bool wake();
  // Runs each part on a thread of its own, so parts may wait for each other.
  void run(Work, const void* job, int parts);
  // The least time in which a flag went to the last worker and back, over about so many trips.
  double round_trip_ns(int trips);

 private:
  const int threads_;
  bool is_hired_ = false;
};

// Runs independent parts, and returns when all are done. The caller takes over any part whose
// thread is late, and every part if it can hire no team.
void run_parts(Work, const void* job, int parts);

// Returns once another thread has raised the counter to `target`.
void wait_long_for(const std::atomic<Index>& counter, Index target);
inline void wait_for(const std::atomic<Index>& counter, Index target) {
  if (counter.load(std::memory_order_acquire) < target) wait_long_for(counter, target);
}

// The calling thread's scratch memory.
char* own_scratch();

void set_num_threads(int count);
// Caps the count for the calling thread alone, and returns the cap that it had.
int set_own_thread_limit(int count);
// The most threads that the calling thread may use, itself included.
int num_threads();

// Lives while a thread runs a program. Threads that do so at the same time divide the cores.
class Caller {
 public:
  Caller();
  ~Caller();
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;

  int fair_share() const;
};

// The time for a flag to go to another core and back, or NaN if no other core answers.
double core_round_trip_ns();

}  // namespace tmlp
