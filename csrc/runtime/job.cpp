#include "runtime/job.hpp"

#include "support/fork.hpp"

namespace maskahead {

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
  if (next_row_.load(std::memory_order_relaxed) >= rows_.size()) return;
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
  assert(finished());
}

std::vector<std::pair<std::size_t, std::string>> Job::failures() {
  const std::lock_guard lock(mutex_);
  return failures_;
}

std::vector<Span> Job::spans() {
  const std::lock_guard lock(mutex_);
  return spans_;
}

}  // namespace maskahead
