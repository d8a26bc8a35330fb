// What the grammars of one vocabulary share: terminals, and how each splits the tokens.
//
// A split is the costly part of a mask, and knows nothing of what follows the terminal. It sorts the
// tokens below a trie node into those that stay inside the terminal, and the exits: nodes where the
// terminal can end with bytes left over. For a JSON string those leftovers (`,` of `.",` and of `",`)
// are merged into one small trie, which the next terminal splits in turn.
#pragma once

#include "terminals/terminal.hpp"
#include "vocab/tokens.hpp"

namespace maskahead {

struct Exits {
  u64 hash;
  const Trie* trie;
  std::span<const u32> nodes;
  const u32* inside;  // or null. These tokens are allowed whatever follows, so they need leave nothing over
  ByteSet next_bytes;
  Subtree first;  // of the nodes
};

struct Split {
  u64 hash;
  Position position;
  Subtree subtree;
  const u32* bits;              // the tokens inside, if many,
  std::span<const u32> tokens;  // and more of them
  const Exits* exits;           // or null. The subtree's own node is never listed
  u32 horizon;                  // a length limit of this much or more changes nothing
};

class Lexicon {
 public:
  Lexicon(std::shared_ptr<const TokenTable> tokens, u32 max_states);

  const TokenTable& tokens() const { return *tokens_; }
  Terminals& terminals() { return terminals_; }
  Subtree root() const { return {&tokens_->trie(), Trie::kRoot}; }
  // The exit that leaves every token over, whole.
  const Exits* start() const { return start_; }
  std::size_t num_bytes() const { return arena_.num_bytes() + terminals_.num_bytes(); }

  // With `compute` off, null unless it is cached.
  const Split* split(Position position, Subtree subtree, bool compute = true);
  // Where to go on from after `exits`, for leftovers that begin with one of `wanted`.
  std::span<const Subtree> leftovers(const Exits& exits, const ByteSet& wanted) {
    if (!wanted.meets(exits.next_bytes)) return {};
    return exits.nodes.size() == 1 ? std::span(&exits.first, 1)
                                   : merge_leftovers(exits, wanted & exits.next_bytes);
  }
  // The exit at one node, which has children.
  const Exits* exit_at(Subtree subtree) { return intern_exits(subtree.trie, {&subtree.node, 1}, nullptr); }
  const u32* intern_bits(const std::vector<u32>& bits);

 private:
  class Splitter;
  struct Bitset {
    u64 hash;
    const u32* bits;
  };
  struct Slice {
    u64 hash;
    Classes classes;
    u32 node, max_chars;
    const u32* bits;
  };
  struct Leftovers {
    u64 hash;
    const Exits* exits;
    ByteSet wanted;
    std::span<const Subtree> subtrees;
  };

  std::span<const Subtree> merge_leftovers(const Exits& exits, const ByteSet& wanted);
  const Split* exact_split(Position position, Subtree subtree, bool compute);
  // The tokens below `node` that go on with `classes` only, and have at most `max_chars` in all.
  const u32* slice(const Classes& classes, u32 node, u32 max_chars);
  const Exits* intern_exits(const Trie* trie, std::span<const u32> nodes, const u32* inside);

  std::shared_ptr<const TokenTable> tokens_;
  Terminals terminals_;
  CacheLock mutex_;  // guards what follows; never held during a walk
  Arena arena_;
  InternTable<const Split> splits_;
  InternTable<const Slice> slices_;
  InternTable<const Bitset> bitsets_;
  InternTable<const Exits> exits_;
  InternTable<const Leftovers> leftovers_;
  std::vector<std::unique_ptr<Trie>> tries_;
  const Exits* start_ = exit_at(root());
};

}  // namespace maskahead
