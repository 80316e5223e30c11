// Random programs whose instructions keep reusing each other's memory: any schedule, on any
// threads, must give the bits of one thread that runs them in order.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>

#include "../../csrc/runtime/cpu.h"
#include "../../csrc/runtime/pool.h"
#include "../../csrc/runtime/program.h"
#include "../../csrc/runtime/ranges.h"
#include "support.h"

namespace tmlp {
namespace {

using Floats = Strided<float>;

class RandomCode {
 public:
  explicit RandomCode(int seed) : random_(seed) {
    for (int i = 0; i < 10; ++i) add_instruction();
  }

  bool same_bits(const RandomCode& other) const {
    return std::memcmp(arena_.data, other.arena_.data, kSlots * arena_.strides[0]) == 0;
  }
  Floats batch(int slot) const { return {&arena_(slot, 0), sizes_[0], sizes_[1], sizes_[1]}; }

  Code pointers() const {
    Code all;
    for (const Instruction& instruction : code) all.push_back(&instruction);
    return all;
  }
  void run_in_order() const {
    for (const Instruction& each : code)
      kernels_for(each.dtype).run(each, whole_of(each), {own_scratch(), 0});
  }

  std::deque<Instruction> code;

 private:
  static constexpr int kSlots = 5;

  // Mostly in the layout that the slot was last written in, which lets threads skip a meeting.
  Floats view(int slot, Index rows, Index cols) {
    const Index start = random_.one_in(12), pitch = cols + random_.one_in(12);
    return {&arena_(slot, start), rows, cols, pitch};
  }
  Floats input(int slot, Index rows, Index cols) {
    return random_.one_in(4) ? view(slot, cols, rows).transposed() : view(slot, rows, cols);
  }

  void add_instruction() {
    // The last result is the next input, and often in the same shape.
    std::swap(slots_[0], slots_[2]);
    std::shuffle(slots_ + 1, slots_ + kSlots, random_);
    const Index kind = random_.below(8);
    if (random_.one_in(3)) std::shuffle(shape_, shape_ + 3, random_);
    const Index m = shape_[0], n = shape_[1], k = shape_[2];
    if (kind < 3) return add_matmul(m, n, k);
    if (kind < 5) return add_elementwise(m, n);
    const Floats x = view(slots_[0], m, n), out = view(slots_[2], m, n);
    const Floats vector = Floats(out.data, m, 1, 1).first_column();
    if (kind == 5) {
      build_softmax(code.emplace_back(), x, {{}, Argument::of(out), {}, {}});
    } else if (const Floats any = input(slots_[0], m, n); can_reduce(Reduction::kSum, any)) {
      build_reduce(code.emplace_back(), kind == 6 ? Reduction::kSum : Reduction::kMax, any, vector);
    }
  }

  void add_elementwise(Index m, Index n) {
    const Floats a = input(slots_[0], m, n), out = view(slots_[2], m, n);
    const Floats b = random_.one_in(3)
                         ? out
                         : input(slots_[1], random_.one_in(3) ? 1 : m, random_.one_in(3) ? 1 : n);
    const Argument arguments[] = {
        Argument::of(a), Argument::of(b), {Place::kRegister}, Argument::of(out)};
    const Statement steps[] = {statement_of("sub", 2, 0, 1), statement_of("sin", 3, 2)};
    build_elementwise(code.emplace_back(), DType::kF32, {m, n}, {arguments, 4, steps, 2});
  }

  void add_matmul(Index m, Index k, Index n) {
    const Floats a = input(slots_[0], m, k), b = input(slots_[1], k, n);
    const Floats out = view(slots_[2], m, n);
    const Floats other = random_.one_in(2) ? out : view(slots_[3], random_.one_in(2) ? 1 : m, n);
    std::swap(shape_[1], shape_[2]);
    const Argument arguments[] = {
        {Place::kProduct}, Argument::of(other), {Place::kRegister}, Argument::of(out)};
    const Statement steps[] = {statement_of("add", 2, 0, 1),
                               statement_of(random_.one_in(2) ? "relu" : "sin", 3, 2)};
    build_matmul(code.emplace_back(), a, b, {Place::kProduct}, {arguments, 4, steps, 2});
  }

