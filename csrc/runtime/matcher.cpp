#include "runtime/matcher.hpp"

namespace maskahead {
namespace {

constexpr std::size_t kMaxForcedBytes = 4096;
constexpr u64 kStepsPerState = 16;  // of trying one mask's doubtful tokens, beyond one step for each byte

constexpr u64 kLayersPerStep = 8;
constexpr u64 kManySteps = 512;

std::size_t most_cache_bytes(const CacheLimits& limits) {
  return limits.max_lexicon_bytes + limits.max_machine_bytes + (16 << 20);
}

// Puts a string back to its length when the scope ends.
class Restore {
 public:
  explicit Restore(std::string& text) : text_(text), size_(text.size()) {}
  ~Restore() {
    if (text_.size() != size_) text_.resize(size_);
  }

 private:
  std::string& text_;
  std::size_t size_;
};

}  // namespace

std::string describe_limit(const LimitError& error, u32 max_states) {
  return std::string(error.what()) + " exceeds the limit max_states=" + std::to_string(max_states);
}

Matcher::Matcher(std::shared_ptr<CompiledGrammar> grammar, std::vector<u32> stop_tokens, bool first_space)
    : grammar_(std::move(grammar)),
      stop_tokens_(std::move(stop_tokens)),
      first_space_(first_space),
      machine_(grammar_->machine()),
      outgrown_at_(most_cache_bytes(grammar_->engine().limits())),
      history_(start()) {}

Matcher::Matcher(const Matcher& other)
    : grammar_(other.grammar_),
      stop_tokens_(other.stop_tokens_),
      first_space_(other.first_space_),
      machine_(other.machine_),
      outgrown_at_(other.outgrown_at_),
      failure_(other.failure_),
      history_(other.history_),
      readings_(other.readings_) {}

// One long sequence must not pin caches that grow without end, so it replays itself into new ones.
// Doubling the threshold keeps the cost of that in proportion.
void Matcher::move_if_outgrown() {
  const auto num_bytes = [&] {
    return machine_->num_bytes() + machine_->lexicon().num_bytes() +
           (readings_ ? readings_->arena.num_bytes() : 0);
  };
  if (num_bytes() <= outgrown_at_) return;
  announce_long_work();
  const std::vector<u32> taken = history_.last_tokens(history_.num_tokens());
  machine_ = grammar_->machine();
  history_ = History(start()), readings_ = nullptr;
  u64 num_steps = 0;
  for (const u32 token : taken) advance(token, num_steps);
  outgrown_at_ = std::max(most_cache_bytes(grammar_->engine().limits()), 2 * num_bytes());
}

// A fork starts with no text, and a rollback can lead back into a key whose text has been dropped.
void Matcher::recall_keys() {
  if (!machine_->captures_keys()) return;
  u32 key_size = 0;
  for (const Item& item : history_.items()) key_size = std::max(key_size, item.key_size);
  if (key_size == 0) text_.clear();
  if (key_size <= text_.size()) return;
  text_.clear();
  history_.walk_back([&](u32 token) {
    const std::string_view piece = tokens().text(token);
    return text_.append(piece.rbegin(), piece.rend()).size() < key_size;
  });
  std::ranges::reverse(text_);
}

template <class Work>
auto Matcher::guarded(Work work) {
  const std::lock_guard lock(mutex_);
  if (failure_.empty()) {
    try {
      recall_keys();
      return work();
    } catch (const LimitError& error) {
      failure_ = describe_limit(error, grammar_->engine().limits().max_states) +
                 "\nFix: simplify the constraint, or give the Vocabulary limits=Limits(max_states=...) with "
                 "a higher value";
    }
  }
  throw MatcherFailure(failure_);
}

std::shared_ptr<Matcher> Matcher::fork() {
  const std::lock_guard lock(mutex_);
  return std::make_shared<Matcher>(*this);
}

// Leaves in `out`, which may hold `items`, where they are after `bytes`. With no bytes, it is not touched.
// Leaves the bytes, or as many as fit, on the text.
void Matcher::take_bytes(std::span<const Item> items, std::string_view bytes, Items& out, u64& num_steps,
                         Arena& readings) {
  for (const char byte : bytes) {
    if (items.size() == 1 && !items[0].may_end() && !items[0].reading) {  // as for most bytes
      if (items.data() != out.data()) out.assign(1, items[0]);
      if (!machine_->advance_head(out[0], static_cast<u8>(byte))) out.clear();
      num_steps += out.size();
    } else {
      spare_.clear();
      const std::size_t num_layers =
          machine_->compares_items()
              ? machine_->advance_reading(items, static_cast<u8>(byte), text_, spare_, readings).num_layers
              : machine_->advance(items, static_cast<u8>(byte), text_, spare_);
      num_steps += spare_.size() + num_layers / kLayersPerStep;
      machine_->normalize(spare_);
      out.swap(spare_);
    }
    if (num_steps > kManySteps) announce_long_work();
    if ((items = out).empty()) return;
    remember({&byte, 1});
  }
  if (machine_->compares_items() && !bytes.empty()) machine_->drop_dead_ends(out, text_);
}

// Leaves in `next_` the items after the token.
bool Matcher::try_token(u32 token, u64& num_steps, Arena& readings) {
  const Restore restore(text_);
  const std::string_view bytes = is_stop(token) ? std::string_view() : tokens().text(token);
  const std::size_t size = text_.size();
  next_.clear();
  if (!bytes.empty()) {
    take_bytes(history_.items(), bytes, next_, num_steps, readings);
    for (Item& item : next_) machine_->charge_token(item);
  }
  if (machine_->has_token_heads()) {
    machine_->advance_by_id(history_.items(), token, std::string_view(text_).substr(0, size), next_);
    machine_->normalize(next_);
  }
  return !next_.empty();
}

bool Matcher::advance(u32 token, u64& num_steps) {
  bool stopped = is_stop(token) && complete();
  if (stopped) {
    next_.clear(), text_.clear();
  } else {
    if (!readings_ && machine_->compares_items()) readings_ = std::make_shared<Readings>();
    Arena unused;
    const auto lock = readings_ ? std::unique_lock(readings_->mutex) : std::unique_lock<Lock>();
    if (history_.stopped() || !try_token(token, num_steps, readings_ ? readings_->arena : unused))
      return false;
    remember(tokens().text(token));
    // A stop token that the grammar itself asks for ends the text if nothing more is owed.
    stopped = is_stop(token) && machine_->is_complete(next_, text_);
  }
  assert(stopped || !next_.empty());
  history_.push(token, next_, stopped);
  return true;
}

bool Matcher::accept(u32 token) {
  return guarded([&] {
    move_if_outgrown();
    u64 num_steps = 0;
    return advance(token, num_steps);
  });
}

bool Matcher::collect_masks(bool compute) {
  masks_.clear();
  return std::ranges::all_of(history_.items(),
                             [&](const Item& item) { return machine_->masks(item, text_, masks_, compute); });
}

bool Matcher::prepare_mask(bool compute) {
  return guarded([&] { return collect_masks(compute); });
}

void Matcher::clear_repeats(u32* row, u64& num_steps, Arena& readings) {
  const Restore restore(text_);
  Machine::Doubts doubts;
  machine_->doubt_along_rivals(history_.items(), text_, Trie::kRoot, readings, doubts);
  for (const auto& tokens : doubts.dead) {
    for (const u32 token : tokens) clear_bit(row, token);
  }
  for (const auto& tokens : doubts.doubtful) {
    for (const u32 token : tokens) {
      if (has_bit(row, token) && !try_token(token, num_steps, readings)) clear_bit(row, token);
    }
  }
}

void Matcher::fill_stop_mask(u32* row) const {
  std::memset(row, 0, tokens().num_words() * sizeof(u32));
  for (const u32 token : stop_tokens_) set_bit(row, token);
}

void Matcher::fill_mask(u32* row) {
  guarded([&] {
    if (history_.stopped()) return fill_stop_mask(row);
    collect_masks(true);
    machine_->write(masks_, row);
    Arena readings;
    u64 num_steps = 0;
    const u64 most_steps =
        kStepsPerState * grammar_->engine().limits().max_states + tokens().num_text_bytes();
    for (const Mask* mask : masks_) {
      if (mask->doubtful.size() > kManySteps) announce_long_work();
      for (const u32 token : mask->doubtful) {
        try_token(token, num_steps, readings) ? set_bit(row, token) : clear_bit(row, token);
        if (num_steps > most_steps) throw LimitError("the ambiguity of the next token");
      }
    }
    if (machine_->compares_items()) clear_repeats(row, num_steps, readings);
    const bool can_stop = complete();
    for (const u32 token : stop_tokens_) {
      can_stop || (has_bit(row, token) && try_token(token, num_steps, readings)) ? set_bit(row, token)
                                                                                 : clear_bit(row, token);
    }
  });
}

void Matcher::rollback(std::size_t num_tokens) {
  const std::lock_guard lock(mutex_);
  if (num_tokens > history_.num_tokens()) {
    throw std::invalid_argument("cannot roll back " + std::to_string(num_tokens) + " tokens: only " +
                                std::to_string(history_.num_tokens()) + " have been accepted");
  }
  if (num_tokens > 4096) announce_long_work();
  std::size_t left = num_tokens;
  history_.walk_back([&](u32 token) {
    if (left-- == 0) return false;
    text_.resize(text_.size() - std::min(text_.size(), tokens().text(token).size()));
    return !text_.empty();
  });
  history_.pop(num_tokens);
  if (history_.num_tokens() == 0) readings_ = nullptr;
}

bool Matcher::is_complete() {
  return guarded([&] { return complete(); });
}

bool Matcher::is_stopped() {
  const std::lock_guard lock(mutex_);
  return history_.stopped();
}

std::size_t Matcher::num_tokens() {
  const std::lock_guard lock(mutex_);
  return history_.num_tokens();
}

std::vector<u32> Matcher::last_tokens(std::size_t count) {
  const std::lock_guard lock(mutex_);
  return history_.last_tokens(count);
}

std::string Matcher::forced_bytes() {
  return guarded([&] {
    const Restore restore(text_);
    u64 num_steps = 0;
    Arena readings;
    std::string forced;
    Items at(history_.items().begin(), history_.items().end());
    while (!history_.stopped() && forced.size() < kMaxForcedBytes) {
      const auto [candidates, token_sets] = machine_->options(at, text_);
      if (!token_sets.empty() || machine_->is_complete(at, text_)) break;
      std::string live;
      candidates.for_each([&](u8 byte) {
        if (live.size() > 1) return;
        const Restore tried(text_);
        const char next = static_cast<char>(byte);
        take_bytes(at, {&next, 1}, next_, num_steps, readings);
        if (!next_.empty()) live += next;
      });
      if (live.size() != 1) break;
      take_bytes(at, live, at, num_steps, readings);
      forced += live;
    }
    return forced;
  });
}

bool Matcher::leads_to_token(const Items& items, u32 node, u64& num_steps, Arena& readings) {
  const Trie& trie = tokens().trie();
  bool found = false;
  trie.for_children(node, [&](u32 child) {
    if (found) return;
    const Restore restore(text_);
    const char byte = static_cast<char>(trie.byte(child));
    Items next;
    take_bytes(items, {&byte, 1}, next, num_steps, readings);
    found = !next.empty() &&
            (!trie.own_tokens(child).empty() || leads_to_token(next, child, num_steps, readings));
  });
  return found;
}

bool Matcher::can_span(std::string_view prefix, std::size_t start) {
  return guarded([&] {
    u32 node = Trie::kRoot;
    for (const char byte : prefix.substr(std::min(start, prefix.size()))) {
      if ((node = tokens().trie().child(node, static_cast<u8>(byte))) == Trie::kRoot) return false;
    }
    const Restore restore(text_);
    Items at(history_.items().begin(), history_.items().end());
    u64 num_steps = 0;
    Arena readings;
    take_bytes(at, prefix, at, num_steps, readings);
    return !at.empty() && leads_to_token(at, node, num_steps, readings);
  });
}

// Finding no completion within the limit does not harm the matcher.
std::vector<u32> Matcher::completion() {
  const std::lock_guard lock(mutex_);
  try {
    recall_keys();
    return complete() ? std::vector<u32>() : machine_->completion(history_.items(), text_);
  } catch (const LimitError& error) {
    throw MatcherFailure(describe_limit(error, grammar_->engine().limits().max_states));
  }
}

}  // namespace maskahead
