#include "sharing.h"

#include <algorithm>

#include "cpu.h"
#include "pool.h"
#include "ranges.h"

namespace tmlp {
namespace {

// Handing work to another thread and hearing back costs about a tenth of this.
constexpr double kCyclesWorthAThread = 6000;

Index columns_per_line(const Instruction& instruction) {
  return instruction.dtype == DType::kF32 ? kCacheLine / 4 : kCacheLine / 8;
}

// A good axis for `parts` threads, judged with no knowledge of the instructions around it.
Split usual_axis(const Instruction& instruction, int parts) {
  const Index rows = instruction.rows, cols = instruction.cols;
  if (instruction.outer_count >= 2 * parts) return Split::kOuter;
  bool by_columns = rows < 4 * parts && cols >= 256 * parts;
  if (instruction.kernel == Kernel::kMatmul) {
    // Threads share the smaller operand. In a layer's update `a` is a transposed batch, and the
    // weights are cut by rows, as the statements that follow will cut them.
    const bool is_update = instruction.operands[0].matrix.col_stride != 1 &&
                           rows >= std::max<Index>(16 * parts, instruction.depth);
    by_columns = cols > rows && !is_update && (cols >= 32 * parts || rows < parts);
  }
  return by_columns && can_split(instruction, Split::kColumns, parts) ? Split::kColumns
                                                                      : Split::kRows;
}

struct EagerJob {
  const Instruction& instruction;
  Sharing sharing;

  static void run(const void* data, int number, char* scratch) {
    const auto& [instruction, sharing] = *static_cast<const EagerJob*>(data);
    const KernelTable& kernels = kernels_for(instruction.dtype);
    Part part = part_of(instruction, sharing, number);
    MatmulPlan plan;
    if (instruction.kernel == Kernel::kMatmul)
      part.plan = &(plan = kernels.plan_matmul(instruction, part, caches()));
    kernels.run(instruction, part, {scratch, 0, nullptr});
  }
};

}  // namespace

Index extent_of(const Instruction& instruction, Split axis) {
  Part whole = whole_of(instruction);
  return range_of(whole, axis).end;
}

Range& range_of(Part& part, Split axis) {
  return axis == Split::kRows      ? part.rows
         : axis == Split::kColumns ? part.cols
         : axis == Split::kDepth   ? part.depths
                                   : part.outer;
}

bool can_split(const Instruction& instruction, Split axis, int parts) {
  const Kernel kernel = instruction.kernel;
  if (axis == Split::kDepth) return false;
  if (axis != Split::kColumns) return extent_of(instruction, axis) >= parts;
  return (kernel == Kernel::kMatmul || kernel == Kernel::kElementwise ||
          kernel == Kernel::kGather) &&
         ceil_div(instruction.cols, columns_per_line(instruction)) >= parts;
}

bool has_usual_edges(const Instruction& instruction, Split axis, int parts) {
  for (int number = 1; axis == Split::kColumns && number < parts; ++number) {
    if (piece_of({0, instruction.cols}, parts, number).begin % columns_per_line(instruction))
      return false;
  }
  return true;
}

bool divides_evenly(Index size, Index count) {
  for (; count % 2 == 0; size /= 2, count /= 2) {
    if (2 * middle_of({0, size}) != size) return false;
  }
  return piece_of({0, size}, count, 0).size() * count == size;
}

Part part_of(const Instruction& instruction, const Sharing& sharing, int number) {
  Part part = whole_of(instruction);
  part.number = number, part.round = sharing.round, part.partials.count = sharing.subtrees;
  const auto cut = [&](Split axis, int pieces) {
    Range& range = range_of(part, axis);
    if (has_usual_edges(instruction, axis, pieces)) {
      range = piece_of(range, pieces, number % pieces);
    } else {
      const Index line = columns_per_line(instruction);
      const Range lines = piece_of({0, ceil_div(range.end, line)}, pieces, number % pieces);
      range = {lines.begin * line, least(lines.end * line, range.end)};
    }
    number /= pieces;
  };
  if (sharing.column_pieces > 1) cut(Split::kColumns, sharing.column_pieces);
  cut(sharing.axis, sharing.pieces());
  part.depths = part.subtree = piece_of(part.subtree, sharing.subtrees, number);
  return part;
}

double lines_touched(const Instruction& instruction, int number) {
  const Operand& operand = instruction.operands[number];
  const double lines = static_cast<double>(ceil_div(operand.end - operand.begin, kCacheLine));
  const Kernel kernel = instruction.kernel;
  const bool is_read = (kernel == Kernel::kLookup && number == 0) ||
                       (kernel == Kernel::kSparseMatmul && number == 1);
  const bool is_updated = kernel == Kernel::kSparseMatmulT && operand.written &&
                          instruction.plan.finish == Finish::kDescend;
  if (!is_read && !is_updated) return lines;
  const Csr* csr = instruction.csr;
  const double entries_per_row = csr ? csr->mean_entries_per_row : instruction.codes_per_row;
  const Index batch = is_read ? instruction.rows : instruction.depth;
  const Index height = is_read ? instruction.depth : instruction.rows;
  return lines * std::min(1.0, batch * entries_per_row / most(height, 1));
}

double cycles_of(const Instruction& instruction, const Part& part) {
  constexpr double kCallCycles = 100;
  const auto share = [](Range range, Index extent) {
    return extent ? static_cast<double>(range.size()) / extent : 1;
  };
  const double size = share(part.outer, instruction.outer_count) *
                      share(part.rows, instruction.rows) * share(part.cols, instruction.cols);
  if (instruction.kernel != Kernel::kMatmul) return kCallCycles + size * instruction.cycles;
  const KernelTable& kernels = kernels_for(instruction.dtype);
  const double product =
      part.round == Round::kTotal
          ? 1.0 * part.partials.count * part.rows.size() * ceil_div(part.cols.size(), kernels.lanes)
          : kernels.plan_matmul(instruction, part, caches()).cycles;
  return kCallCycles + product +
         (part.round == Round::kPartial ? 0 : size * instruction.epilogue_cycles);
}

void run_now(const Instruction& instruction) {
  int parts = static_cast<int>(
      std::clamp<double>(instruction.cycles / kCyclesWorthAThread, 1, num_threads()));
  while (parts > 1 && !can_split(instruction, usual_axis(instruction, parts), parts)) --parts;
  const KernelFloatMode mode;
  if (parts == 1) {
    kernels_for(instruction.dtype)
        .run(instruction, whole_of(instruction), {own_scratch(), 0, nullptr});
  } else {
    const EagerJob job{instruction, {usual_axis(instruction, parts), parts}};
    run_parts(EagerJob::run, &job, parts);
  }
}

}  // namespace tmlp
