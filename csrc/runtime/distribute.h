// Shares one instruction among threads, and runs it.
#pragma once

#include "instruction.h"

namespace tmlp {

bool can_split(const Instruction&, Split);
// A good axis for `parts` threads, judged with no knowledge of the instructions around it.
Split usual_split(const Instruction&, int parts);
// Shares the instruction among `parts` threads, along an axis that it can be split on.
void distribute(Instruction&, int parts, Split);

// A Task for the pool, whose job is one instruction.
void run_part(const void* instruction, int part, const Context&);

// Runs one instruction now, on as many threads as its size deserves.
void run_now(Instruction&);

}  // namespace tmlp
