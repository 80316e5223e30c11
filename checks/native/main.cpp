// Tests the kernels, their dispatch, the pool and the scheduler with no Python, so that they can
// run under ThreadSanitizer and on emulated CPUs.
//   program              lists the instruction sets that this CPU runs
//   program ISA SEEDS    tests one of them
#include "../../csrc/runtime/cpu.h"
#include "support.h"

int main(int argc, char** argv) {
  using namespace tmlp;
  if (argc != 3) {
    for (const InstructionSet* set : available_instruction_sets()) std::puts(set->name);
    return 0;
  }
  use_instruction_set(argv[1]);
  const int seeds = std::stoi(argv[2]);
  for (int seed = 0; seed < seeds; ++seed) {
    test_kernels(seed);
    test_schedule(seed);
    if (seed % 8 == 0) test_pool(seed);
  }
  std::printf("%s: %d seeds passed\n", instruction_set().name, seeds);
}
