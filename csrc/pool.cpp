#include "pool.hpp"

#include <pthread.h>
#include <signal.h>

#include <chrono>

#include "fork.hpp"

namespace maskahead {
namespace {

std::int64_t now_ns() {
  const auto since = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::nanoseconds>(since).count();
}

}  // namespace

void Job::run_row(std::size_t index) {
  const Row& row = rows_[index];
  if (!row.matcher) {
    std::memset(row.mask, 0xFF, num_words_ * sizeof(u32));
    return;
  }
  try {
    if (row.token != kUnbounded && !row.matcher->accept(row.token)) {
      throw MatcherFailure("token " + std::to_string(row.token) + " is not allowed here");
    }
    row.mask ? row.matcher->fill_mask(row.mask) : static_cast<void>(row.matcher->prepare_mask(true));
  } catch (const std::exception& error) {
    if (row.mask) row.matcher->fill_stop_mask(row.mask);
    const std::lock_guard lock(mutex_);
    failures_.emplace_back(index, error.what());
  }
}

void Job::work(u32 thread) {
  if (all_claimed()) return;
  const std::shared_lock inside(*fork_guard().gate);
  const std::int64_t start = now_ns();
  u32 num_done = 0;
  for (std::size_t index; (index = next_row_.fetch_add(1, std::memory_order_relaxed)) < rows_.size();
       ++num_done) {
    run_row(index);
  }
  if (num_done == 0) return;
  {
    const std::lock_guard lock(mutex_);
    spans_.push_back({thread, start, now_ns()});
  }
  if (num_done_.fetch_add(num_done, std::memory_order_acq_rel) + num_done == rows_.size()) {
    num_done_.notify_all();
  }
}

void Job::wait() {
  work(0);
  // What is left is another thread's last row, which mostly ends sooner than a sleeper could be woken.
  for (const std::int64_t until = now_ns() + 30'000; !finished() && now_ns() < until;) {
  }
  for (u32 done; (done = num_done_.load(std::memory_order_acquire)) < rows_.size();) num_done_.wait(done);
}

std::vector<std::pair<std::size_t, std::string>> Job::failures() {
  const std::lock_guard lock(mutex_);
  return failures_;
}

std::vector<Job::Span> Job::spans() {
  const std::lock_guard lock(mutex_);
  return spans_;
}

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

  for (;;) {
    std::shared_ptr<Job> job;
    {
      std::unique_lock lock(crew.mutex);
      crew.wake.wait(lock, [&] { return crew.closing || !crew.jobs.empty(); });
      if (crew.closing) return;
      job = crew.jobs.front();
      if (job->all_claimed()) crew.jobs.pop_front();
    }
    job->work(thread);
  }
}

void Pool::submit(std::shared_ptr<Job> job) {
  abandon_if_forked();
  if (num_threads_ == 0 || job->size() == 0) return;
  if (!crew_) {
    crew_ = std::make_unique<Crew>();
    crew_->num_forks = fork_guard().num_forks;
    for (u32 thread = 1; thread <= num_threads_; ++thread) {
      crew_->threads.emplace_back(serve, std::ref(*crew_), thread);
    }
  }
  const std::size_t num_rows = job->size();
  {
    const std::lock_guard lock(crew_->mutex);
    crew_->jobs.push_back(std::move(job));
  }
  num_rows > 1 ? crew_->wake.notify_all() : crew_->wake.notify_one();
}

}  // namespace maskahead
