// A generator's matchers, kept ahead of its model by threads that never take the GIL.
//
// Each matcher has a slot, which is also its row of the masks. Given a token, a row goes through two stages:
// its text (accept, jump over forced text, see whether only a stop is left), and then its mask. All texts
// come before any mask, because the step may be waiting for them.
//
// No row waits for a slow one. Past the waiter's patience a row is late: it is left to finish on a thread of
// low priority, and new threads take over the rest. A row that is often late starts out on such a thread.
#pragma once

#include <set>

#include "runtime/jump.hpp"
#include "runtime/pool.hpp"

namespace maskahead {

class Lookahead {
 public:
  enum class Goal { Texts, Masks, ALateRow };
  // What followed from a token.
  struct Outcome {
    std::vector<u32> forced;
    bool has_stopped = false;  // the token was a stop, after a complete text
    bool must_stop = false;    // after `forced`, nothing else is allowed
    std::optional<std::vector<u32>> completion;
    std::string failure;
  };
  struct News {
    std::vector<std::pair<u32, Outcome>> outcomes;  // without those that are empty, or of late rows
    std::vector<u32> late;
  };
  struct Uncut {
    u32 slot;
    std::string context, text;
  };

  // Slot 0 is never given out. With no threads, `wait` does all the work, and no row is late.
  Lookahead(std::span<u32* const> masks, u32 num_threads);
  ~Lookahead();

  // The lowest free slot, if there is one. The matcher is the pool's from here on.
  std::optional<u32> open(std::shared_ptr<Matcher> matcher, bool jumps, bool completes);
  // A slot for a copy of the matcher in `parent`, which is made when the new slot is first given a token.
  std::optional<u32> branch(u32 parent);
  // The slot is free again once no thread is working on it.
  void close(u32 slot);

  // Row `slots[i]` is to take `tokens[sources[i]]`, which is not read until `start`. A negative source is for
  // a new row, which has no token yet. A negative token leaves its row as it is.
  void submit(std::span<const u32> slots, std::span<const int> sources, std::span<const std::int64_t> tokens);
  // Until it next waits, the calling thread has work of its own, and the pool keeps off its core.
  void keep_core() { busy_core_ = current_core(); }
  void start();
  // Returns early with forced text that the caller must cut and hand to `resume`, before it waits again.
  std::vector<Uncut> wait(Goal goal, std::int64_t patience_ns);
  void resume(const std::vector<std::pair<u32, std::vector<u32>>>& cuts);
  News take_news();
  std::vector<Span> take_spans();

 private:
  enum class Stage : u8 { Free, Idle, Held, Accept, Uncut, Jump, Mask };
  struct Row {
    u32* mask = nullptr;
    std::shared_ptr<Matcher> matcher = nullptr;
    bool jumps = false, completes = false, is_copy_due = false;
    Stage stage = Stage::Free;
    bool is_late = false, is_closed = false;
    u32 strikes = 0;
    std::int64_t worked_ns = 0;  // on this token
    std::optional<u32> token = std::nullopt;
    Forced forced = {};
    std::vector<u32> cut = {};
    Outcome outcome = {};
  };
  struct Running {
    u32 slot;
    std::int64_t since_ns;
  };

  Row& row_at(u32 slot, std::initializer_list<Stage> stages);
  std::optional<u32> occupy(Row row);
  void free(u32 slot);
  void move(u32 slot, Stage stage);
  bool is_often_slow(const Row& row) const;
  void count(const Row& row, int change);
  void wake_threads();
  void work(const Pool* pool, u32 thread);
  Stage run(Row& row, Stage stage, Outcome& outcome);
  Stage finish_text(Row& row, Outcome& outcome);
  void leave_slow_rows(std::int64_t now);

  const u32 num_threads_;
  std::atomic<int> busy_core_ = -1;
  Cuts cuts_;
  std::mutex mutex_;  // guards what follows. A row's matcher and texts belong to the thread that runs it
  std::condition_variable changed_;
  std::vector<Row> rows_;
  std::set<u32> free_, late_;
  std::vector<std::pair<u32, const std::int64_t*>> held_;
  std::deque<u32> texts_, masks_, slow_;
  std::vector<u32> uncut_, with_news_;
  std::vector<Running> running_;  // on the quick pool, oldest first
  int num_texts_due_ = 0, num_masks_due_ = 0;
  u32 num_stranded_ = 0;  // threads of `retired_` that are still at a row
  bool has_caught_up_ = false, is_closing_ = false;
  std::int64_t patience_ns_ = 1'000'000;
  std::vector<Span> spans_;
  // Last, so that their threads end before anything else is destroyed.
  std::vector<std::unique_ptr<Pool>> retired_;
  std::unique_ptr<Pool> quick_pool_, slow_pool_;
};

}  // namespace maskahead