  Random random_;
  const Index sizes_[3] = {random_.size(70), random_.size(450), random_.size(100)};
  Index shape_[3] = {sizes_[0], sizes_[1], sizes_[2]};
  int slots_[kSlots] = {0, 1, 2, 3, 4};
  const Guarded<float> arena_{random_, kSlots, [this] {
                                const auto [m, n, k] = sizes_;
                                return std::max({m * n, m * k, n * k}) + m + n + k + 1;
                              }()};
};

// Trains, so to speak: each step gathers rows, runs the code, and scatters a result.
bool program_gives_the_serial_bits(int seed) {
  constexpr Index kSteps = 40;
  RandomCode shared(seed), serial(seed);
  const Floats batch = shared.batch(2);
  const Index rows = batch.sizes[0], cols = batch.sizes[1];
  Random random(seed);
  const Guarded<float> source(random, kSteps * rows, cols), sink(random, kSteps * rows, cols);

  Program program;
  Instruction instruction{};
  build_transfer(instruction, Kernel::kGather, batch);
  program.append(instruction);
  for (const Instruction& each : shared.code) program.append(each);
  build_transfer(instruction, Kernel::kScatter, shared.batch(0));
  program.append(instruction);
  program.bind({source}, nullptr, {sink}, 0, kSteps);
  while (program.run(0, {}) < kSteps) continue;

  const KernelFloatMode mode;
  const size_t bytes = rows * cols * sizeof(float);
  for (Index step = 0; step < kSteps; ++step) {
    std::memcpy(serial.batch(2).data, &source(step * rows, 0), bytes);
    serial.run_in_order();
    if (std::memcmp(serial.batch(0).data, &sink(step * rows, 0), bytes) != 0) return false;
  }
  return shared.same_bits(serial);
}

}  // namespace

// On a busy machine a program mostly runs alone. Here each list of calls has a thread of its own,
// so ThreadSanitizer sees every race that a schedule allows, whatever the timing.
void test_schedule(int seed) {
  const KernelFloatMode mode;
  constexpr Steps kSteps{3, 0, 0};
  RandomCode serial(seed);
  for (Index step = 0; step < 2 * kSteps.count; ++step) serial.run_in_order();
  for (const int threads : {1, 2, 3, 4, 6, 16}) {
    RandomCode shared(seed);
    Schedule schedule(shared.pointers(), threads, {seed % 2 ? 1.0 : 100.0});
    for (int burst = 0; burst < 2; ++burst) {
      std::vector<std::thread> running;
      for (int thread = schedule.threads() - 1; thread >= 0; --thread) {
        running.emplace_back([&, thread] {
          const KernelFloatMode own_mode;
          schedule.run(thread, kSteps, own_scratch());
        });
      }
      for (std::thread& thread : running) thread.join();
      schedule.finish(kSteps);
    }
    expect(shared.same_bits(serial), "a schedule for " + std::to_string(threads), seed);
  }
}

// Three callers compete for the pool while its size keeps changing, and then one has it alone.
void test_pool(int seed) {
  std::atomic<int> finished{0};
  std::vector<std::thread> callers;
  for (int own = seed; own < seed + 3; ++own) {
    callers.emplace_back([&finished, own] {
      expect(program_gives_the_serial_bits(own), "a program in a shared pool", own);
      ++finished;
    });
  }
  for (int turn = 0; finished < 3; ++turn) {
    set_num_threads(turn % 9 ? turn % 9 : 64);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  for (std::thread& caller : callers) caller.join();

  set_num_threads(2);
  expect(program_gives_the_serial_bits(seed + 3), "a program on two threads", seed + 3);
  // Workers that spin, that are falling asleep and that sleep each run their part exactly once.
  set_num_threads(4);
  int counts[4] = {}, *const job = counts;
  for (int round = 1; round <= 60; ++round) {
    run_parts([](const void* own, int part, char*) { ++(*static_cast<int* const*>(own))[part]; },
              &job, 4);
    expect(std::count(counts, counts + 4, round) == 4, "each part runs once", seed);
    std::this_thread::sleep_for(std::chrono::microseconds(10 * round));
  }
}

}  // namespace tmlp
