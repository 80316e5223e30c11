// What the CPU and the OS support, and the floating-point mode that kernels run in.
#pragma once

#include <string>
#include <vector>

#include "instruction.h"

namespace tmlp {

// Fastest first. The baseline is always there.
std::vector<const InstructionSet*> available_instruction_sets();

// Chooses the kernels, once: instructions that are already built hold plans for them.
void use_instruction_set(const std::string& name);
const InstructionSet& instruction_set();
const KernelTable& kernels_for(DType dtype);

// One core's data caches, or typical ones if the system does not say.
Caches caches();

// The core that this thread is on, or -1 if the OS does not say.
int current_core();
// Asks the OS to put this thread on any core but its current one, without pinning it there.
void leave_current_core();

// Tells the core that this thread is only waiting.
void relax();

// While one lives, this thread rounds to nearest and treats subnormal numbers as zero: they are a
// hundred times slower on many CPUs, and decaying moments reach them in every long training.
class KernelFloatMode {
 public:
  KernelFloatMode();
  ~KernelFloatMode();
  KernelFloatMode(const KernelFloatMode&) = delete;
  KernelFloatMode& operator=(const KernelFloatMode&) = delete;

 private:
  uint64_t callers_mode_;
};

}  // namespace tmlp
