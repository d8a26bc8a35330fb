// A batch of matchers to advance, and their masks to fill, for a caller that waits for all of them.
//
// Rows are claimed from a counter, so a waiter simply joins in, and a job finishes even with no
// threads at all. That is also how it survives fork().
#pragma once

#include "runtime/matcher.hpp"
#include "runtime/pool.hpp"

namespace maskahead {

class Job {
 public:
  struct Row {
    Matcher* matcher;  // null: allow everything
    u32 token;         // to accept first, or kUnbounded
    u32* mask;         // null: only get the mask into the cache
  };

  // The caller keeps the matchers alive until the job has finished. Counting each one's owners here would
  // take a cache miss a row before any thread could start.
  Job(std::vector<Row> rows, std::size_t num_words) : rows_(std::move(rows)), num_words_(num_words) {}
  // Gets one mask into the cache. Nobody need wait for this.
  explicit Job(std::shared_ptr<Matcher> matcher)
      : rows_{{matcher.get(), kUnbounded, nullptr}}, owned_(std::move(matcher)) {}

  std::size_t size() const { return rows_.size(); }
  bool finished() const { return num_done_.load(std::memory_order_acquire) == rows_.size(); }
  // Does rows until none is unclaimed.
  void work(u32 thread);
  void wait();
  std::vector<std::pair<std::size_t, std::string>> failures();
  std::vector<Span> spans();

 private:
  void run_row(std::size_t index);

  std::vector<Row> rows_;
  std::shared_ptr<Matcher> owned_;
  std::size_t num_words_ = 0;
  std::atomic<std::size_t> next_row_ = 0;
  std::atomic<u32> num_done_ = 0;
  std::mutex mutex_;
  std::vector<std::pair<std::size_t, std::string>> failures_;
  std::vector<Span> spans_;
};

}  // namespace maskahead
