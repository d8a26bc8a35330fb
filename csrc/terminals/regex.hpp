// Interned regular expressions over code points, with intersection, complement and lookahead.
//
// Equal expressions are one object, and what follows from an expression's parts (whether it matches the empty
// text, its lengths) is known from the moment that it is made.
//
// Any thread may call anything here. The lock is held only to store a result, never while working one
// out, so a costly pattern holds up nobody else. Two threads may both work out the same thing.
#pragma once

#include "support/hashing.hpp"
#include "support/lock.hpp"
#include "terminals/chars.hpp"

namespace maskahead {

struct Regex;
struct Spans;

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
    Dfa,
    Spans
  };
  struct DfaState {
    bool final;
    std::span<const std::array<u32, 3>> moves;  // first character, last character, target
  };

  Kind kind;
  u32 low = 0, high = 0;  // Repeat
  std::span<const Regex* const> parts = {};
  std::span<const CharRange> ranges = {};
  const DfaState* dfa = nullptr;
  u32 modulus = 0;  // Multiple, an automaton whose states are the remainders
  u32 state = 0;    // that the automaton is in
  Spans* spans = nullptr;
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
  mutable std::atomic<const std::span<const ClassMove>*> class_moves = nullptr;  // set by safe_text.cpp
};

// Where they are kept. An Algebra makes and derives them.
class Regexes {
 public:
  explicit Regexes(u32 max_states);

  std::size_t num_bytes() const { return arena_.num_bytes(); }
  const Regex* anything() const { return anything_; }

 private:
  friend class Algebra;
  const Regex* intern(const RegexKey& key);

  u32 max_states_;
  const Regex *nothing_, *empty_, *any_char_ = nullptr, *anything_;
  InternTable<const Regex> table_;
  CacheLock mutex_;  // guards insertions and what follows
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
