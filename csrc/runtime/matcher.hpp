// How far one sequence has come in a grammar, with its history. Until it stops, it has some item.
//
// Calls from several threads take turns.
#pragma once

#include "runtime/engine.hpp"
#include "runtime/history.hpp"

namespace maskahead {

// A limit was hit while matching. The matcher throws the same from then on.
struct MatcherFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::string describe_limit(const LimitError& error, u32 max_states);

class Matcher {
 public:
  // With `first_space`, one space may come before a text that cannot begin with one.
  Matcher(std::shared_ptr<CompiledGrammar> grammar, std::vector<u32> stop_tokens, bool first_space);
  // The caller holds the lock of `other`.
  Matcher(const Matcher& other);

  const TokenTable& tokens() const { return grammar_->engine().tokens(); }
  std::shared_ptr<Matcher> fork();

  bool accept(u32 token);
  void fill_mask(u32* row);
  std::span<const u32> stop_tokens() const { return stop_tokens_; }
  // The mask of a sequence that can only end.
  void fill_stop_mask(u32* row) const;
  // Whether the mask is cached. With `compute`, it will be.
  bool prepare_mask(bool compute);
  void rollback(std::size_t num_tokens);
  bool is_complete();
  bool is_stopped();
  std::size_t num_tokens();
  std::vector<u32> last_tokens(std::size_t count);
  std::string forced_bytes();
  // Whether, after `prefix[:start]`, an allowed token covers the rest of `prefix` and goes on.
  bool can_span(std::string_view prefix, std::size_t start);
  std::vector<u32> completion();

 private:
  // What the items of a history point to. Forks share it.
  struct Readings {
    Lock mutex;
    Arena arena;
  };

  template <class Work>
  auto guarded(Work work);
  Item start() { return first_space_ ? machine_->start_or_space() : machine_->start(); }
  bool is_stop(u32 token) const { return std::ranges::count(stop_tokens_, token); }
  bool complete() { return history_.stopped() || machine_->is_complete(history_.items(), text_); }
  void remember(std::string_view bytes) {
    if (machine_->captures_keys()) text_ += bytes;
  }
  void recall_keys();
  // `num_steps` counts the times that one call takes an item over a byte.
  void take_bytes(std::span<const Item> items, std::string_view bytes, Items& out, u64& num_steps,
                  Arena& readings);
  bool try_token(u32 token, u64& num_steps, Arena& readings);
  bool advance(u32 token, u64& num_steps);
  bool collect_masks(bool compute);
  void clear_repeats(u32* row, u64& num_steps, Arena& readings);
  bool leads_to_token(const Items& items, u32 node, u64& num_steps, Arena& readings);
  void move_if_outgrown();

  std::shared_ptr<CompiledGrammar> grammar_;
  std::vector<u32> stop_tokens_;
  bool first_space_;
  Lock mutex_;
  std::shared_ptr<Machine> machine_;
  std::size_t outgrown_at_;
  std::string failure_;
  History history_;
  std::shared_ptr<Readings> readings_;  // null until a grammar that compares items takes a token
  std::string text_;                    // the end of the output. Only keys that are being captured need it
  Items next_, spare_;                  // scratch
  std::vector<const Mask*> masks_;
};

}  // namespace maskahead
