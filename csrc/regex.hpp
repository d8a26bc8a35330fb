// Interned regular expressions over code points, with intersection, complement and lookahead.
//
// The derivative of a language by a character is what may follow that character (Brzozowski, 1964).
// Equal expressions are one object and unions are sets, so taking derivatives builds a DFA lazily.
// An intersection can be empty without looking so; `witness` settles that by search.
//
// Not thread-safe: Terminals holds its lock around every call.
#pragma once

#include "trie.hpp"

namespace maskahead {

inline constexpr u32 kMaxChar = 0x10FFFF;

struct Regex;

// The characters after the previous move's `last`, up to this one's, lead to `to`.
struct Move {
  u32 last;
  const Regex* to;
};
using Moves = std::span<const Move>;

// What is known of the lengths of a language's texts, in characters.
struct Lengths {
  u32 min = 0, max = kUnbounded;              // no text lies outside these
  u32 sure_min = kUnbounded, sure_max = 0;    // a text exists for each of these

  bool any_sure() const { return sure_min <= sure_max; }
  bool surely_meets(u32 low, u32 high) const { return std::max(low, sure_min) <= std::min(high, sure_max); }
  bool surely_misses(u32 low, u32 high) const { return std::max(low, min) > std::min(high, max); }
};

struct Regex {
  enum class Kind : u8 { Nothing, Empty, Chars, Concat, Union, And, Not, Repeat, Shortest, Ahead, Multiple, Dfa };
  struct DfaState {
    bool final;
    std::span<const std::array<u32, 3>> moves;  // first character, last character, target
  };

  Kind kind;
  u32 low = 0, high = 0;  // Repeat: counts. Multiple: residue, modulus. Dfa: state, unused
  std::span<const Regex* const> parts = {};
  std::span<const CharRange> ranges = {};
  const DfaState* dfa = nullptr;

  u64 hash = 0;
  u32 id = 0;
  bool nullable = false;
  bool looks_ahead = false;  // whether matching no characters can depend on what follows
  u8 spine = 0;              // concatenations down the right side, saturating
  Lengths lengths = {};

  mutable Moves moves = {};
  mutable Moves conditions = {};  // if looks_ahead: what matching nothing here still asks after a character
  mutable bool searched = false;
  mutable u32 witness = kUnbounded;
};

class Regexes {
 public:
  Regexes(Arena& arena, u32 max_states);

  const Regex* nothing() const { return nothing_; }
  const Regex* any_char() const { return any_char_; }
  const Regex* anything() const { return anything_; }
  const Regex* empty() const { return empty_; }
  const Regex* chars(std::vector<CharRange> ranges);
  const Regex* concat(const Regex* left, const Regex* right);
  const Regex* either(std::vector<const Regex*> arms);
  // The characters that two sets share.
  const Regex* common_chars(const Regex* a, const Regex* b);
  // A regex as grammars/program.py writes it, cut down to the texts that `alphabet` can spell.
  const Regex* read(std::string_view code, const Regex* alphabet);

  Moves moves(const Regex* regex);
  // The length of some text of the language, or kUnbounded if it has none. With `afresh`, no earlier
  // search is consulted, so whether the limit is hit does not depend on what is cached.
  u32 witness(const Regex* regex, bool afresh = false);
  bool has_length(const Regex* regex, u32 low, u32 high, bool afresh = false);
  // How many texts have a length in the range: exact when few, otherwise a lower bound up to `cap`.
  u32 count(const Regex* regex, u32 low, u32 high, u32 cap);

  // Starts the allowance of work for one question, or a fraction of it. A state's own size is not
  // bounded by the number of states, so work is counted too.
  void begin_question(std::size_t share = 1) { work_left_ = ((1 << 20) + 256 * std::size_t{max_states_}) / share; }
  // The states that searches have visited so far.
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
  const Regex* intern(const Regex& draft);
  const Regex* read_dfa(WordReader& reader);
  void merge_counts(std::vector<const Regex*>& arms);
  void spend(std::size_t work);

  void derive(const Regex* regex);
  MoveList derive_leaf(const Regex* regex);
  MoveList conditions(const Regex* regex);
  MoveList merge(const std::vector<Moves>& arms);
  MoveList followed_by(Moves moves, const Regex* rest);

  Arena& arena_;
  InternTable<const Regex> table_;
  u32 max_states_;
  u32 num_regexes_ = 0;
  std::size_t work_left_ = 0;
  u64 num_visits_ = 0;
  const Regex *nothing_, *empty_, *any_char_, *anything_;
};

// The move that `code` takes.
inline const Move& move_for(Moves moves, u32 code) {
  return *std::ranges::lower_bound(moves, code, {}, &Move::last);
}

// Whether a set of characters has any from `first` to `last`.
inline bool meets(const Regex* set, u32 first, u32 last) {
  const auto range = std::ranges::lower_bound(set->ranges, first, {}, &CharRange::last);
  return first <= last && range != set->ranges.end() && range->first <= last;
}

}  // namespace maskahead
