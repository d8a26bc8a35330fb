#include "runtime/lookahead.hpp"

#include <utility>

#include "support/fork.hpp"

namespace maskahead {
namespace {

// A slow token adds strikes and a quick one takes one off. A cold mask now and then is forgiven.
constexpr u32 kStrikesPerSlowToken = 8, kForgivenStrikes = 8, kMaxStrikes = 32;
constexpr std::size_t kMaxSpans = 1024;

bool allows_only_stops(const Matcher& matcher, const u32* mask) {
  const auto stops = matcher.stop_tokens();
  for (u32 word = 0; word < matcher.tokens().num_words(); ++word) {
    for (u32 bits = mask[word]; bits; bits &= bits - 1) {
      if (!std::ranges::count(stops, 32 * word + static_cast<u32>(std::countr_zero(bits)))) return false;
    }
  }
  return true;
}

}  // namespace

Lookahead::Lookahead(std::span<u32* const> masks, u32 num_threads)
    : num_threads_(num_threads), quick_pool_(std::make_unique<Pool>(num_threads)) {
  for (u32* mask : masks) {
    if (!rows_.empty()) free_.insert(static_cast<u32>(rows_.size()));
    rows_.push_back({mask});
  }
}

Lookahead::~Lookahead() {
  const std::lock_guard lock(mutex_);
  is_closing_ = true;
}

Lookahead::Row& Lookahead::row_at(u32 slot, std::initializer_list<Stage> stages) {
  if (slot >= rows_.size() || rows_[slot].is_closed || !std::ranges::count(stages, rows_[slot].stage)) {
    throw std::invalid_argument("slot " + std::to_string(slot) + " is not ready for that");
  }
  return rows_[slot];
}

std::optional<u32> Lookahead::occupy(Row row) {
  if (free_.empty()) return std::nullopt;
  const u32 slot = free_.extract(free_.begin()).value();
  assert(slot > 0 && rows_[slot].stage == Stage::Free);
  row.mask = rows_[slot].mask, row.stage = Stage::Idle;
  rows_[slot] = std::move(row);
  return slot;
}

std::optional<u32> Lookahead::open(std::shared_ptr<Matcher> matcher, bool jumps, bool completes) {
  const std::lock_guard lock(mutex_);
  return occupy({.matcher = std::move(matcher), .jumps = jumps, .completes = completes});
}

std::optional<u32> Lookahead::branch(u32 parent) {
  const std::lock_guard lock(mutex_);
  const Row& row = row_at(parent, {Stage::Idle, Stage::Mask});
  return occupy({.matcher = row.matcher,
                 .jumps = row.jumps,
                 .completes = row.completes,
                 .is_copy_due = true,
                 .strikes = row.strikes});
}

void Lookahead::free(u32 slot) {
  rows_[slot] = {rows_[slot].mask};
  free_.insert(slot);
}

void Lookahead::close(u32 slot) {
  const std::lock_guard lock(mutex_);
  Row& row = row_at(slot, {Stage::Idle, Stage::Held, Stage::Accept, Stage::Uncut, Stage::Jump, Stage::Mask});
  row.is_closed = true;
  std::erase(with_news_, slot);
  late_.erase(slot);
  if (row.stage == Stage::Idle) free(slot);
}

bool Lookahead::is_often_slow(const Row& row) const {
  return row.strikes > kForgivenStrikes && num_threads_ > 0;
}

void Lookahead::count(const Row& row, int change) {
  if (row.is_late || row.stage == Stage::Idle || row.stage == Stage::Held) return;
  num_masks_due_ += change;
  if (row.stage != Stage::Mask) num_texts_due_ += change;
}

// Every change of stage goes through here, which keeps the queues and the counts true.
void Lookahead::move(u32 slot, Stage stage) {
  Row& row = rows_[slot];
  const bool had_texts_due = num_texts_due_ > 0, had_masks_due = num_masks_due_ > 0;
  count(row, -1);
  row.stage = row.is_closed ? Stage::Idle : stage;
  count(row, +1);
  assert(0 <= num_texts_due_ && num_texts_due_ <= num_masks_due_);
  bool is_news = (had_texts_due && !num_texts_due_) || (had_masks_due && !num_masks_due_);
  if (row.stage == Stage::Uncut) {
    uncut_.push_back(slot);
  } else if (row.stage != Stage::Idle) {
    (is_often_slow(row) ? slow_ : row.stage == Stage::Mask ? masks_ : texts_).push_back(slot);
  } else {
    const bool was_slow = std::exchange(row.worked_ns, 0) > patience_ns_;
    row.strikes =
        was_slow ? std::min(row.strikes + kStrikesPerSlowToken, kMaxStrikes) : minus(row.strikes, 1);
    if (std::exchange(row.is_late, false)) late_.erase(slot), has_caught_up_ = is_news = true;
    if (row.is_closed) free(slot);
  }
  // Texts to cut are handed over together, when the threads have no more to find.
  if (is_news || (!uncut_.empty() && texts_.empty())) changed_.notify_all();
}

void Lookahead::submit(std::span<const u32> slots, std::span<const int> sources,
                       std::span<const std::int64_t> tokens) {
  const std::lock_guard lock(mutex_);
  const auto is_beyond = [&](int source) { return source >= std::ssize(tokens); };
  if (!held_.empty() || slots.size() != sources.size() || std::ranges::any_of(sources, is_beyond)) {
    throw std::invalid_argument("each slot needs a source among the tokens, and the last rows a start");
  }
  for (const u32 slot : slots) row_at(slot, {Stage::Idle});
  for (std::size_t i = 0; i < slots.size(); ++i) {
    row_at(slots[i], {Stage::Idle}).stage = Stage::Held;
    held_.emplace_back(slots[i], sources[i] < 0 ? nullptr : &tokens[static_cast<std::size_t>(sources[i])]);
  }
}

void Lookahead::start() {
  const std::lock_guard lock(mutex_);
  for (const auto& [slot, token] : std::exchange(held_, {})) {
    Row& row = rows_[slot];
    const bool is_skipped = token && *token < 0;
    row.token = token && !is_skipped ? std::optional(saturate(static_cast<u64>(*token))) : std::nullopt;
    row.is_late = is_often_slow(row);
    if (row.is_late) late_.insert(slot);
    move(slot, is_skipped ? Stage::Idle : Stage::Accept);
  }
  wake_threads();
}

void Lookahead::resume(const std::vector<std::pair<u32, std::vector<u32>>>& cuts) {
  const std::lock_guard lock(mutex_);
  for (const auto& [slot, cut] : cuts) {
    if (slot >= rows_.size() || rows_[slot].stage != Stage::Uncut || std::ranges::count(uncut_, slot)) {
      throw std::invalid_argument("slot " + std::to_string(slot) + " has handed out no text to cut");
    }
    cuts_.add(rows_[slot].forced, rows_[slot].cut = cut);
    move(slot, Stage::Jump);
  }
  wake_threads();
}

void Lookahead::wake_threads() {
  if (is_closing_) return;
  const auto post = [this](Pool& pool, std::size_t num_rows) {
    pool.post([this, &pool](u32 thread) { work(&pool, thread); }, num_rows);
  };
  post(*quick_pool_, texts_.size() + masks_.size());
  if (slow_.empty()) return;
  if (!slow_pool_) (slow_pool_ = std::make_unique<Pool>(num_threads_))->lower_priority();
  post(*slow_pool_, slow_.size());
}

Lookahead::Stage Lookahead::run(Row& row, Stage stage, Outcome& outcome) {
  Matcher& matcher = *row.matcher;
  if (stage == Stage::Mask) return matcher.fill_mask(row.mask), Stage::Idle;
  if (stage == Stage::Accept) {
    if (row.token) {
      // A stop token where the text is not complete is one that the grammar itself names.
      outcome.has_stopped = std::ranges::count(matcher.stop_tokens(), *row.token) && matcher.is_complete();
      if (outcome.has_stopped) return Stage::Idle;
      if (*row.token >= matcher.tokens().size() || !matcher.accept(*row.token)) {
        throw MatcherFailure("token " + std::to_string(*row.token) + " is not allowed here");
      }
    }
    std::optional<Forced> forced = row.jumps ? find_forced(matcher) : std::nullopt;
    if (!forced) return finish_text(row, outcome);
    row.forced = std::move(*forced);
    std::optional<std::vector<u32>> cut = cuts_.find(row.forced);
    if (!cut) return Stage::Uncut;
    row.cut = std::move(*cut);
  }
  outcome.forced = jump(matcher, row.forced.text, row.cut);
  return finish_text(row, outcome);
}

Lookahead::Stage Lookahead::finish_text(Row& row, Outcome& outcome) {
  if (row.completes) outcome.completion = row.matcher->completion();
  if (!row.matcher->is_complete()) return Stage::Mask;
  row.matcher->fill_mask(row.mask);
  outcome.must_stop = allows_only_stops(*row.matcher, row.mask);
  return Stage::Idle;
}

void Lookahead::work(const Pool* pool, u32 thread) {
  leave_core(busy_core_);
  const std::shared_lock inside(*fork_guard().gate);
  std::unique_lock lock(mutex_);
  const bool is_slow = !is_closing_ && pool == slow_pool_.get();
  const std::int64_t start = now_ns();
  std::int64_t now = start;
  while (!is_closing_ && (is_slow || pool == quick_pool_.get())) {
    std::deque<u32>& queue = is_slow ? slow_ : texts_.empty() ? masks_ : texts_;
    if (queue.empty()) break;
    const u32 slot = queue.front();
    queue.pop_front();
    Row& row = rows_[slot];
    const std::int64_t since = now;
    Stage stage = row.stage;
    assert(stage == Stage::Accept || stage == Stage::Jump || stage == Stage::Mask);
    assert(is_slow || stage != Stage::Mask || texts_.empty());
    const bool is_copy_due = std::exchange(row.is_copy_due, false);
    if (!is_slow) running_.push_back({slot, since});
    lock.unlock();

    Outcome outcome;
    try {
      if (is_copy_due) row.matcher = row.matcher->fork();
      stage = run(row, stage, outcome);
    } catch (const std::exception& error) {
      outcome.failure = error.what(), stage = Stage::Idle;
    }
    now = now_ns();

    lock.lock();
    row.worked_ns += now - since;
    const bool has_news = !outcome.forced.empty() || outcome.has_stopped || outcome.must_stop ||
                          outcome.completion || !outcome.failure.empty();
    if (has_news && !row.is_closed) {
      row.outcome = std::move(outcome);
      if (!std::ranges::count(with_news_, slot)) with_news_.push_back(slot);
    }
    const bool is_stranded =
        !is_slow && !std::erase_if(running_, [&](Running at) { return at.slot == slot; });
    move(slot, stage);
    if (is_stranded) --num_stranded_, wake_threads();
  }
  if (now > start && spans_.size() < kMaxSpans) {
    spans_.push_back({thread + (is_slow ? num_threads_ : 0), start, now});
  }
}

// The threads at those rows cannot be interrupted, so they are left to it and their whole pool is replaced.
void Lookahead::leave_slow_rows(std::int64_t now) {
  if (running_.empty() || now - running_.front().since_ns <= patience_ns_) return;
  for (const Running& at : std::exchange(running_, {})) {
    Row& row = rows_[at.slot];
    count(row, -1);
    row.is_late = true;
    if (!row.is_closed) late_.insert(at.slot);
    ++num_stranded_;
  }
  quick_pool_->lower_priority();
  retired_.push_back(std::exchange(quick_pool_, std::make_unique<Pool>(num_threads_)));
  wake_threads();
}

std::vector<Lookahead::Uncut> Lookahead::wait(Goal goal, std::int64_t patience_ns) {
  busy_core_ = -1;
  std::vector<std::unique_ptr<Pool>> ended;  // joined after the lock is released
  std::unique_lock lock(mutex_);
  patience_ns_ = patience_ns;
  if (num_threads_ == 0) {
    lock.unlock();
    work(quick_pool_.get(), 0);
    lock.lock();
  }
  if (num_stranded_ == 0) ended.swap(retired_);
  const std::int64_t give_up = now_ns() + patience_ns;
  for (;;) {
    const std::int64_t now = now_ns();
    leave_slow_rows(now);
    const bool is_reached = goal == Goal::Texts   ? num_texts_due_ == 0
                            : goal == Goal::Masks ? num_masks_due_ == 0
                                                  : has_caught_up_ || now >= give_up;
    if (is_reached || (!uncut_.empty() && texts_.empty())) break;
    const std::int64_t next_look = (running_.empty() ? now : running_.front().since_ns) + patience_ns + 1;
    changed_.wait_for(lock, std::chrono::nanoseconds(next_look - now));
  }
  std::vector<Uncut> texts;
  for (const u32 slot : std::exchange(uncut_, {})) {
    texts.push_back({slot, rows_[slot].forced.context, rows_[slot].forced.text});
  }
  return texts;
}

Lookahead::News Lookahead::take_news() {
  const std::lock_guard lock(mutex_);
  News news{{}, {late_.begin(), late_.end()}};
  std::erase_if(with_news_, [&](u32 slot) {
    if (rows_[slot].is_late) return false;
    news.outcomes.emplace_back(slot, std::exchange(rows_[slot].outcome, {}));
    return true;
  });
  has_caught_up_ = false;
  return news;
}

std::vector<Span> Lookahead::take_spans() {
  const std::lock_guard lock(mutex_);
  return std::exchange(spans_, {});
}

}  // namespace maskahead
