// Threads that sleep until they are given work. They start on first use, and again in a forked child.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "support/counts.hpp"

namespace maskahead {

// On the clock of Python's time.monotonic_ns().
inline std::int64_t now_ns() {
  const auto since = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::nanoseconds>(since).count();
}

// The core that this thread is on, or -1 where the system does not say.
int current_core();
// Linux often wakes a thread on the core of the one that woke it, and the two then take turns beside an idle
// core. This moves the calling thread off `core`, and leaves it free to go anywhere afterwards.
void leave_core(int core);

// When one thread worked. The pool's threads count from 1, and 0 is a waiter that joined in.
struct Span {
  u32 thread;
  std::int64_t start_ns, end_ns;
};

class Pool {
 public:
  using Task = std::function<void(u32 thread)>;

  explicit Pool(u32 num_threads) : num_threads_(num_threads) {}
  // Waits for the tasks that have begun, and drops the rest.
  ~Pool();

  u32 num_threads() const { return num_threads_; }
  // Runs `task` on up to `num_copies` threads. Callers take turns.
  void post(const Task& task, std::size_t num_copies);
  // From now on the threads get about a tenth of a core that something else wants. Only Linux can do that.
  void lower_priority();

 private:
  struct Crew {
    u32 num_forks;  // that this process had been through when the threads started
    std::mutex mutex;
    std::condition_variable wake;
    std::deque<Task> tasks;
    std::vector<std::thread> threads;
    std::vector<long> thread_ids;  // the system's
    bool is_low = false, closing = false;
  };

  static void serve(Crew& crew, u32 thread);
  void abandon_if_forked();
  Crew& crew();

  u32 num_threads_;
  std::unique_ptr<Crew> crew_;
};

}  // namespace maskahead
