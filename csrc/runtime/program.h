// A list of instructions that is replayed, step after step, with no return to Python.
#pragma once

#include <functional>
#include <map>

#include "array.h"
#include "pace.h"
#include "schedule.h"

namespace tmlp {

// Runs a check on this thread.
bool passes_check(const Instruction& check);

class Program {
 public:
  // Runs the host instruction with the given number, counted over all instructions. It is
  // also called for a check that fails, and must then throw.
  using HostCall = std::function<void(size_t)>;

  // Returns the program's own copy, which never moves.
  Instruction& append(const Instruction& instruction);
  size_t size() const { return code_.size(); }
  double cycles() const { return cycles_; }

  // Makes a check of some columns of a gather's batch apply to all the rows that are bound.
  void check_on_entry(size_t gather, const Instruction& check);
  // Whether the rows that are bound pass one such check, counted in the order they were added.
  bool passes_entry_check(size_t number);
  // Points a sparse product at another matrix with as many columns.
  void replace_matrix(size_t instruction, const Csr& csr);

  // Says whether the right operand of a matmul is known to hold no NaN and no infinity.
  void vouch(size_t instruction, bool is_finite);

  // Connects the gathers and the scatters, in order, to data for `steps` steps from row `first`.
  // A sink with no data is skipped. Returns false if a source's strides or dtype do not suit.
  bool bind(const std::vector<ArrayRef>& sources, const ArrayRef* order,
            const std::vector<ArrayRef>& sinks, Index first, Index steps);
  Index done() const { return done_; }
  void unbind() { steps_ = done_ = 0; }
  // Runs the bound steps that remain, for about `seconds` at most. Returns how many are done.
  Index run(double seconds, const HostCall& host);
  // Runs `repeats` of the bound steps, with a meeting after every instruction, and returns the
  // mean seconds of each.
  std::vector<double> profile(int repeats, const HostCall& host);
  // The calls of each stage and thread, as instruction numbers.
  std::vector<std::vector<std::vector<size_t>>> stages();

 private:
  struct EntryCheck {
    const Instruction* gather;
    Index first_column, column_stride;
    Instruction check;
  };

  void reschedule();
  void run_steps(Index count, bool alone, const HostCall& host);

  std::deque<Instruction> code_;
  std::vector<Instruction*> gathers_, scatters_;
  std::deque<EntryCheck> entry_checks_;
  std::map<size_t, Instruction>
      checks_;  // by the number of the host instruction that stands for each
  std::vector<Stage> stages_;
  int scheduled_threads_ = 0;
  Pace pace_;
  bool paced_ = false;
  double cycles_ = 0;
  Index first_ = 0, batch_ = 0, steps_ = 0, done_ = 0;
};

}  // namespace tmlp
