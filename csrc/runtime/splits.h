// Chooses, for each instruction of a program, whether threads share it and along which axis.
#pragma once

#include <deque>

#include "instruction.h"

namespace tmlp {

// Distributes every instruction, so as to make a step's work, traffic and meetings cheapest in all.
void choose_splits(std::deque<Instruction>& code, int threads);

}  // namespace tmlp
