// A grammar's structure, read from the bytes that grammars/ir/program.py writes, and analysed.
//
// After `read_program` every node knows its cost. One that can never end (its terminal is empty, it needs
// a byte that no token has, it requires itself) costs kUnbounded, and the machine never enters it.
#pragma once

#include "structure/diagram.hpp"
#include "structure/reading.hpp"
#include "structure/words.hpp"
#include "vocab/lexicon.hpp"

namespace maskahead {

struct Frame;
struct Recursion;

struct Node {
  enum class Kind : u8 { Words, Terminal, Tokens, Sequence, Choice, Repeat, Frame };

  Kind kind;
  bool negated;    // Tokens
  Unique unique;   // Words: the `[` or a comma of an array whose items must differ
  bool is_call;    // its continuations are merged: it has several users, or is recursive or a frame
  u32 index;       // in the program
  u32 rank;        // callers rank above what they begin with
  u32 cost;        // bytes in a short text; 0 exactly when the empty text fits
  u32 low, high;   // Repeat
  u32 max_tokens;  // Terminal
  Position start;  // Terminal
  std::span<Node*> parts;
  std::span<const std::string_view>
      words;                    // to choose from, sorted: literals, or the keys of a frame's fields
  std::span<const u32> tokens;  // Tokens: sorted
  Frame* frame;
  const Recursion* recursion;                 // if it can be reached again before any byte
  mutable std::atomic<const WordNode*> trie;  // of the words, built on first use

  bool nullable() const { return cost == 0; }
  bool productive() const { return cost != kUnbounded; }
  // These two are for a sequence, choice or repeat, of which `num_done` parts or rounds have ended.
  bool ends_after(u32 num_done) const {
    return kind == Kind::Choice || num_done == (kind == Kind::Repeat ? high : parts.size());
  }
  u32 cost_after(u32 num_done) const {
    if (kind != Kind::Sequence) return kind == Kind::Repeat ? times(parts[0]->cost, minus(low, num_done)) : 0;
    u32 rest = 0;
    for (const Node* part : parts.subspan(num_done)) rest = plus(rest, part->cost);
    return rest;
  }
};

// Extras with at least this many keys are taken never to run out.
inline constexpr u32 kAmple = 1 << 30;

struct Frame {
  // A field, or an extra.
  struct Member {
    std::span<Node*> values;
    const Node* terminal;  // an extra's keys
    u32 key_cost;
    u32 capacity;  // how many times it can come
    u32 pool;      // the first member with the same keys, which then share that capacity
    u32 level;     // its variable in the condition, or kUnbounded
    u32 sorted;    // a field's index among the sorted keys
    bool required;
    bool shares_keys = false;  // with another extra, and they may run out
  };

  std::span<Member> members;
  std::span<const u32> field_of_key;  // by sorted index
  u32 num_fields, num_ordered, num_required, low, high;
  bool distinct;
  bool has_surrogate;  // in a field's key. No terminal spells a lone one
  const Node *colon, *gap, *comma, *close;
  Diagram condition;
};

// A limit that was passed in reading the node with this index.
struct NodeLimitError : LimitError {
  NodeLimitError(const LimitError& error, std::size_t index) : LimitError(error), node(index) {}
  std::size_t node;
};

// Ranks the nodes in depth-first postorder and returns them so. Sets `cyclic` if the edges go round.
using Edges = std::span<Node* const> (*)(const Node&);
std::vector<Node*> postorder(const std::vector<Node*>& nodes, Edges edges, bool& cyclic);

// Returns the nodes, the root first. They point into `program`, which must outlive them.
std::vector<Node*> read_program(std::string_view program, Lexicon& lexicon, u32 max_states, Arena& arena);

}  // namespace maskahead
