// Shares a list of instructions among threads, with as few meetings as their data allows.
#pragma once

#include <deque>
#include <vector>

#include "instruction.h"

namespace tmlp {

// One part of one instruction.
struct Call {
  void (*run)(const Instruction&, int part, const Context&);
  const Instruction* instruction;
  int part;
};

// Threads meet only between stages. Within one, each runs its own list of calls.
struct Stage {
  std::vector<std::vector<Call>> calls;  // by thread
  const Instruction* host = nullptr;     // or else the stage is this callback alone
};

// Distributes each instruction, and returns stages that have the effect of running them in order.
std::vector<Stage> schedule(std::deque<Instruction>& code, int threads);

}  // namespace tmlp
