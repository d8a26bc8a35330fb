// One sequence's place in a grammar, with its history. Calls from several threads take turns.
#pragma once

#include "runtime/engine.hpp"

namespace maskahead {

// A limit was hit while matching. The matcher throws the same from then on.
struct MatcherFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::string describe_limit(const LimitError& error, u32 max_states);

class Matcher {
 public:
  Matcher(std::shared_ptr<CompiledGrammar> grammar, std::vector<u32> stop_tokens);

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
  struct Step {
    u32 token;
    u32 first_item;  // the items after this step run from here to the next step's
    u32 text_size;
    bool stopped;
  };

  template <class Work>
  auto guarded(Work work);
  std::span<const Item> items() const { return std::span(history_).subspan(steps_.back().first_item); }
  bool is_stop(u32 token) const { return std::ranges::count(stop_tokens_, token); }
  bool complete() { return steps_.back().stopped || machine_->is_complete(items(), text_); }
  void start();
  void take_bytes(Items& items, std::string_view bytes);
  bool try_token(u32 token);
  bool advance(u32 token);
  bool collect_masks(bool compute);
  bool leads_to_token(const Items& items, u32 node);
  void move_if_outgrown();

  std::shared_ptr<CompiledGrammar> grammar_;
  std::vector<u32> stop_tokens_;
  std::mutex mutex_;
  std::shared_ptr<Machine> machine_;
  std::size_t outgrown_at_ = 0;
  u64 num_steps_ = 0;  // of one item over one byte
  std::string failure_;
  std::vector<Step> steps_;  // the first stands for the start
  Items history_;
  std::string text_;
  Items next_, spare_;  // scratch
  std::vector<const Mask*> masks_;
};

}  // namespace maskahead
