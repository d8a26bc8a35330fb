// Making regexes, deriving them and searching them, within the allowance of work for one question.
//
// The derivative of a language by a character is what may follow that character (Brzozowski, 1964).
// The constructors keep a normal form, in which unions are sets, so taking derivatives builds a DFA lazily.
// An intersection can be empty without looking so; `witness` settles that by search.
//
// A state's own size is not bounded by the number of states, so work is counted too. Past the allowance, any
// call throws LimitError, and what has been stored until then stays true.
#pragma once

#include "support/code_reader.hpp"
#include "terminals/regex.hpp"

namespace maskahead {

class Algebra {
 public:
  // Has 1 / `share` of a question's allowance.
  explicit Algebra(Regexes& regexes, std::size_t share = 1)
      : regexes_(regexes), allowance_(((1 << 20) + 256 * std::size_t{regexes.max_states_}) / share) {}

  const Regex* nothing() const { return nothing_; }
  const Regex* any_char() const { return regexes_.any_char_; }
  const Regex* empty() const { return empty_; }
  const Regex* chars(std::vector<CharRange> ranges);
  const Regex* concat(const Regex* left, const Regex* right);
  const Regex* either(std::vector<const Regex*> arms);
  // The characters that two sets share.
  const Regex* common_chars(const Regex* a, const Regex* b);
  // A regex as grammars/ir/program.py writes it, cut down to the texts that `alphabet` can spell.
  const Regex* read(std::string_view code, const Regex* alphabet);

  Moves moves(const Regex* regex) {
    if (!regex->derived.load(std::memory_order_acquire)) derive_with_parts(regex);
    return regex->moves;
  }
  // The length of some text of the language, or kUnbounded if it has none. With `afresh`, no earlier
  // search is consulted, so whether the limit is hit does not depend on what is cached.
  u32 witness(const Regex* regex, bool afresh = false);
  bool has_length(const Regex* regex, u32 low, u32 high, bool afresh = false);
  // How many texts have a length in the range: exact when few, otherwise a lower bound up to `cap`.
  u32 count(const Regex* regex, u32 low, u32 high, u32 cap);
  // The states that the searches have visited so far.
  u64 num_visits() const { return num_visits_; }

 private:
  using Kind = Regex::Kind;
  using MoveList = std::vector<Move>;

  const Regex* both(std::vector<const Regex*> parts);
  const Regex* complement(const Regex* body);
  const Regex* repeat(const Regex* body, u32 low, u32 high);
  const Regex* shortest(const Regex* body);
  const Regex* ahead(const Regex* rest);
  const Regex* unary(Kind kind, const Regex* body, u32 low = 0, u32 high = 0);
  const Regex* intern(const RegexKey& key);
  const Regex::DfaState* read_dfa(CodeReader& reader);
  void merge_counts(std::vector<const Regex*>& arms);
  void spend(std::size_t work);
  // For each round of a loop that has a bound of its own.
  void renew_allowance() { work_left_ = allowance_; }

  void derive_with_parts(const Regex* regex);
  void derive(const Regex* regex);
  MoveList derive_leaf(const Regex* regex);
  MoveList derive_spans(Spans& spans);
  MoveList conditions(const Regex* regex);
  MoveList merge(const std::vector<Moves>& arms);
  MoveList followed_by(Moves moves, const Regex* rest);

  Regexes& regexes_;
  const Regex *const nothing_ = regexes_.nothing_, *const empty_ = regexes_.empty_;
  const std::size_t allowance_;
  std::size_t work_left_ = allowance_;
  u64 num_visits_ = 0;
  Effort effort_{4096};
};

}  // namespace maskahead
