// Interned regular expressions over code points, with intersection, complement and lookahead.
//
// The derivative of a language by a character is what may follow that character (Brzozowski, 1964).
// Equal expressions are one object and unions are sets, so taking derivatives builds a DFA lazily.
// An intersection can be empty without looking so; `witness` settles that by search.
//
// Any thread may call anything here. The lock is held only to store a result, never while working one
// out, so a costly pattern holds up nobody else. Two threads may both work out the same thing.
#pragma once

#include "vocab/trie.hpp"

namespace maskahead {

inline constexpr u32 kMaxChar = 0x10FFFF;

struct Regex;

// The characters after the previous move's `last`, up to this one's, lead to `to`.
struct Move {
  u32 last;
  const Regex* to;
};
using Moves = std::span<const Move>;

// All moves to one target, as the classes that have a character on them.
struct ClassMove {
  const Regex* to;
  Classes on;
};

// What is known of the lengths of a language's texts, in characters.
struct Lengths {
  u32 min = 0, max = kUnbounded;            // no text lies outside these
  u32 sure_min = kUnbounded, sure_max = 0;  // a text exists for each of these

  bool any_sure() const { return sure_min <= sure_max; }
  bool surely_meets(u32 low, u32 high) const { return std::max(low, sure_min) <= std::min(high, sure_max); }
  bool surely_misses(u32 low, u32 high) const { return std::max(low, min) > std::min(high, max); }
};

// What makes a regex itself.
struct RegexKey {
  enum class Kind : u8 {
    Nothing,
    Empty,
    Chars,
    Concat,
    Union,
    And,
    Not,
    Repeat,
    Shortest,
    Ahead,
    Multiple,
    Dfa
  };
  struct DfaState {
    bool final;
    std::span<const std::array<u32, 3>> moves;  // first character, last character, target
  };

  Kind kind;
  u32 low = 0, high = 0;  // Repeat: counts. Multiple: residue, modulus. Dfa: state, unused
  std::span<const Regex* const> parts = {};
  std::span<const CharRange> ranges = {};
  const DfaState* dfa = nullptr;
};

struct Regex : RegexKey {
  u64 hash = 0;
  u32 id = 0;
  bool nullable = false;
  bool looks_ahead = false;  // whether matching no characters can depend on what follows
  u8 spine = 0;              // concatenations down the right side, saturating
  Lengths lengths = {};

  mutable std::atomic<bool> derived = false;  // the next two are set, for good
  mutable Moves moves = {};
  mutable Moves conditions = {};  // if looks_ahead: what matching nothing here still asks after a character
  mutable std::atomic<bool> searched = false;
  mutable std::atomic<u32> witness = kUnbounded;
  mutable std::atomic<const std::span<const ClassMove>*> class_moves = nullptr;  // set by run.cpp
};

class Regexes {
 public:
  explicit Regexes(u32 max_states);

  std::size_t num_bytes() const { return arena_.num_bytes(); }
  const Regex* nothing() const { return nothing_; }
  const Regex* any_char() const { return any_char_; }
  const Regex* anything() const { return anything_; }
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

  // Starts this thread's allowance of work for one question, or a fraction of it. A state's own size is
  // not bounded by the number of states, so work is counted too.
  void begin_question(std::size_t share = 1) const {
    question_ = {((1 << 20) + 256 * std::size_t{max_states_}) / share, 0};
  }
  // The states that the question's searches have visited so far.
  static u64 num_visits() { return question_.num_visits; }

 private:
  using Kind = Regex::Kind;
  using MoveList = std::vector<Move>;
  struct Question {
    std::size_t work_left;
    u64 num_visits;
  };

  const Regex* both(std::vector<const Regex*> parts);
  const Regex* complement(const Regex* body);
  const Regex* repeat(const Regex* body, u32 low, u32 high);
  const Regex* shortest(const Regex* body);
  const Regex* ahead(const Regex* rest);
  const Regex* unary(Kind kind, const Regex* body, u32 low = 0, u32 high = 0);
  const Regex* intern(const RegexKey& key);
  const Regex::DfaState* read_dfa(WordReader& reader);
  void merge_counts(std::vector<const Regex*>& arms);
  static void spend(std::size_t work);

  void derive_with_parts(const Regex* regex);
  void derive(const Regex* regex);
  MoveList derive_leaf(const Regex* regex);
  MoveList conditions(const Regex* regex);
  MoveList merge(const std::vector<Moves>& arms);
  MoveList followed_by(Moves moves, const Regex* rest);

  static inline thread_local Question question_{};
  u32 max_states_;
  const Regex *nothing_, *empty_, *any_char_, *anything_;
  InternTable<const Regex> table_;
  Lock mutex_;  // guards insertions and what follows
  Arena arena_;
  u32 num_regexes_ = 0;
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
