#include "runtime/matcher.hpp"

namespace maskahead {
namespace {

constexpr std::size_t kMaxForcedBytes = 4096;
constexpr u64 kStepsPerState = 16;  // of trying one mask's doubtful tokens, beyond one step for each byte

// Puts a string back to its length when the scope ends.
class Restore {
 public:
  explicit Restore(std::string& text) : text_(text), size_(text.size()) {}
  ~Restore() { text_.resize(size_); }

 private:
  std::string& text_;
  std::size_t size_;
};

}  // namespace

std::string describe_limit(const LimitError& error, u32 max_states) {
  return std::string(error.what()) + " exceeds the limit max_states=" + std::to_string(max_states);
}

Matcher::Matcher(std::shared_ptr<CompiledGrammar> grammar, std::vector<u32> stop_tokens)
    : grammar_(std::move(grammar)), stop_tokens_(std::move(stop_tokens)) {
  start();
}

void Matcher::start() {
  machine_ = grammar_->machine();
  steps_.assign(1, {});
  history_.assign(1, machine_->start());
  text_.clear();
  const CacheLimits& limits = grammar_->engine().limits();
  outgrown_at_ = limits.max_lexicon_bytes + limits.max_machine_bytes + (16 << 20);
}

// One long sequence must not pin caches that grow without end, so it replays itself into new ones.
// Doubling the threshold keeps the cost of that in proportion.
void Matcher::move_if_outgrown() {
  const auto num_bytes = [&] { return machine_->num_bytes() + machine_->lexicon().num_bytes(); };
  if (num_bytes() <= outgrown_at_) return;
  const std::vector<Step> steps = steps_;
  start();
  for (const Step& step : std::span(steps).subspan(1)) advance(step.token);
  outgrown_at_ = std::max(outgrown_at_, 2 * num_bytes());
}

template <class Work>
auto Matcher::guarded(Work work) {
  const std::lock_guard lock(mutex_);
  if (failure_.empty()) {
    try {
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
  auto copy = std::make_shared<Matcher>(grammar_, stop_tokens_);
  const std::lock_guard lock(mutex_);
  copy->machine_ = machine_, copy->outgrown_at_ = outgrown_at_, copy->failure_ = failure_;
  copy->steps_ = steps_, copy->history_ = history_, copy->text_ = text_;
  return copy;
}

// Leaves `bytes`, or as many as fit, on the text.
void Matcher::take_bytes(Items& items, std::string_view bytes) {
  for (std::size_t i = 0; i < bytes.size() && !items.empty(); ++i) {
    spare_.clear();
    machine_->advance(items, static_cast<u8>(bytes[i]), text_, spare_);
    num_steps_ += spare_.size();
    machine_->normalize(spare_);
    items.swap(spare_);
    text_ += bytes[i];
  }
}

// Leaves in `next_` the items after the token.
bool Matcher::try_token(u32 token) {
  const Restore restore(text_);
  const std::string_view bytes = is_stop(token) ? std::string_view() : tokens().text(token);
  const std::size_t size = text_.size();
  next_.clear();
  if (!bytes.empty()) {
    next_.assign(items().begin(), items().end());
    take_bytes(next_, bytes);
    for (Item& item : next_) machine_->charge_token(item);
  }
  if (machine_->has_token_heads()) {
    machine_->advance_by_id(items(), token, std::string_view(text_).substr(0, size), next_);
    machine_->normalize(next_);
  }
  return !next_.empty();
}

bool Matcher::advance(u32 token) {
  bool stopped = is_stop(token) && complete();
  if (stopped) {
    next_.clear();
  } else {
    if (steps_.back().stopped || !try_token(token)) return false;
    text_ += tokens().text(token);
    // A stop token that the grammar itself asks for ends the text if nothing more is owed.
    stopped = is_stop(token) && machine_->is_complete(next_, text_);
  }
  steps_.push_back({token, static_cast<u32>(history_.size()), static_cast<u32>(text_.size()), stopped});
  history_.insert(history_.end(), next_.begin(), next_.end());
  return true;
}

bool Matcher::accept(u32 token) {
  return guarded([&] {
    move_if_outgrown();
    return advance(token);
  });
}

bool Matcher::collect_masks(bool compute) {
  masks_.clear();
  return std::ranges::all_of(items(),
                             [&](const Item& item) { return machine_->masks(item, text_, masks_, compute); });
}

bool Matcher::prepare_mask(bool compute) {
  return guarded([&] { return collect_masks(compute); });
}

void Matcher::fill_stop_mask(u32* row) const {
  std::memset(row, 0, tokens().num_words() * sizeof(u32));
  for (const u32 token : stop_tokens_) set_bit(row, token);
}

void Matcher::fill_mask(u32* row) {
  guarded([&] {
    if (steps_.back().stopped) return fill_stop_mask(row);
    collect_masks(true);
    machine_->write(masks_, row);
    const u64 most_steps =
        num_steps_ + kStepsPerState * grammar_->engine().limits().max_states + tokens().num_text_bytes();
    for (const Mask* mask : masks_) {
      for (const u32 token : mask->doubtful) {
        try_token(token) ? set_bit(row, token) : clear_bit(row, token);
        if (num_steps_ > most_steps) throw LimitError("the ambiguity of the next token");
      }
    }
    const bool can_stop = complete();
    for (const u32 token : stop_tokens_) {
      can_stop || (has_bit(row, token) && try_token(token)) ? set_bit(row, token) : clear_bit(row, token);
    }
  });
}

void Matcher::rollback(std::size_t num_tokens) {
  const std::lock_guard lock(mutex_);
  if (num_tokens >= steps_.size()) {
    throw std::invalid_argument("cannot roll back " + std::to_string(num_tokens) + " tokens: only " +
                                std::to_string(steps_.size() - 1) + " have been accepted");
  }
  if (num_tokens == 0) return;
  history_.resize(steps_[steps_.size() - num_tokens].first_item);
  steps_.resize(steps_.size() - num_tokens);
  text_.resize(steps_.back().text_size);
}

bool Matcher::is_complete() {
  return guarded([&] { return complete(); });
}

bool Matcher::is_stopped() {
  const std::lock_guard lock(mutex_);
  return steps_.back().stopped;
}

std::size_t Matcher::num_tokens() {
  const std::lock_guard lock(mutex_);
  return steps_.size() - 1;
}

std::vector<u32> Matcher::last_tokens(std::size_t count) {
  const std::lock_guard lock(mutex_);
  std::vector<u32> tokens;
  for (const Step& step : std::span(steps_).last(std::min(count, steps_.size() - 1))) {
    tokens.push_back(step.token);
  }
  return tokens;
}

std::string Matcher::forced_bytes() {
  return guarded([&] {
    const Restore restore(text_);
    std::string forced;
    Items at(items().begin(), items().end());
    while (!steps_.back().stopped && forced.size() < kMaxForcedBytes) {
      ByteSet candidates;
      for (const Item& item : at) {
        candidates |= machine_->first_bytes(item);
        const Tail* tail = machine_->exit(item, text_);
        if (!tail) continue;
        const Expansion& next = machine_->expand(tail);
        if (next.accepting || std::ranges::count(next.heads, Item::Kind::Tokens, &Item::kind)) return forced;
        candidates |= next.first_bytes;
      }
      std::string live;
      candidates.for_each([&](u8 byte) {
        next_.clear();
        if (live.size() < 2) machine_->advance(at, byte, text_, next_);
        if (!next_.empty()) live += static_cast<char>(byte);
      });
      if (live.size() != 1) break;
      take_bytes(at, live);
      forced += live;
    }
    return forced;
  });
}

bool Matcher::leads_to_token(const Items& items, u32 node) {
  const Trie& trie = tokens().trie();
  bool found = false;
  trie.for_children(node, [&](u32 child) {
    if (found) return;
    const Restore restore(text_);
    const char byte = static_cast<char>(trie.byte(child));
    Items next = items;
    take_bytes(next, {&byte, 1});
    found = !next.empty() && (!trie.own_tokens(child).empty() || leads_to_token(next, child));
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
    Items at(items().begin(), items().end());
    take_bytes(at, prefix);
    return !at.empty() && leads_to_token(at, node);
  });
}

// Finding no completion within the limit does not harm the matcher.
std::vector<u32> Matcher::completion() {
  const std::lock_guard lock(mutex_);
  try {
    return complete() ? std::vector<u32>() : machine_->completion(items(), text_);
  } catch (const LimitError& error) {
    throw MatcherFailure(describe_limit(error, grammar_->engine().limits().max_states));
  }
}

}  // namespace maskahead
