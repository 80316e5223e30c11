#include "schedule.h"

#include <algorithm>

#include "cpu.h"
#include "cut.h"
#include "distribute.h"
#include "splits.h"

namespace tmlp {
namespace {

// A step is shared only if each thread gets several times the cost of a meeting, about 600 cycles.
constexpr double kStepCyclesPerThread = 5000;
// A stage in which the other threads have less than this to do is not worth a meeting.
constexpr double kLeastSharedCycles = 450;

// kOwnPart: each thread needs only what it did itself in the first instruction.
enum class Dependence { kNone, kOwnPart, kAll };

Dependence dependence(const Instruction& first, const Instruction& second) {
  if (first.kernel == Kernel::kHost || second.kernel == Kernel::kHost) return Dependence::kAll;
  Dependence result = Dependence::kNone;
  for (const Operand* a = first.operands; a != first.operands + first.n_operands; ++a) {
    for (const Operand* b = second.operands; b != second.operands + second.n_operands; ++b) {
      if (!(a->written || b->written) || !overlap(*a, *b)) continue;
      if (!Cut(first, *a).matches(Cut(second, *b))) return Dependence::kAll;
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
    choose_splits(code_, threads_);
    for (size_t i = 0; i < code_.size(); ++i) {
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
    const std::vector<double>& loads = loads_[where.stage];
    const bool alone = *std::max_element(loads.begin() + 1, loads.end()) < kLeastSharedCycles;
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
    distribute(instruction, 1, usual_split(instruction, 1));
    cycles += instruction.cycles;
  }
  threads = static_cast<int>(std::clamp<double>(cycles / kStepCyclesPerThread, 1, threads));
  return threads == 1 ? schedule_in_order(code) : Scheduler(code, threads).run();
}

}  // namespace tmlp
