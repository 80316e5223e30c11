#include "schedule.h"

#include <algorithm>

#include "build.h"
#include "cpu.h"
#include "share.h"

namespace tmlp {
namespace {

// A step is shared only if each thread gets several times the cost of a meeting, about 600 cycles.
constexpr double kStepCyclesPerThread = 5000;
// Once threads are at work, sharing one more instruction costs only its set-up and cache traffic.
constexpr double kInstructionCyclesPerThread = 900;

// An operand as its instruction's threads cut it, in bytes. `stride` is 0 if they do not.
struct Cut {
  const char* data;
  Index stride = 0, count = 0, other_stride = 0, other_count = 0, item_size;

  Cut(const Instruction& instruction, const Operand& operand)
      : data(operand.matrix.data), item_size(operand.matrix.item_size) {
    const bool by_row = operand.row_axis == instruction.split;
    const Split other = by_row ? operand.col_axis : operand.row_axis;
    if (instruction.parts == 1 || instruction.n_outer || other == Split::kOuter ||
        (!by_row && operand.col_axis != instruction.split))
      return;
    stride = (by_row ? operand.matrix.row_stride : operand.matrix.col_stride) * item_size;
    other_stride = (by_row ? operand.matrix.col_stride : operand.matrix.row_stride) * item_size;
    count = extent_of(instruction, instruction.split);
    // A vector, such as the labels, has one column whatever the instruction has.
    const bool is_vector = operand.end - operand.begin <= (count - 1) * stride + item_size &&
                           other_stride <= item_size;
    other_count = is_vector || other_stride == 0 ? 1 : extent_of(instruction, other);
  }

  // Whether slice i lies wholly between i and i + 1 strides from the start.
  bool slices_follow() const {
    return other_stride >= 0 && (other_count - 1) * other_stride + item_size <= stride;
  }
  // The same, modulo the other stride.
  bool slices_interleave() const { return item_size <= stride && count * stride <= other_stride; }

  // Whether a byte that both reach is in the same slice of each.
  bool matches(const Cut& other) const {
    return stride > 0 && data == other.data && stride == other.stride && count == other.count &&
           ((slices_follow() && other.slices_follow()) ||
            (slices_interleave() && other.slices_interleave() &&
             other_stride == other.other_stride));
  }
};

// kOwnPart: each thread needs only what it did itself in the first instruction.
enum class Dependence { kNone, kOwnPart, kAll };

Dependence dependence(const Instruction& first, const Instruction& second) {
  if (first.kernel == Kernel::kHost || second.kernel == Kernel::kHost) return Dependence::kAll;
  Dependence result = Dependence::kNone;
  for (const Operand* a = first.operands; a != first.operands + first.n_operands; ++a) {
    for (const Operand* b = second.operands; b != second.operands + second.n_operands; ++b) {
      if (!(a->written || b->written) || a->end <= b->begin || b->end <= a->begin) continue;
      if (!Cut(first, *a).matches(Cut(second, *b)) || first.parts != second.parts ||
          first.grain != second.grain) {
        return Dependence::kAll;
      }
      result = Dependence::kOwnPart;
    }
  }
  return result;
}

struct Placement {
  size_t stage = 0;
  int thread = -1;  // of an instruction that is not shared
};

class Scheduler {
 public:
  Scheduler(std::deque<Instruction>& code, int threads) : code_(code), threads_(threads) {}

  std::vector<Stage> run() {
    for (size_t i = 0; i < code_.size(); ++i) {
      choose_parts(i);
      std::vector<Dependence> needs(i);
      for (size_t j = 0; j < i; ++j) needs[j] = dependence(code_[j], code_[i]);
      place(code_[i], needs);
    }
    std::vector<Stage> stages(loads_.size());
    for (size_t i = 0; i < code_.size(); ++i)
      append(stages[placed_[i].stage], code_[i], placed_[i]);
    return stages;
  }

