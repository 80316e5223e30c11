// A list of instructions that is replayed, step after step, with no return to Python.
#pragma once

#include <deque>
#include <optional>

#include "array.h"
#include "executor.h"

namespace tmlp {

// Runs a check on this thread.
bool passes_check(const Instruction& check);

class Program {
 public:
  // Returns the program's own copy, which never moves.
  Instruction& append(const Instruction& instruction);
  size_t size() const { return code_.size(); }
  double cycles() const { return cycles_; }

  void declare_temporaries(Temporaries);

  // Makes a check of some columns of a gather's batch apply to all the rows that are bound.
  void check_on_entry(size_t gather, const Instruction& check);
  // Whether the rows that are bound pass one such check, counted in the order they were added.
  bool passes_entry_check(size_t number);
  // Points a sparse product at another matrix with as many columns.
  void replace_matrix(size_t instruction, const Csr& csr);

  // Says whether the right operand of a matmul is known to hold no NaN and no infinity.
  void assume_finite(size_t instruction, bool is_finite);

  // Connects the gathers and the scatters, in order, to data for `steps` steps from row `first`.
  // A sink with no data is skipped. Returns false if a source's strides or dtype do not suit.
  bool bind(const std::vector<ArrayRef>& sources, const ArrayRef* order,
            const std::vector<ArrayRef>& sinks, Index first, Index steps);
  Index done() const { return done_; }
  void unbind() { steps_ = done_ = 0; }
  // Runs the bound steps that remain, for about `seconds` at most. Returns how many are done.
  Index run(double seconds, const HostCall& host);
  // Runs `repeats` of the bound steps on one thread, and returns the mean seconds of each
  // instruction.
  std::vector<double> profile(int repeats, const HostCall& host);
  Executor& executor();

 private:
  // The gather of a sparse product's row numbers prefetches the rows, since it knows the order.
  void show_gather_the_matrix(const Instruction& product);

  struct EntryCheck {
    const Instruction* gather;
    Index first_column, column_stride;
    Instruction check;
  };

  std::deque<Instruction> code_;
  std::vector<Instruction*> gathers_, scatters_;
  std::deque<EntryCheck> entry_checks_;
  Temporaries temporaries_;
  std::optional<Executor> executor_;
  double cycles_ = 0;
  Index first_ = 0, batch_ = 0, steps_ = 0, done_ = 0;
};

}  // namespace tmlp
