#include "program.h"

#include <algorithm>

#include "cpu.h"
#include "ranges.h"

namespace tmlp {

bool passes_check(const Instruction& check) {
  bool failed = false;
  kernels_for(check.dtype).run(check, whole_of(check), {nullptr, 0, &failed});
  return !failed;
}

Instruction& Program::append(const Instruction& instruction) {
  executor_.reset();
  steps_ = done_ = 0;
  Instruction& stored = code_.emplace_back(instruction);
  stored.number = code_.size() - 1;
  cycles_ += stored.cycles;
  if (stored.kernel == Kernel::kScatter) scatters_.push_back(&stored);
  if (stored.kernel == Kernel::kGather) gathers_.push_back(&stored);
  if (stored.csr) show_gather_the_matrix(stored);
  return stored;
}

void Program::show_gather_the_matrix(const Instruction& product) {
  for (Instruction* gather : gathers_) {
    const Matrix& batch = gather->operands[1].matrix;
    if (batch.data == product.operands[0].matrix.data && batch.dtype == DType::kI64)
      gather->csr = product.csr;
  }
}

void Program::declare_temporaries(Temporaries temporaries) {
  executor_.reset();
  temporaries_ = temporaries;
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
  show_gather_the_matrix(code_[instruction]);
}

void Program::assume_finite(size_t number, bool is_finite) {
  code_.at(number).b_is_finite = is_finite;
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

Executor& Program::executor() {
  if (executor_) return *executor_;
  Code code;
  for (const Instruction& instruction : code_) code.push_back(&instruction);
  return executor_.emplace(code, temporaries_);
}

Index Program::run(double seconds, const HostCall& host) {
  executor().run({steps_, first_, batch_}, done_, seconds, host);
  return done_;
}

std::vector<double> Program::profile(int repeats, const HostCall& host) {
  require(done_ < steps_ && repeats > 0, "there is no step to profile");
  std::vector<double> seconds(code_.size());
  for (int repeat = 0; repeat < repeats; ++repeat)
    executor().profile(first_ + (done_ + repeat % (steps_ - done_)) * batch_, seconds, host);
  for (double& each : seconds) each /= repeats;
  return seconds;
}

}  // namespace tmlp
