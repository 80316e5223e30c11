#include "splits.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "cpu.h"
#include "cut.h"
#include "distribute.h"

namespace tmlp {
namespace {

// Between the costs on neighbouring cores and on distant ones, which are up to five times higher.
constexpr double kMeetingCycles = 700, kRemoteLineCycles = 9;
// The hardware prefetches past the end of each run that a thread writes, into its neighbour's.
constexpr double kLinesLostPerRun = 10;
// Each thread sets an instruction up again.
constexpr double kSharingCycles = 80;

struct Option {
  int parts;
  Split split;
  double cycles;
  std::vector<Cut> cuts;  // by operand
};

// Data that one instruction writes and another uses, in this step or the next.
struct Flow {
  size_t writer, reader;
  int written, read;  // the operands
  double lines;
};

class Chooser {
 public:
  Chooser(std::deque<Instruction>& code, int threads) : code_(code), flows_at_(code.size()) {
    for (Instruction& instruction : code) options_.push_back(options_of(instruction, threads));
    for (size_t reader = 0; reader < code.size(); ++reader) {
      for (int k = 0; k < code[reader].n_operands; ++k) add_flow(reader, k);
    }
  }

  // Improving one instruction at a time finds only the nearest optimum, so it starts from several.
  void choose() {
    std::vector<size_t> best;
    double least_cost = std::numeric_limits<double>::infinity();
    for (const Split split : {Split::kRows, Split::kColumns}) {
      for (const double from_cycles : {0.0, 2000.0, 10000.0}) {
        start_with(split, from_cycles);
        for (int sweep = 0; sweep < 8 && improve(); ++sweep) continue;
        double cost = 0;
        for (size_t i = 0; i < code_.size(); ++i) cost += cost_around(i, 0.5);
        if (cost < least_cost) least_cost = cost, best = chosen_;
      }
    }
    for (size_t i = 0; i < best.size(); ++i) {
      distribute(code_[i], options_[i][best[i]].parts, options_[i][best[i]].split);
    }
  }

 private:
  // The first is the instruction on one thread.
  static std::vector<Option> options_of(Instruction& instruction, int threads) {
    std::vector<Option> options;
    const auto add = [&](int parts, Split split) {
      distribute(instruction, parts, split);
      Option& option = options.emplace_back(Option{parts, split, instruction.cycles, {}});
      // A matmul's plan has allowed for uneven parts already.
      const double largest_part = static_cast<double>(share(instruction, split, 0).size()) /
                                  most(extent_of(instruction, split), 1);
      option.cycles *= instruction.kernel == Kernel::kMatmul ? 1.0 / parts : largest_part;
      option.cycles += (parts > 1) * kSharingCycles;
      for (int k = 0; k < instruction.n_operands; ++k) {
        const Cut& cut = option.cuts.emplace_back(instruction, instruction.operands[k]);
        if (parts > 1 && instruction.operands[k].written) {
          const Operand& operand = instruction.operands[k];
          const double own_lines =
              static_cast<double>(operand.end - operand.begin) / kCacheLine / parts;
          option.cycles += std::min(cut.runs() * kLinesLostPerRun, own_lines) * kRemoteLineCycles;
        }
      }
    };
    add(1, usual_split(instruction, 1));
    for (const Split split : {Split::kRows, Split::kColumns, Split::kDepth, Split::kOuter}) {
      if (can_split(instruction, split)) add(threads, split);
    }
    return options;
  }

  void add_flow(size_t reader, int read) {
    const Operand& operand = code_[reader].operands[read];
    for (size_t back = 1; back < code_.size(); ++back) {
      const size_t writer = (reader + code_.size() - back) % code_.size();
      for (int k = 0; k < code_[writer].n_operands; ++k) {
        const Operand& source = code_[writer].operands[k];
        if (!source.written || !overlap(source, operand)) continue;
        // What does not fit L2 comes from further away, whichever thread wrote it.
        const double bytes = std::min(source.end - source.begin, operand.end - operand.begin);
        const double weight = bytes > 2.0 * caches().l2_bytes ? 0.3 : 1;
        flows_at_[writer].push_back({writer, reader, k, read, weight * bytes / kCacheLine});
        flows_at_[reader].push_back(flows_at_[writer].back());
        return;
      }
    }
  }

  double cost_of(const Flow& flow) const {
    const Cut& from = options_[flow.writer][chosen_[flow.writer]].cuts[flow.written];
    const Cut& to = options_[flow.reader][chosen_[flow.reader]].cuts[flow.read];
    if (from.matches(to) || (!from.is_shared() && !to.is_shared())) return 0;
    // The share of the data that one thread must fetch from another.
    const double fetched = (from.is_shared() ? 0.5 : 1) * (to.is_cut() ? 0.5 : 1);
    // Small data, such as a bias or a rate, mostly rides on a meeting that something else needs.
    const double meeting =
        flow.writer < flow.reader ? kMeetingCycles * std::min(1.0, 0.3 + flow.lines / 16) : 0;
    return flow.lines * fetched * kRemoteLineCycles + meeting;
  }

  double cost_around(size_t i, double share_of_flows) const {
    double cost = options_[i][chosen_[i]].cycles;
    for (const Flow& flow : flows_at_[i]) cost += share_of_flows * cost_of(flow);
    return cost;
  }

  void start_with(Split split, double from_cycles) {
    chosen_.assign(code_.size(), 0);
    for (size_t i = 0; i < code_.size(); ++i) {
      for (size_t k = 1; k < options_[i].size() && options_[i][0].cycles >= from_cycles; ++k) {
        if (k == 1 || options_[i][k].split == split) chosen_[i] = k;
      }
    }
  }

  bool improve() {
    bool improved = false;
    for (size_t i = 0; i < code_.size(); ++i) {
      size_t best = chosen_[i];
      double least_cost = cost_around(i, 1);
      for (chosen_[i] = 0; chosen_[i] < options_[i].size(); ++chosen_[i]) {
        const double cost = cost_around(i, 1);
        if (cost < least_cost) least_cost = cost, best = chosen_[i], improved = true;
      }
      chosen_[i] = best;
    }
    return improved;
  }

  std::deque<Instruction>& code_;
  std::vector<std::vector<Option>> options_;  // by instruction
  std::vector<std::vector<Flow>> flows_at_;   // by instruction, at either end
  std::vector<size_t> chosen_;
};

}  // namespace

void choose_splits(std::deque<Instruction>& code, int threads) { Chooser(code, threads).choose(); }

}  // namespace tmlp
