#include "runtime/pool.hpp"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

#include "support/fork.hpp"

namespace maskahead {
namespace {

#ifdef __linux__
long this_thread_id() { return syscall(SYS_gettid); }
void lower_priority_of(long thread_id) {
  const auto id = static_cast<id_t>(thread_id);
  setpriority(PRIO_PROCESS, id, getpriority(PRIO_PROCESS, id) + 10);
}
#else
long this_thread_id() { return 0; }
void lower_priority_of(long) {}
#endif

}  // namespace

#ifdef __linux__
int current_core() { return sched_getcpu(); }

void leave_core(int core) {
  cpu_set_t allowed;
  if (core < 0 || core != current_core() || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(static_cast<unsigned>(core), &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
int current_core() { return -1; }
void leave_core(int) {}
#endif

// The parent's threads do not exist in a child, so their crew can be neither joined nor destroyed.
void Pool::abandon_if_forked() {
  if (crew_ && crew_->num_forks != fork_guard().num_forks) static_cast<void>(crew_.release());
}

Pool::~Pool() {
  abandon_if_forked();
  if (!crew_) return;
  {
    const std::lock_guard lock(crew_->mutex);
    crew_->closing = true;
  }
  crew_->wake.notify_all();
  for (std::thread& thread : crew_->threads) thread.join();
}

void Pool::serve(Crew& crew, u32 thread) {
  // Signals are for Python's threads, where they can interrupt something.
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGALRM, SIGCHLD}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  std::unique_lock lock(crew.mutex);
  crew.thread_ids.push_back(this_thread_id());
  if (crew.is_low) lower_priority_of(crew.thread_ids.back());
  for (;;) {
    crew.wake.wait(lock, [&] { return crew.closing || !crew.tasks.empty(); });
    if (crew.closing) return;
    {
      const Task task = std::move(crew.tasks.front());
      crew.tasks.pop_front();
      lock.unlock();
      task(thread);
    }
    lock.lock();
  }
}

Pool::Crew& Pool::crew() {
  abandon_if_forked();
  if (!crew_) {
    crew_ = std::make_unique<Crew>();
    crew_->num_forks = fork_guard().num_forks;
    for (u32 thread = 1; thread <= num_threads_; ++thread) {
      crew_->threads.emplace_back(serve, std::ref(*crew_), thread);
    }
  }
  return *crew_;
}

void Pool::post(const Task& task, std::size_t num_copies) {
  num_copies = std::min<std::size_t>(num_copies, num_threads_);
  if (num_copies == 0) return;
  Crew& workers = crew();
  assert(workers.num_forks == fork_guard().num_forks && workers.threads.size() == num_threads_);
  {
    const std::lock_guard lock(workers.mutex);
    workers.tasks.insert(workers.tasks.end(), num_copies, task);
  }
  num_copies > 1 ? workers.wake.notify_all() : workers.wake.notify_one();
}

void Pool::lower_priority() {
  Crew& workers = crew();
  const std::lock_guard lock(workers.mutex);
  if (std::exchange(workers.is_low, true)) return;
  std::ranges::for_each(workers.thread_ids, lower_priority_of);
}

}  // namespace maskahead
