#include "pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <limits>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <system_error>
#include <thread>

#if __has_include(<pthread.h>)
#include <pthread.h>
#define TMLP_HAS_FORK 1
#endif

#include "cpu.h"

namespace tmlp {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Waking a thread takes about 50 us, so a worker spins through the Python between eager calls.
constexpr auto kSpinBeforeSleep = 300us;
constexpr int kSpinsPerClockRead = 256;

struct Scratch {
  alignas(kCacheLine) char bytes[kScratchBytes];
};

class Worker {
 public:
  explicit Worker(int part) : part_(part) {
    std::thread([this] { serve(); }).detach();
  }

  void post(Task task, const void* job, Index position) {
    mail_.task = task;
    mail_.job = job;
    mail_.position = position;
    mail_.callers_core.store(current_core(), std::memory_order_relaxed);
    mail_.state.store(kPosted);
    if (asleep_.load()) {
      {
        std::lock_guard lock(mutex_);
      }
      wake_.notify_one();
    }
  }

  // Whoever wins this runs the part.
  bool claim(int next_state = kIdle) {
    int expected = kPosted;
    return mail_.state.load(std::memory_order_relaxed) == kPosted &&
           mail_.state.compare_exchange_strong(expected, next_state);
  }

  bool idle() const { return mail_.state.load(std::memory_order_acquire) == kIdle; }

 private:
  enum { kIdle, kPosted, kRunning };

  void serve() {
    const KernelFloatMode mode;
    while (true) {
      await_post();
      mail_.task(mail_.job, part_, {scratch_->bytes, mail_.position});
      mail_.state.store(kIdle, std::memory_order_release);
    }
  }

  void await_post() {
    Clock::time_point since;
    for (int spins = 1; !claim(kRunning); ++spins) {
      relax();
      if (spins == kSpinsPerClockRead) {
        avoid_callers_core();
        since = Clock::now();
      }
      if (spins % kSpinsPerClockRead || Clock::now() - since < kSpinBeforeSleep) continue;
      std::unique_lock lock(mutex_);
      asleep_.store(true);
      // No loop: if the caller has taken the part back, another is likely to follow soon.
      if (mail_.state.load() != kPosted) wake_.wait(lock);
      asleep_.store(false);
      avoid_callers_core();
      spins = 0;
    }
  }

  // Linux tends to wake a thread on its waker's core, where the two can only take turns.
  void avoid_callers_core() const {
    if (current_core() == mail_.callers_core.load(std::memory_order_relaxed)) leave_current_core();
  }

  // One cache line carries the job to the worker and the news of its end back. Neighbouring
  // lines are fetched in pairs, hence the alignment.
  struct alignas(2 * kCacheLine) {
    std::atomic<int> state{kIdle}, callers_core{-1};
    Task task;
    const void* job;
    Index position;
  } mail_;
  std::atomic<bool> asleep_{false};
  const int part_;
  const std::unique_ptr<Scratch> scratch_{new Scratch};
  std::mutex mutex_;
  std::condition_variable wake_;
};

// Notices when other programs want the cores too. Threads that must meet every few microseconds
// then mostly wait for each other's turn, and one thread alone is faster.
class Contention {
 public:
  bool should_work_alone(Clock::time_point now) const { return now < alone_until_; }

  void add_lost_time(Clock::duration lost, Clock::time_point now) {
    if (now - window_start_ > kWindow + lost) window_start_ = now - lost, lost_ = {};
    lost_ += lost;
    if (lost_ < kWindow / 3) return;
    const bool again = now - alone_until_ < 5 * kWindow;
    pause_ = again ? std::min<Clock::duration>(4 * pause_, kLongestPause) : kShortestPause;
    alone_until_ = now + pause_;
    lost_ = {};
  }

