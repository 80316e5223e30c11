#include "blocks.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "cpu.h"
#include "ranges.h"

namespace tmlp {
namespace {

// What a line costs that has to come from beyond L2, when many are fetched in order.
constexpr double kSpilledLineCycles = 2.5;
// And one of the weights or their partial gradients, which each block must bring into L1 again.
constexpr double kRepeatedLineCycles = 2.5;

// The uses of memory that overlap each other.
struct Cluster {
  const char *begin, *end;
  std::vector<std::pair<int, Use*>> uses;  // with their tasks
};

std::vector<Cluster> clusters_of(std::vector<OrderedTask>& tasks) {
  std::vector<std::pair<int, Use*>> uses;
  for (size_t i = 0; i < tasks.size(); ++i) {
    for (Use& use : tasks[i].uses) uses.emplace_back(static_cast<int>(i), &use);
  }
  std::sort(uses.begin(), uses.end(),
            [](const auto& a, const auto& b) { return a.second->begin < b.second->begin; });
  std::vector<Cluster> clusters;
  for (const auto& [task, use] : uses) {
    if (clusters.empty() || clusters.back().end <= use->begin)
      clusters.push_back({use->begin, use->end, {}});
    clusters.back().end = std::max(clusters.back().end, use->end);
    clusters.back().uses.emplace_back(task, use);
  }
  return clusters;
}

// One thread's memory in a group, in bytes.
struct Memory {
  double carried = 0;  // what goes from task to task, and so shrinks with the blocks
  double traffic = 0;  // the same, counted at each use
  double whole = 0;    // what every block goes over again, such as weights
};

int choose_blocks(const std::vector<OrderedTask>& tasks, const Group& group, Memory bytes) {
  const double l2 = static_cast<double>(caches().l2_bytes);
  if (bytes.carried < l2 / 2) return 1;
  const OrderedTask& first = tasks[group.tasks[0]];
  const Index rows = extent_of(*first.instruction, main_axis(first.sharing)) / first.sharing.parts;
  const auto spilled_share = [&](double size) { return std::clamp(size / l2 - 0.5, 0.0, 1.0); };
  int best = 1;
  double least_cycles = 0;
  const Index least_rows = main_axis(first.sharing) == Split::kOuter ? 1 : kLeastBlockRows;
  for (int blocks = 1; blocks * least_rows <= rows; blocks *= 2) {
    const double carried = bytes.carried / blocks;
    const double spilled = bytes.traffic * spilled_share(carried + std::min(carried, bytes.whole)) +
                           bytes.whole * blocks * spilled_share(carried + bytes.whole) / 2;
    double cycles = spilled / kCacheLine * kSpilledLineCycles +
                    blocks * bytes.whole / kCacheLine * kRepeatedLineCycles;
    for (const int i : group.tasks) {
      const OrderedTask& task = tasks[i];
      if (main_axis(task.sharing) == Split::kColumns) return 1;
      Part part = block_of(part_of(*task.instruction, task.sharing, 0), task.sharing, blocks, 0);
      part.partials = task.partials;
      cycles += blocks * cycles_of(*task.instruction, part);
    }
    if (blocks == 1 || cycles < least_cycles) best = blocks, least_cycles = cycles;
    if (carried < l2 / 4) break;
  }
  return best;
}

}  // namespace

std::vector<Group> group_into_blocks(std::vector<OrderedTask>& tasks, Temporaries temporaries) {
  std::map<std::tuple<int, int, Index>, std::vector<int>> members;
  for (size_t i = 0; i < tasks.size(); ++i) {
    const OrderedTask& task = tasks[i];
    const int parts = task.sharing.parts;
    const Index extent = parts == 1 ? 0 : extent_of(*task.instruction, main_axis(task.sharing));
    members[{task.phase, parts, extent}].push_back(static_cast<int>(i));
  }
  std::vector<Group> groups;
  std::vector<size_t> group_of(tasks.size());
  for (auto& [key, own] : members) {
    for (const int task : own) group_of[task] = groups.size();
    groups.push_back({own});
  }

  std::vector<Memory> memories(groups.size());
  for (const Cluster& cluster : clusters_of(tasks)) {
    std::map<size_t, Memory> own;  // by group
    bool is_private = temporaries.begin <= cluster.begin && cluster.end <= temporaries.end;
    for (const auto& [task, use] : cluster.uses) {
      const double bytes = (use->end - use->begin) * use->cut.share();
      Memory& memory = own[group_of[task]];
      double& size = use->cut.stride() ? memory.carried : memory.whole;
      size = std::max(size, bytes);
      if (use->cut.stride()) memory.traffic += bytes;
      is_private &= use->cut.matches(cluster.uses[0].second->cut);
    }
    const Reach reach = !is_private      ? Reach::kAnyone
                        : own.size() > 1 ? Reach::kOwnThread
                                         : Reach::kOwnBlock;
    for (const auto& [task, use] : cluster.uses)
      use->reach = reach, use->extent = cluster.end - cluster.begin;
    for (const auto& [group, memory] : own) {
      memories[group].whole += memory.whole;
      if (memory.traffic <= memory.carried) continue;  // it is used only once
      memories[group].carried += memory.carried;
      memories[group].traffic += memory.traffic - (reach == Reach::kOwnBlock ? 0 : memory.carried);
    }
  }
  for (size_t i = 0; i < groups.size(); ++i)
    groups[i].blocks = choose_blocks(tasks, groups[i], memories[i]);
  return groups;
}

Part block_of(Part part, const Sharing& sharing, int blocks, int number) {
  Range& range = range_of(part, main_axis(sharing));
  range = piece_of(range, blocks, number);
  part.block = number, part.blocks = blocks;
  return part;
}

}  // namespace tmlp
