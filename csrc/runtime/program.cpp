#include "program.h"

#include <algorithm>
#include <chrono>
#include <optional>

#include "cpu.h"
#include "distribute.h"
#include "pool.h"

namespace tmlp {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// The clock is read between bursts of steps, about every 25 us.
constexpr double kCyclesPerBurst = 100000;
// A longer step, about 400 us, gains from threads however far apart they are.
constexpr double kMostPacedCycles = 1500000;

void run_calls(const void* job, int thread, const Context& context) {
  for (const Call& call : static_cast<const Stage*>(job)->calls[thread]) {
    call.run(*call.instruction, call.part, context);
  }
}

}  // namespace

bool passes_check(const Instruction& check) {
  bool failed = false;
  kernels_for(check.dtype).run(check, 0, {nullptr, 0, &failed});
  return !failed;
}

Instruction& Program::append(const Instruction& instruction) {
  scheduled_threads_ = 0;
  steps_ = done_ = 0;
  Instruction& stored = code_.emplace_back(instruction);
  stored.number = code_.size() - 1;
  cycles_ += stored.kernel == Kernel::kHost ? kCyclesPerBurst : stored.cycles;
  if (stored.kernel == Kernel::kScatter) scatters_.push_back(&stored);
  if (stored.kernel == Kernel::kGather) gathers_.push_back(&stored);
  if (stored.kernel != Kernel::kCheck) return stored;
  stored.kernel = Kernel::kHost;  // so that the threads meet around it
  return checks_[stored.number] = instruction;
}

void Program::check_on_entry(size_t gather, const Instruction& check) {
  const Instruction& input = *gathers_.at(gather);
  const Matrix &batch = input.operands[1].matrix, &x = check.operands[0].matrix;
  const Index first = (x.data - batch.data) / batch.item_size,
              last = first + (check.cols - 1) * x.col_stride;
  require(check.n_operands == 2 && check.n_outer == 0 && check.rows == input.rows &&
              check.cols > 0 && x.dtype == batch.dtype && std::min(first, last) >= 0 &&
              std::max(first, last) < input.cols,
          "a check on entry must bound some columns of an input");
  entry_checks_.push_back({&input, first, x.col_stride, check});
}

bool Program::passes_entry_check(size_t number) {
  auto& [gather, first_column, column_stride, check] = entry_checks_.at(number);
  const Matrix& source = gather->operands[0].matrix;
  const auto passes = [&, &check = check, start = first_column * source.col_stride,
                       stride = column_stride * source.col_stride](Index first, Index count,
                                                                   const int64_t* order) {
    check.operands[0].matrix = {
        source.data + (first * source.row_stride + start) * source.item_size, source.row_stride,
        stride, source.dtype, source.item_size};
    check.rows = count, check.order = order;
    return passes_check(check);
  };
  const Index count = std::max<Index>(steps_ - 1, 0) * batch_ + gather->rows;
  if (!gather->order) return passes(first_, count, nullptr);
  check.source_rows = gather->source_rows;
  // A straight pass over every row clears nearly all data many times sooner than one in the order.
  return (check.source_rows <= 4 * count && passes(0, check.source_rows, nullptr)) ||
         passes(0, count, gather->order + first_);
}

void Program::replace_matrix(size_t instruction, const Csr& csr) {
  require(instruction < code_.size() && code_[instruction].csr &&
              code_[instruction].csr->cols == csr.cols,
          "the sparse matrix has another number of columns than the program was compiled for");
  code_[instruction].csr = &csr;
}

void Program::vouch(size_t number, bool is_finite) {
  Instruction& instruction = code_.at(number);
  instruction.b_is_finite = is_finite;
  distribute(instruction, instruction.parts, instruction.split);  // its plan goes by that
}

