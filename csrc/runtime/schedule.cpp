#include "schedule.h"

#include <algorithm>

#include "build.h"
#include "cpu.h"

namespace tmlp {
namespace {

// A step is shared only if each thread gets several times the cost of a meeting, about 600 cycles.
constexpr double kStepCyclesPerThread = 5000;
// Once threads are at work, sharing one more instruction costs only its set-up and cache traffic.
constexpr double kInstructionCyclesPerThread = 900;

enum class Dependence { kNone, kSameRows, kAll };

Dependence dependence(const Instruction& first, const Instruction& second) {
  if (first.kernel == Kernel::kHost || second.kernel == Kernel::kHost) return Dependence::kAll;
  Dependence result = Dependence::kNone;
  for (const Operand* a = first.operands; a != first.operands + first.n_operands; ++a) {
    for (const Operand* b = second.operands; b != second.operands + second.n_operands; ++b) {
      if (!(a->written || b->written) || a->end <= b->begin || b->end <= a->begin) continue;
      const Matrix &x = a->matrix, &y = b->matrix;
      // Both cut the same memory into the same rows, and no row reaches into the next.
      const auto row_bytes = [](const Matrix& m) { return m.row_stride * m.item_size; };
      const auto stays_in_rows = [&](const Operand& operand) {
        return operand.by_row && operand.end - operand.matrix.data <= first.rows * row_bytes(x) &&
               operand.begin == operand.matrix.data;
      };
      if (first.rows != second.rows || first.n_outer || second.n_outer || x.data != y.data ||
          row_bytes(x) != row_bytes(y) || !stays_in_rows(*a) || !stays_in_rows(*b)) {
        return Dependence::kAll;
      }
      result = Dependence::kSameRows;
    }
  }
  return result;
}

bool shared_by_rows(const Instruction& instruction) {
  return instruction.parts > 1 && instruction.split == Split::kRows;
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
      std::vector<Dependence> needs(i);
      for (size_t j = 0; j < i; ++j) needs[j] = dependence(code_[j], code_[i]);
      choose_parts(code_[i], needs);
      place(code_[i], needs);
    }
    std::vector<Stage> stages(loads_.size());
    for (size_t i = 0; i < code_.size(); ++i)
      append(stages[placed_[i].stage], code_[i], placed_[i]);
    return stages;
  }

 private:
  void choose_parts(Instruction& instruction, const std::vector<Dependence>& needs) const {
    if (instruction.kernel == Kernel::kHost) return;
    // A small instruction follows rows that are already spread over the threads' caches.
    bool follows_rows = false;
    for (size_t j = 0; j < needs.size(); ++j) {
      follows_rows |= needs[j] == Dependence::kSameRows && shared_by_rows(code_[j]);
    }
    const int deserved = static_cast<int>(
        std::clamp<double>(instruction.cycles / kInstructionCyclesPerThread, 1, threads_));
    if (deserved == 1 && !follows_rows) return;
    distribute(instruction, threads_);
    if (instruction.split != Split::kRows) distribute(instruction, deserved);
    if (instruction.split == Split::kRows && instruction.rows == 1) distribute(instruction, 1);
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
        must_wait |= needs[j] != Dependence::kSameRows || !shared_by_rows(earlier) ||
                     !shared_by_rows(instruction) || earlier.parts != instruction.parts;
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
