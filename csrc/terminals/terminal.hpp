// Terminals as lazy byte automata: a regex over characters, and a decoder for how they are spelled.
//
// Escapes are decoded before the regex sees them, so a pattern, its complement and its length all
// speak of the string's value. Every state that `next` returns can still reach an end. Lengths are not
// part of a state: they travel beside it in a Position, so `maxLength` costs no states at all.
#pragma once

#include <string>

#include "terminals/regex.hpp"

namespace maskahead {

enum class Spelling : u8 { Text, Json, JsonPlainAscii, JsonPlain };

enum class Phase : u8 {
  Dead,
  Open,       // before the opening quote
  Boundary,   // between characters
  Utf8,       // `left` bytes short of a character from `value` on, whose encoding has `size` bytes
  Backslash,  // after a backslash
  Hex,        // `left` digits short of a \u escape from `value` on
  LowHex,     // the same for a low surrogate; the high one is in the upper half of `value`
  SkipUtf8,   // `left` bytes short of a character that makes no difference: `regex` is what follows it
  SkipHex,    // the same, with digits
  End,        // after the closing quote
};

struct StateKey {
  const Regex* regex = nullptr;
  u32 value = 0;
  Phase phase = Phase::Dead;
  Spelling spelling = Spelling::Text;
  u8 left = 0, size = 0;
  bool operator==(const StateKey&) const = default;
};

struct Split;
struct State;

// Bytes that lead to the same state share an edge, which is followed when first needed.
struct Row {
  struct Edge {
    std::atomic<const State*> to;
    StateKey key;
  };
  std::array<u8, 256> edge_of;  // 0: none
  ByteSet bytes;                // those with an edge; some may still prove dead
  Edge* edges;
};

// Any text of up to `depth` characters of `classes` keeps a state alive.
struct Run {
  Classes classes;
  Classes others;  // within or just after such a text, a class that is in neither set is dead
  u32 weight;      // a rough measure of how many tokens are made of these classes
  u32 depth;
  bool dies_after;  // whether every longer text is dead
  u32 min_to_end;   // after such a text: no end is nearer than this,
  u32 max_to_end;   // some end is no further than this,
  u32 sure_reach;   // and an end can be put off this long
};

struct State {
  StateKey key;
  u64 hash;
  bool accepting;
  const Regex* rest;  // has the lengths of what is left, counting a character that has begun
  Lengths lengths;
  mutable std::atomic<const Row*> row = nullptr;
  mutable std::atomic<const Run*> run = nullptr;
  mutable std::atomic<const Split*> plain_split = nullptr;  // at the vocabulary's root, with no lengths
};

// A state, and the least and most characters that may still come.
struct Position {
  const State* state;
  u32 low, high;
  bool operator==(const Position&) const = default;
  bool can_end() const { return state->accepting && low == 0; }
};

class Terminals {
 public:
  Terminals(const TokenTable& tokens, u32 max_states);

  // The start of a terminal; its state is null if no text fits. Adds to `num_visits` the states that
  // it takes to find that out, cached or not.
  Position start(std::string_view code, Spelling spelling, u32 low, u32 high, u64& num_visits);

  const Row& row(const State* state) {
    const Row* row = state->row.load(std::memory_order_acquire);
    return row ? *row : build_row(state);
  }
  // Takes a byte. False, with `at` spoiled, if no text goes on that way.
  bool step(Position& at, u8 byte) { return step(at, row(at.state), byte); }
  bool step(Position& at, const Row& row, u8 byte) {
    if (!row.edge_of[byte]) return false;
    Row::Edge& edge = row.edges[row.edge_of[byte]];
    const State* next = edge.to.load(std::memory_order_acquire);
    if (!next) next = follow(edge);
    if (next == &dead_) return false;
    const bool ends_char = next->key.phase == Phase::Boundary && at.state->key.phase != Phase::Open;
    at.state = next;
    if (at.low == 0 && at.high == kUnbounded) return true;
    if (ends_char) {
      if (at.high == 0) return false;
      at.low = minus(at.low, 1), at.high = minus(at.high, 1);
    }
    return fits(at);
  }
  bool fits(const Position& at) {
    if (at.state->lengths.surely_meets(at.low, at.high)) return true;
    return !at.state->lengths.surely_misses(at.low, at.high) && search_length(at);
  }
  // The fewest characters in which a live position can end.
  u32 shortest(Position at);
  u32 count(const Position& at, u32 cap);
  const Run& run(const State* state);
  bool is_free_text(const State* state) const { return state->key.regex == regexes_.anything(); }
  std::size_t num_bytes() const { return arena_.num_bytes() + regexes_.num_bytes(); }

 private:
  class RunFinder;
  // The characters that a spelling can write with this vocabulary's bytes, by way of writing them.
  struct Alphabet {
    const Regex *raw, *short_escaped, *hex_escaped, *escaped, *all, *wide;
  };
  struct Start {
    u64 hash;
    std::span<const char> code;
    Spelling spelling;
    u32 low, high;
    Position position;
    u64 num_visits;
  };

  Alphabet make_alphabet(Spelling spelling, const Regex* utf8, const ByteSet& bytes);
  const Alphabet& alphabet(const StateKey& key) const { return alphabets_[static_cast<u8>(key.spelling)]; }
  const Row& build_row(const State* state);
  const State* follow(Row::Edge& edge);
  const State* intern(const StateKey& key);
  const Regex* rest_of(const StateKey& key);
  bool search_length(const Position& at);

  StateKey after_byte(const StateKey& from, u8 byte);
  StateKey after_boundary(const StateKey& from, u8 byte);
  StateKey after_hex(const StateKey& from, u8 byte);
  StateKey after_char(const StateKey& from, u32 code, const Regex* allowed);
  StateKey within_char(const StateKey& partial, u32 block_size, const Regex* allowed, Phase skip);

  Regexes regexes_;
  InternTable<const State> states_;
  InternTable<const Start> starts_;
  std::array<Alphabet, 4> alphabets_;
  const State dead_{};
  Lock mutex_;  // guards insertions and the arena
  Arena arena_;
};

}  // namespace maskahead