 private:
  void choose_parts(size_t number) const {
    Instruction& instruction = code_[number];
    if (instruction.kernel == Kernel::kHost) return;
    const double worth =
        std::clamp<double>(instruction.cycles / kInstructionCyclesPerThread, 1, threads_);
    // Each thread makes the columns that it is about to multiply.
    const bool by_columns =
        std::any_of(code_.begin() + number + 1, code_.end(), [&](const Instruction& later) {
          const Matrix& a = later.operands[0].matrix;
          const auto writes_a = [&](const Operand& x) {
            return x.written && x.matrix.data == a.data;
          };
          return later.split == Split::kDepth && a.col_stride == 1 &&
                 std::any_of(instruction.operands, instruction.operands + instruction.n_operands,
                             writes_a);
        });
    distribute(instruction, threads_, by_columns);
    // Even a small instruction is shared if its data is already spread over the threads' caches.
    const auto leads = [&](const Instruction& earlier) {
      return dependence(earlier, instruction) == Dependence::kOwnPart;
    };
    if (by_columns || std::any_of(code_.begin(), code_.begin() + number, leads)) return;
    if (worth < 2 || extent_of(instruction, instruction.split) == 1)
      return distribute(instruction, 1);
    if (instruction.split != Split::kRows) distribute(instruction, static_cast<int>(worth));
  }

  void place(const Instruction& instruction, const std::vector<Dependence>& needs) {
    Placement own;
    for (size_t j = 0; j < needs.size(); ++j) {
      if (needs[j] != Dependence::kNone) own.stage = std::max(own.stage, placed_[j].stage);
    }
    bool must_wait = false;
    for (size_t j = 0; j < needs.size(); ++j) {
      if (needs[j] == Dependence::kNone || placed_[j].stage != own.stage) continue;
      const Instruction& earlier = code_[j];
      if (earlier.kernel == Kernel::kHost || instruction.kernel == Kernel::kHost) {
        must_wait = true;
      } else if (earlier.parts == 1 && instruction.parts == 1) {
        must_wait |= own.thread >= 0 && own.thread != placed_[j].thread;
        own.thread = placed_[j].thread;
      } else {
        must_wait |= needs[j] != Dependence::kOwnPart;
      }
    }
    if (must_wait) own = {own.stage + 1, -1};
    if (own.stage == loads_.size()) loads_.emplace_back(threads_, 0.0);
    std::vector<double>& loads = loads_[own.stage];
    if (instruction.parts == 1) {
      if (own.thread < 0)
        own.thread = static_cast<int>(std::min_element(loads.begin(), loads.end()) - loads.begin());
      loads[own.thread] += instruction.cycles;
    } else {
      for (int part = 0; part < instruction.parts; ++part)
        loads[part] += instruction.cycles / instruction.parts;
    }
    placed_.push_back(own);
  }

  void append(Stage& stage, const Instruction& instruction, Placement where) const {
    if (instruction.kernel == Kernel::kHost) {
      stage.host = &instruction;
      return;
    }
    // A stage of little work is not worth a meeting.
    const std::vector<double>& loads = loads_[where.stage];
    const bool alone =
        *std::max_element(loads.begin() + 1, loads.end()) < kInstructionCyclesPerThread / 2;
    for (int part = 0; part < instruction.parts; ++part) {
      const size_t thread = alone ? 0 : instruction.parts == 1 ? where.thread : part;
      if (thread >= stage.calls.size()) stage.calls.resize(thread + 1);
      stage.calls[thread].push_back({kernels_for(instruction.dtype).run, &instruction, part});
    }
  }

  std::deque<Instruction>& code_;
  const int threads_;
  std::vector<Placement> placed_;
  std::vector<std::vector<double>> loads_;  // cycles, by stage and thread
};

std::vector<Stage> schedule_in_order(const std::deque<Instruction>& code) {
  std::vector<Stage> stages;
  for (const Instruction& instruction : code) {
    if (instruction.kernel == Kernel::kHost) {
      stages.push_back({{}, &instruction});
      continue;
    }
    if (stages.empty() || stages.back().host) stages.push_back({{{}}, nullptr});
    stages.back().calls.resize(1);
    stages.back().calls[0].push_back({kernels_for(instruction.dtype).run, &instruction, 0});
  }
  return stages;
}

}  // namespace

std::vector<Stage> schedule(std::deque<Instruction>& code, int threads) {
  double cycles = 0;
  for (Instruction& instruction : code) {
    distribute(instruction, 1);
    cycles += instruction.cycles;
  }
  threads = static_cast<int>(std::clamp<double>(cycles / kStepCyclesPerThread, 1, threads));
  return threads == 1 ? schedule_in_order(code) : Scheduler(code, threads).run();
}

}  // namespace tmlp