bool Program::bind(const std::vector<ArrayRef>& sources, const ArrayRef* order,
                   const std::vector<ArrayRef>& sinks, Index first, Index steps) {
  steps_ = done_ = 0;
  require(sources.size() == gathers_.size(), "the program takes another number of inputs");
  require(sinks.empty() || sinks.size() == scatters_.size(),
          "the program has another number of outputs");
  constexpr Index kLimit = Index{1} << 48;
  batch_ = gathers_.empty() ? 0 : gathers_[0]->rows;
  require(first >= 0 && first < kLimit && steps >= 0 && steps < kLimit / std::max<Index>(batch_, 1),
          "the range of steps is out of bounds");
  const Index last_step = first + std::max<Index>(steps - 1, 0) * batch_;

  Rows order_view{};
  if (order) {
    require(order->ndim == 1 && view_as_rows(*order, order_view) &&
                order_view.matrix.row_stride == 1 && order->dtype == DType::kI64,
            "the order of rows must be a contiguous int64 vector");
  }
  const auto* order_data = reinterpret_cast<const int64_t*>(order_view.matrix.data);
  Index checked_rows = -1;
  for (size_t i = 0; i < sources.size(); ++i) {
    Instruction& gather = *gathers_[i];
    const Matrix& batch = gather.operands[1].matrix;
    Rows source;
    if (!view_as_rows(sources[i], source)) return false;
    if (!is_float(batch.dtype) && batch.dtype != source.matrix.dtype) return false;
    const Index end = last_step + gather.rows;
    require(source.cols == gather.cols,
            "an input has another size than the program was compiled for");
    require(end <= (order ? order_view.rows : source.rows),
            "there are too few rows for these steps");
    if (order && (source.rows != checked_rows || gather.rows != batch_)) {
      check_row_numbers(order_view.matrix, first, end - first, source.rows);
      checked_rows = source.rows;
    }
    gather.operands[0].matrix = source.matrix;
    gather.order = order_data;
    gather.order_size = order_view.rows;
    gather.source_rows = source.rows;
  }
  for (size_t i = 0; i < scatters_.size(); ++i) {
    Instruction& scatter = *scatters_[i];
    Rows sink{};
    if (!sinks.empty() && sinks[i].data) {
      require(sinks[i].writable && view_as_rows(sinks[i], sink) && sink.matrix.col_stride == 1 &&
                  sink.matrix.dtype == scatter.operands[0].matrix.dtype &&
                  sink.cols == scatter.cols && last_step + scatter.rows <= sink.rows,
              "a sink does not fit the output that it collects");
    }
    scatter.operands[1].matrix = sink.matrix;
  }
  first_ = first, steps_ = steps;
  return true;
}

void Program::reschedule() {
  const int threads = num_threads();
  if (threads == scheduled_threads_) return;
  scheduled_threads_ = 0;
  stages_ = schedule(code_, threads);
  scheduled_threads_ = threads;
  pace_ = {};
  paced_ =
      cycles_ < kMostPacedCycles && std::any_of(
                                        stages_.begin(), stages_.end(),
                                        [](const Stage& stage) { return stage.calls.size() > 1; });
}

void Program::run_steps(Index count, bool alone, const HostCall& host) {
  char* const scratch = own_scratch();
  std::optional<KernelFloatMode> mode(std::in_place);
  for (; count > 0; --count, ++done_) {
    const Index position = first_ + done_ * batch_;
    for (const Stage& stage : stages_) {
      const int threads = static_cast<int>(stage.calls.size());
      if (stage.host) {
        const auto check = checks_.find(stage.host->number);
        if (check != checks_.end() && passes_check(check->second)) continue;
        mode.reset();  // NumPy runs in the caller's mode, as it does in eager code
        host(stage.host->number);
        mode.emplace();
      } else if (alone || threads == 1) {
        for (int thread = 0; thread < threads; ++thread)
          run_calls(&stage, thread, {scratch, position});
      } else {
        run_parts(run_calls, &stage, threads, position);
      }
    }
  }
}

Index Program::run(double seconds, const HostCall& host) {
  reschedule();
  if (steps_ - done_ == 1 && !paced_) run_steps(1, false, host);  // with no need for a clock
  if (done_ == steps_) return done_;
  const Index burst = static_cast<Index>(kCyclesPerBurst / (cycles_ + 50)) + 1;
  const Clock::time_point start = Clock::now();
  for (Clock::time_point before = start;;) {
    const Index count = std::min(burst, steps_ - done_);
    run_steps(count, pace_.alone(), host);
    const Clock::time_point now = Clock::now();
    if (paced_) pace_.record(Seconds(now - before).count() / count);
    if (done_ == steps_ || Seconds(now - start).count() > seconds) return done_;
    before = now;
  }
}

std::vector<double> Program::profile(int repeats, const HostCall& host) {
  require(done_ < steps_ && repeats > 0, "there is no step to profile");
  reschedule();
  std::vector<double> seconds(code_.size());
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (const Instruction& instruction : code_) {
      std::optional<KernelFloatMode> mode;
      if (instruction.kernel != Kernel::kHost) mode.emplace();
      const Clock::time_point start = Clock::now();
      if (mode) {
        run_parts(run_part, &instruction, instruction.parts,
                  first_ + (done_ + repeat % (steps_ - done_)) * batch_);
      } else if (const auto check = checks_.find(instruction.number);
                 check == checks_.end() || !passes_check(check->second)) {
        host(instruction.number);
      }
      seconds[instruction.number] += Seconds(Clock::now() - start).count() / repeats;
    }
  }
  return seconds;
}

std::vector<std::vector<std::vector<size_t>>> Program::stages() {
  reschedule();
  std::vector<std::vector<std::vector<size_t>>> result;
  for (const Stage& stage : stages_) {
    auto& threads = result.emplace_back();
    if (stage.host) threads.push_back({stage.host->number});
    for (const std::vector<Call>& calls : stage.calls) {
      auto& numbers = threads.emplace_back();
      for (const Call& call : calls) numbers.push_back(call.instruction->number);
    }
  }
  return result;
}

}  // namespace tmlp
