// Makes a schedule. run.cpp runs it.
#include "schedule.h"

#include <algorithm>

#include "cpu.h"
#include "ranges.h"
#include "traffic.h"

namespace tmlp {
namespace {

// No piece of a range that is halved again and again exceeds the mean by more.
constexpr Index kMostUnevenness = 32;

// Rows start on a cache line, unless the statements that follow can take many as one.
Index pitch_for_sums(const Instruction& instruction) {
  const Index line = kCacheLine / instruction.operands[0].matrix.item_size, cols = instruction.cols;
  return cols <= line ? cols : round_up(cols, line);
}

}  // namespace

Schedule::Schedule(const Code& code, int threads, Distance distance, Temporaries temporaries)
    : calls_(threads), tasks_(threads) {
  std::vector<OrderedTask> tasks;
  bool is_shared = false;
  for (Task task :
       threads == 1 ? share_among_blocks(code) : share_among_threads(code, threads, distance)) {
    is_shared |= task.sharing.parts > 1;
    if (task.instruction->kernel == Kernel::kCheck) task.sharing.parts = threads;
    tasks.push_back({task, {}, {}, {}});
  }
  if (threads == 1 && !is_shared) {
    calls_[0].reserve(code.size());
    for (const Instruction* each : code)
      calls_[0].push_back(
          {kernels_for(each->dtype).run, each, false, {}, {}, {}, {}, whole_of(*each), 0, 0});
    return;
  }
  describe_uses(tasks);
  assign_phases(tasks, threads, distance);
  for (const Group& group : group_into_blocks(tasks, temporaries)) {
    for (int number = 0; number < tasks[group.tasks[0]].sharing.parts; ++number)
      add_calls(tasks, group, number);
  }
  while (calls_.size() > 1 && calls_.back().empty()) calls_.pop_back();
  add_waits(tasks);
  for (size_t thread = 0; thread < calls_.size(); ++thread)
    plan_traffic(calls_[thread], tasks_[thread], tasks, static_cast<int>(thread), distance);
  progress_.reset(new Progress[calls_.size()]);
  tasks_.clear(), homes_.clear();
}

void Schedule::describe_uses(std::vector<OrderedTask>& tasks) {
  for (size_t i = 0; i < tasks.size(); ++i) {
    OrderedTask& task = tasks[i];
    const Instruction& instruction = *task.instruction;
    const Sharing& sharing = task.sharing;
    for (int k = 0; k < instruction.n_operands; ++k) {
      const Operand& operand = instruction.operands[k];
      if (!touches(sharing.round, instruction, k)) continue;
      const Cut cut =
          instruction.kernel == Kernel::kCheck ? Cut(sharing.parts) : Cut(instruction, k, sharing);
      task.uses.push_back({operand.begin, operand.end, operand.written, cut, k});
    }
    if (sharing.round == Round::kOnly) continue;
    const Index item = instruction.operands[0].matrix.item_size;
    if (sharing.round == Round::kPartial) {
      const Index pitch = pitch_for_sums(instruction);
      const Index bytes =
          round_up(instruction.rows * pitch * item, kCacheLine) + kPrefetchReach + 5 * kCacheLine;
      task.partials = {memory_.allocate_apart(bytes * sharing.subtrees), pitch, bytes / item,
                       sharing.subtrees};
      tasks[i + 1].partials = task.partials;
    }
    const PartialSums& sums = task.partials;
    task.uses.push_back({sums.data, sums.data + sums.count * sums.stride * item,
                         sharing.round == Round::kPartial, Cut(sharing.parts, sums.count), -1});
  }
}

// Appends part `number` of each task of the group to its thread's calls, block after block.
void Schedule::add_calls(const std::vector<OrderedTask>& tasks, const Group& group, int number) {
  std::vector<Part> parts;
  for (const int i : group.tasks) {
    const OrderedTask& task = tasks[i];
    const Instruction& instruction = *task.instruction;
    const Sharing& sharing = task.sharing;
    Part& part = parts.emplace_back(instruction.kernel == Kernel::kCheck
                                        ? whole_of(instruction)
                                        : part_of(instruction, sharing, number));
    part.partials = task.partials;
    if (instruction.kernel != Kernel::kMatmul || sharing.round == Round::kTotal) continue;
    const MatmulPlan& plan = plans_.emplace_back(
        kernels_for(instruction.dtype)
            .plan_matmul(instruction, block_of(part, sharing, group.blocks, 0), caches()));
    part.plan = &plan;
    if (plan.kept_bytes)
      part.kept = memory_.allocate((task.first_thread + number) % threads(), plan.kept_bytes);
    if (sharing.round == Round::kOnly) continue;
    const Index item = instruction.operands[0].matrix.item_size;
    part.partials.data += number / (sharing.parts / sharing.subtrees) * part.partials.stride * item;
  }
  for (int block = 0; block < group.blocks; ++block) {
    for (size_t k = 0; k < parts.size(); ++k) {
      const OrderedTask& task = tasks[group.tasks[k]];
      const int thread = (task.first_thread + number) % threads();
      Part part = block_of(parts[k], task.sharing, group.blocks, block);
      Call call{};
      call.run = kernels_for(task.instruction->dtype).run;
      call.instruction = task.instruction;
      call.part = part;
      call.phase = task.phase;
      call.moved_lines = task.moved_lines / group.blocks;
      for (const Use& use : task.uses) {
        if (const Index bytes = move_of(use, task.sharing, parts[k], part, thread))
          call.moves.emplace_back(use.operand, bytes);
      }
      calls_[thread].push_back(std::move(call));
      tasks_[thread].push_back(group.tasks[k]);
    }
  }
}

// How far a temporary lies from its place in the workspace during one block of a thread's `own`
// part. There it would border on the next thread's, and each would prefetch the other's lines.
Index Schedule::move_of(const Use& use, const Sharing& sharing, Part own, Part block, int thread) {
  if (use.reach == Reach::kAnyone) return 0;
  const Index stride = use.cut.stride();
  const Range all = range_of(own, main_axis(sharing));
  // Each block takes the place of the one before, which is in the cache already.
  const int blocks = use.reach == Reach::kOwnBlock ? block.blocks : 1;
  const Index first = blocks > 1 ? range_of(block, main_axis(sharing)).begin : all.begin;
  const Index own_bytes = all.size() * stride, spare = kMostUnevenness * use.first->cut.stride();
  const Index bytes =
      use.cut.has_whole_slices() ? least(own_bytes / blocks + spare, own_bytes) : use.extent;
  if (threads() == 1 || bytes > caches().l2_bytes) return (all.begin - first) * stride;
  const char* const begin = use.first->begin;
  char*& home = homes_[{begin, thread}];
  if (!home)
    home = memory_.allocate(thread, bytes + kCacheLine) +
           reinterpret_cast<uintptr_t>(begin + all.begin * stride) % kCacheLine;
  return reinterpret_cast<intptr_t>(home) - reinterpret_cast<intptr_t>(begin) - first * stride;
}

void Schedule::add_waits(const std::vector<OrderedTask>& tasks) {
  const int count = threads();
  // By task and thread, how many calls the thread has made when its part is done; or 0.
  std::vector<int> done(tasks.size() * count);
  for (int thread = 0; thread < count; ++thread) {
    longest_ = most(longest_, calls_[thread].size());
    for (size_t k = 0; k < tasks_[thread].size(); ++k)
      done[tasks_[thread][k] * count + thread] = static_cast<int>(k + 1);
  }
  for (int thread = 0; thread < count; ++thread) {
    std::vector<Index> seen(count, -longest_);
    // In each phase, a thread looks at another's progress once, when it first needs to.
    std::vector<Call*> looked_at(count);
    for (size_t k = 0; k < calls_[thread].size(); ++k) {
      Call& call = calls_[thread][k];
      for (const Need& need : tasks[tasks_[thread][k]].needs) {
        for (int other = 0; other < count && !need.own_part; ++other) {
          const Index calls = done[need.task * count + other];
          const Index needed = calls - need.in_last_step * longest_;
          if (other == thread || calls == 0 || needed <= seen[other]) continue;
          seen[other] = needed;
          Call*& first = looked_at[other];
          if (!first || first->phase != call.phase) (first = &call)->waits.push_back({other, 0});
          for (Wait& wait : first->waits) wait.calls = wait.thread == other ? needed : wait.calls;
        }
      }
    }
  }
  for (const std::vector<Call>& calls : calls_) {
    for (const Call& call : calls) {
      for (const Wait& wait : call.waits)
        calls_[wait.thread][(wait.calls + longest_ - 1) % longest_].is_awaited = true;
    }
  }
}

}  // namespace tmlp
