// Chooses how threads share each instruction of a step.
#pragma once

#include <vector>

#include "costs.h"
#include "sharing.h"

namespace tmlp {

using Code = std::vector<const Instruction*>;

// One round of calls of one instruction.
struct Task {
  const Instruction* instruction;
  Sharing sharing;
  double moved_lines = 0;    // that each of its threads fetches from the others
  bool is_last_use = false;  // nothing later in the step computes with its results
};

// Makes the step's work, traffic and meetings cheapest in all. The tasks are in the code's order.
std::vector<Task> share_among_threads(const Code&, int threads, Distance);

// With fewer rows, products lose more than the cache gains: up to 10% at 36 on a Zen 5.
constexpr Index kLeastBlockRows = 64;

// For one thread. If the batch's rows are too large for its cache, the tasks come in two halves,
// which the scheduler can cut further into blocks.
std::vector<Task> share_among_blocks(const Code&);

}  // namespace tmlp