 private:
  static constexpr Clock::duration kWindow = 15ms, kShortestPause = 15ms, kLongestPause = 960ms;
  Clock::time_point window_start_, alone_until_;
  Clock::duration lost_{}, pause_ = kShortestPause;
};

class Pool {
 public:
  // Returns false, having done nothing, if the caller should run the parts alone.
  bool run(Task task, const void* job, int parts, const Context& context) {
    if (taken_.exchange(true, std::memory_order_acquire)) return false;
    const Clock::time_point start = Clock::now();
    const bool usable = !contention_.should_work_alone(start) && hire(parts - 1);
    if (usable) {
      for (int i = 1; i < parts; ++i) workers_[i - 1]->post(task, job, context.position);
      task(job, 0, context);
      finish(task, job, parts, context, start);
    }
    taken_.store(false, std::memory_order_release);
    return usable;
  }

 private:
  bool hire(int count) {
    try {
      for (; hired_ < count; ++hired_) workers_[hired_] = new Worker(hired_ + 1);
    } catch (const std::exception&) {  // no memory or no threads left: the result is the same
      return false;
    }
    return true;
  }

  void finish(Task task, const void* job, int parts, const Context& context,
              Clock::time_point start) {
    for (int i = 1; i < parts; ++i) {
      if (!workers_[i - 1]->claim()) continue;
      const Clock::time_point before = Clock::now();
      task(job, i, context);
      const Clock::time_point now = Clock::now();
      contention_.add_lost_time(now - before, now);
    }
    Clock::time_point waiting_since{};
    for (int i = 1, spins = 1; i < parts; ++spins) {
      if (workers_[i - 1]->idle()) {
        ++i;
      } else if (spins % kSpinsPerClockRead) {
        relax();
      } else if (waiting_since == Clock::time_point{}) {
        waiting_since = Clock::now();
      } else if (Clock::now() - waiting_since > 50us) {
        std::this_thread::yield();  // the worker may be queued behind this very thread
      }
    }
    if (waiting_since == Clock::time_point{}) return;
    // Parts are not exactly even, so a wait as long as our own part is no sign of contention.
    const Clock::time_point now = Clock::now();
    const Clock::duration excess = (now - waiting_since) - (waiting_since - start);
    if (excess > 200us) contention_.add_lost_time(excess, now);
  }

  std::atomic<bool> taken_{false};
  Contention contention_;
  int hired_ = 0;
  Worker* workers_[kMaxThreads] = {};  // never freed: their threads run until the process ends
};

Pool pool;
std::atomic<int> thread_limit{1};

#if TMLP_HAS_FORK
// A child of fork has none of the parent's threads, and hires its own.
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { new (&pool) Pool; });
#endif

}  // namespace

char* own_scratch() {
  thread_local const std::unique_ptr<Scratch> scratch{new Scratch};
  return scratch->bytes;
}

void run_parts(Task task, const void* job, int parts, Index position) {
  const Context context{own_scratch(), position};
  if (parts > 1 && parts <= num_threads() && pool.run(task, job, parts, context)) return;
  for (int part = 0; part < parts; ++part) task(job, part, context);
}

void set_num_threads(int count) {
  if (count < 1 || count > kMaxThreads) throw std::invalid_argument("bad number of threads");
  thread_limit.store(count, std::memory_order_relaxed);
}

int num_threads() { return thread_limit.load(std::memory_order_relaxed); }

double core_round_trip_ns() {
  constexpr int kTrips = 50000;
  alignas(2 * kCacheLine) std::atomic<int> turn{-1};
  const Clock::time_point deadline = Clock::now() + 200ms;
  const auto play = [&](int first) {
    for (int mine = first; mine < 2 * kTrips; mine += 2) {
      for (int spins = 1; turn.load(std::memory_order_acquire) != mine; ++spins) {
        if (spins % 65536 == 0 && Clock::now() > deadline) return;
      }
      turn.store(mine + 1, std::memory_order_release);
    }
  };
  const int own_core = current_core();
  std::thread other([&] {
    if (current_core() == own_core) leave_current_core();
    turn.store(0);
    play(1);
  });
  while (turn.load() < 0) std::this_thread::yield();
  const Clock::time_point start = Clock::now();
  play(0);
  const std::chrono::duration<double, std::nano> elapsed = Clock::now() - start;
  other.join();
  return turn == 2 * kTrips ? elapsed.count() / kTrips : std::numeric_limits<double>::quiet_NaN();
}

}  // namespace tmlp
