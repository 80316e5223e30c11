// A list of instructions that is replayed, step after step, with no return to Python.
#pragma once

#include <functional>

#include "array.h"
#include "pace.h"
#include "schedule.h"

namespace tmlp {

class Program {
 public:
  // Runs the host instruction with the given number, counted over all instructions.
  using HostCall = std::function<void(size_t)>;

  void append(const Instruction& instruction);
  size_t size() const { return code_.size(); }
  double cycles() const { return cycles_; }

  // Labels that reach this gather are checked to lie below `classes` when they are bound.
  void limit_last_gather(Index classes);
  // Points a sparse product at another matrix with as many columns.
  void replace_matrix(size_t instruction, const Csr& csr);

  // Says whether the right operand of a matmul is known to hold no NaN and no infinity.
  void vouch(size_t instruction, bool is_finite);

  // Connects the gathers and the scatters, in order, to data for `steps` steps from row `first`.
  // A sink with no data is skipped. Returns false if a source's strides or dtype do not suit.
  bool bind(const std::vector<ArrayRef>& sources, const ArrayRef* order,
            const std::vector<ArrayRef>& sinks, Index first, Index steps);
  void unbind() { steps_ = done_ = 0; }
  // Runs the bound steps that remain, for about `seconds` at most. Returns how many are done.
  Index run(double seconds, const HostCall& host);
  // Runs `repeats` of the bound steps, with a meeting after every instruction, and returns the
  // mean seconds of each.
  std::vector<double> profile(int repeats, const HostCall& host);
  // The calls of each stage and thread, as instruction numbers.
  std::vector<std::vector<std::vector<size_t>>> stages();

 private:
  void reschedule();
  void run_steps(Index count, bool alone, const HostCall& host);

  std::deque<Instruction> code_;
  std::vector<Instruction*> gathers_, scatters_;
  std::vector<Index> classes_;  // for each gather, or -1
  std::vector<Stage> stages_;
  int scheduled_threads_ = 0;
  Pace pace_;
  bool paced_ = false;
  double cycles_ = 0;
  Index first_ = 0, batch_ = 0, steps_ = 0, done_ = 0;
};

}  // namespace tmlp
