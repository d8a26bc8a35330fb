// How far a text has come in a grammar: a set of items.
//
// An item is a head, which is partway through a terminal or a word, and a tail, which is everything that must
// follow it. Tails are interned linked stacks, and items with equal heads merge theirs into a union. That is
// a graph-structured stack (Tomita, 1985), so ambiguity stays polynomial; left recursion closes a loop in it,
// as in GLL (Scott and Johnstone, 2010).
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
  const Node* tokens = nullptr;         // Tokens
  const Tail* tail = nullptr;
};

using Items = std::vector<Item>;

struct Expansion {
  std::span<const Item> heads;  // all that can come first. Each must take a byte, or a token
  ByteSet first_bytes;
  bool accepting;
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
    Loop,     // the same for a left-recursive call: `members` may lead back here
    Frame,    // at the start of a frame, or after a member
    Key,      // the key that comes next in a frame, and all after it. Behind a Keys head, that key has begun
    Capture,  // after the key of the distinct `extra`
  };

  Kind kind;
  u32 num_done = 0;
  u32 extra = 0;
  const Node* node = nullptr;
  const Progress* progress = nullptr;
  const Tail* next = nullptr;
  bool operator==(const TailKey&) const = default;
};

struct Tail : TailKey {
  std::span<const Tail* const> members = {};
  u64 hash = 0;
  u32 cost = 0;
  mutable std::atomic<const Expansion*> expansion = nullptr;
  mutable std::atomic<const Mask*> mask = nullptr;
};

}  // namespace maskahead
