// How far a text has come in a grammar: a set of items.
//
// An item is a head, which is partway through a terminal or a word, and a tail, which is everything that must
// follow it. A tail is a linked stack of layers, and is interned, so equal stacks are one object. Items with
// equal heads merge their tails into a union, and so do equal layers when a byte opens them. That is a
// graph-structured stack (Tomita, 1985), which keeps ambiguity polynomial.
//
// A grammar has few layers and endless stacks. So whatever is costly is worked out for one layer by itself.
// The tails in such a result are relative: their Done stands for what lies below the layer. A frame's
// progress seldom comes again on another stack, so there the whole tail counts as one layer.
#pragma once

#include "structure/program.hpp"

namespace maskahead {

struct Tail;

struct Item {
  enum class Kind : u8 { Between, Words, Keys, Terminal, Tokens };  // Between: no head, only a tail

  Kind kind = Kind::Between;
  u32 tokens_left = kUnbounded;         // Terminal: before it must take the shortest way out
  u32 key_size = 0;                     // Terminal: bytes so far, if the tail captures them
  Position at = {};                     // Terminal
  const WordNode* forbidden = nullptr;  // Terminal: how far it has come in words that it must not spell
  const WordNode* word = nullptr;       // Words, Keys: how far it has come in them
  const Node* tokens = nullptr;         // Tokens; and Words, if the node is `unique`
  const Tail* tail = nullptr;
  const Reading* reading = nullptr;  // inside an array whose items must differ

  // False only if the head cannot end here.
  bool may_end() const { return kind == Kind::Terminal ? at.can_end() : !word || word->is_word; }
};

using Items = std::vector<Item>;

// Equal for items from which a search need go on only once.
inline std::array<u64, 7> future_of(const Item& item) {
  return {hash_word(item.kind),
          hash_word(item.at.state),
          u64{item.at.low} << 32 | item.at.high,
          hash_word(item.word),
          hash_word(item.forbidden),
          hash_word(item.tail),
          item.reading && item.reading->has_rival ? item.reading->hash : 0};
}

// All that can come first in one layer.
struct Expansion {
  std::span<const Item> heads;  // with relative tails. Each must take a byte, or a token
  ByteSet first_bytes;
  bool has_token_heads;
  bool nullable;
};

// A frame's Tally, interned, with the keys that it admits.
struct Progress {
  u64 hash;
  const Node* node;
  std::span<const u32> tally;
  const WordNode* seen;  // keys that a distinct extra has used, on top of the fields' keys
  bool unsure;           // a key is missing from `seen`, because a mask is being made for many keys at once
  bool can_close, admits_field, admits_any_key;
  u32 cost;
  std::span<const u32> fields;  // bits by sorted index
  std::span<const u32> extras;
};

// Tokens to allow, and tokens that only trying them can decide.
struct Mask {
  std::span<const u32* const> bitsets;
  std::span<const std::span<const u32>> lists;
  std::span<const u32> doubtful;
  u32 cost = 0;  // of writing it, beyond one copy
  mutable std::atomic<u32> num_uses = 0;
  mutable std::atomic<const u32*> whole = nullptr;  // all of the above in one bitset, once it is hot
};

// What makes a tail itself.
struct TailKey {
  enum class Kind : u8 {
    Done,
    Enter,    // `node`, then `next`
    Resume,   // the rest of sequence or repeat `node` after `num_done` parts or rounds, then `next`
    Union,    // any of `members`
    Grow,     // left-recursive `node` has ended, and grows until it is `entry`; then `next`
    Frame,    // at the start of a frame, or after a member
    Key,      // the key that comes next in a frame, and all after it. Behind a Keys head, that key has begun
    Capture,  // after the key of the distinct `extra`
  };

  Kind kind;
  u32 num_done = 0;
  u32 extra = 0;
  const Node* node = nullptr;
  const Node* entry = nullptr;
  const Progress* progress = nullptr;
  const Tail* next = nullptr;

  bool operator==(const TailKey&) const = default;
  TailKey on_top_of(const Tail* other) const { return {kind, num_done, extra, node, entry, progress, other}; }
};

struct Tail : TailKey {
  std::span<const Tail* const> members = {};
  u64 hash = 0;
  u32 cost = 0;  // bytes in a short text; 0 exactly when the empty text fits
  mutable std::atomic<const Expansion*> expansion = nullptr;  // of the top layer
  mutable std::atomic<const Tail*> below = nullptr;           // it. Set before `expansion`
  mutable std::atomic<const Mask*> mask = nullptr;
};

}  // namespace maskahead
