// Terminals as lazy byte automata: a regex over characters, behind a decoder for how they are spelled.
//
// Every position that `step` reaches can still reach an end. Lengths are not part of a state: they travel
// beside it in a Position, so `maxLength` costs no states at all.
#pragma once

#include "terminals/spelling.hpp"

namespace maskahead {

struct Split;
struct State;

// Bytes that lead to the same state share an edge, whose target is worked out when first needed.
struct Transitions {
  struct Edge {
    std::atomic<const State*> to;
    StateKey key;
  };
  std::array<u8, 256> edge_of;  // 0: none
  ByteSet bytes;                // those with an edge; some may still prove dead
  Edge* edges;
};

// Any text of up to `depth` characters of `classes` keeps a state alive.
struct SafeText {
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
  mutable std::atomic<const Transitions*> transitions = nullptr;
  mutable std::atomic<const SafeText*> safe_text = nullptr;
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
  // Text is cut down to what can be put together from these bytes and whole characters.
  Terminals(const ByteSet& loose_bytes, std::span<const u32> whole_chars, u32 max_states);

  // The start of a terminal; its state is null if no text fits. Adds to `num_visits` the states that
  // it takes to find that out, cached or not.
  Position start(std::string_view code, Spelling spelling, u32 low, u32 high, u64& num_visits);

  const Transitions& transitions(const State* state) {
    const Transitions* known = state->transitions.load(std::memory_order_acquire);
    return known ? *known : build_transitions(state);
  }
  // Takes a byte. False, with `at` left meaningless, if no text goes on that way.
  bool step(Position& at, u8 byte) { return step(at, transitions(at.state), byte); }
  bool step(Position& at, const Transitions& out, u8 byte) {
    assert(&out == at.state->transitions.load());
    if (!out.edge_of[byte]) return false;
    Transitions::Edge& edge = out.edges[out.edge_of[byte]];
    const State* next = edge.to.load(std::memory_order_acquire);
    if (!next) next = resolve(edge);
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
  const SafeText& safe_text(const State* state);
  bool is_free_text(const State* state) const { return state->key.regex == regexes_.anything(); }
  std::size_t num_bytes() const { return arena_.num_bytes() + regexes_.num_bytes(); }

 private:
  class SafeTextFinder;
  struct Start {
    u64 hash;
    std::span<const char> code;
    Spelling spelling;
    u32 low, high;
    Position position;
    u64 num_visits;
  };

  const Alphabet& alphabet(const StateKey& key) const { return alphabets_[static_cast<u8>(key.spelling)]; }
  const Transitions& build_transitions(const State* state);
  const State* resolve(Transitions::Edge& edge);
  const State* intern(const StateKey& key, Algebra& algebra);
  bool search_length(const Position& at);

  Regexes regexes_;
  InternTable<const State> states_;
  InternTable<const Start> starts_;
  Alphabets alphabets_;
  const State dead_{};
  CacheLock mutex_;  // guards insertions and the arena
  Arena arena_;
};

}  // namespace maskahead
