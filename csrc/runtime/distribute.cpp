#include "distribute.h"

#include <algorithm>

#include "cpu.h"
#include "pool.h"
#include "share.h"

namespace tmlp {
namespace {

// Handing work to another thread and hearing back costs about a tenth of this.
constexpr double kCyclesWorthAThread = 6000;

}  // namespace

bool can_split(const Instruction& instruction, Split split) {
  if (instruction.kernel == Kernel::kHost || extent_of(instruction, split) < 2) return false;
  if (instruction.split == Split::kDepth || split == Split::kDepth)
    return instruction.split == split;
  const bool has_columns = instruction.kernel == Kernel::kMatmul ||
                           instruction.kernel == Kernel::kChain ||
                           instruction.kernel == Kernel::kGather;
  return split != Split::kColumns || (has_columns && instruction.cols > kCacheLine / 4);
}

Split usual_split(const Instruction& instruction, int parts) {
  const Index rows = instruction.rows, cols = instruction.cols;
  if (instruction.split == Split::kDepth) return Split::kDepth;
  if (instruction.outer_count >= 2 * parts) return Split::kOuter;
  bool by_columns = rows < 4 * parts && cols >= 256 * parts;
  if (instruction.kernel == Kernel::kMatmul) {
    // Threads share the smaller operand. In a layer's update `a` is a transposed batch, and the
    // weights are cut by rows, as the element-wise steps that follow will cut them.
    const bool is_update = instruction.operands[0].matrix.col_stride != 1 &&
                           rows >= std::max<Index>(16 * parts, instruction.depth);
    by_columns = cols > rows && !is_update && (cols >= 32 * parts || rows < parts);
  }
  return by_columns && can_split(instruction, Split::kColumns) ? Split::kColumns : Split::kRows;
}

void distribute(Instruction& instruction, int parts, Split split) {
  instruction.parts = parts;
  instruction.split = split;
  if (parts > 1) instruction.grain = grain_of(instruction);
  if (instruction.kernel == Kernel::kMatmul) {
    kernels_for(instruction.dtype).plan_matmul(instruction, caches());
    instruction.cycles += instruction.epilogue_cycles;
  }
}

void run_part(const void* instruction, int part, const Context& context) {
  const auto& own = *static_cast<const Instruction*>(instruction);
  kernels_for(own.dtype).run(own, part, context);
}

void run_now(Instruction& instruction) {
  const int parts = static_cast<int>(
      std::clamp<double>(instruction.cycles / kCyclesWorthAThread, 1, num_threads()));
  if (parts > 1) distribute(instruction, parts, usual_split(instruction, parts));
  const KernelFloatMode mode;
  run_parts(run_part, &instruction, parts);
}

}  // namespace tmlp
