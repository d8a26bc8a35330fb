// One grammar, run lazily against one generation of a vocabulary's lexicon.
//
// A place in the grammar is a set of items: a head, which is partway through a terminal or a word, and a
// tail, which is everything that must follow it. Tails are interned linked stacks, and items with equal
// heads merge theirs into a union. That is a graph-structured stack (Tomita, 1985), so ambiguity stays
// polynomial; left recursion closes a loop in it, as in GLL (Scott and Johnstone, 2010).
//
// Every head and tail can be completed, so "some item survives" is all that "allowed" has to mean.
// Any thread may call anything here. What is cached is read without a lock.
#pragma once

#include "structure/progress.hpp"

namespace maskahead {

struct Tail;

struct Item {
  enum class Kind : u8 { Between, Words, Keys, Terminal, Tokens };  // Between: no head, only a tail

  Kind kind = Kind::Between;
  Position at = {};  // Terminal
  const WordNode* word =
      nullptr;  // Words, Keys: the place in them. Terminal: in the words that it must not spell
  const Node* tokens = nullptr;  // Tokens
  u32 mark = kUnbounded;         // Terminal: tokens left, or where its text began if the tail captures it
  const Tail* tail = nullptr;
};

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

struct Tail {
  enum class Kind : u8 {
    Done,
    Enter,    // `node`, then `next`
    Resume,   // the rest of sequence or repeat `node` from part or round `index`, then `next`
    Union,    // any of `members`
    Loop,     // the same for a left-recursive call: `members` may lead back here
    Frame,    // at the start of a frame, or after a member
    Key,      // after a comma; also the tail of the Keys head
    Capture,  // after the key of the distinct extra `index`
  };

  Kind kind;
  u32 index = 0;
  const Node* node = nullptr;
  const Progress* progress = nullptr;
  const Tail* next = nullptr;
  std::span<const Tail* const> members = {};
  u64 hash = 0;
  u32 cost = 0;
  mutable std::atomic<const Expansion*> expansion = nullptr;
  mutable std::atomic<const Mask*> mask = nullptr;
};

using Items = std::vector<Item>;

class Machine {
 public:
  Machine(std::shared_ptr<const std::string> program, std::shared_ptr<Lexicon> lexicon, u32 max_states,
          Arena::Total total);

  bool satisfiable() const { return start_ != nullptr; }
  bool has_token_heads() const { return has_token_heads_; }
  Item start() const { return {.tail = start_}; }
  Lexicon& lexicon() { return *lexicon_; }
  std::size_t num_bytes() const { return arena_.num_bytes(); }
  // Takes no new matchers, and no longer counts against the cache.
  void retire();
  bool retired() const { return retired_; }

  // Appends to `out` where `items` can be after `byte`. `text` is all the output before it.
  void advance(std::span<const Item> items, u8 byte, std::string_view text, Items& out);
  // The same for heads that take `token` whole.
  void advance_by_id(std::span<const Item> items, u32 token, std::string_view text, Items& out);
  void normalize(Items& items);
  void charge_token(Item& item);
  bool is_complete(std::span<const Item> items, std::string_view text);
  // What may follow if `item` ends here, or null if it cannot.
  const Tail* exit(const Item& item, std::string_view text);
  const Expansion& expand(const Tail* tail) {
    const Expansion* known = tail->expansion.load(std::memory_order_acquire);
    return known ? *known : build_expansion(tail);
  }
  ByteSet first_bytes(const Item& head);

  // Appends the masks whose union is the item's. With `compute` off, returns false if one is not cached.
  bool masks(const Item& item, std::string_view text, std::vector<const Mask*>& out, bool compute = true);
  void write(std::span<const Mask* const> masks, u32* row);

  // A short way to the end: bytes, and 256 + id for a token that must come whole.
  std::vector<u32> completion(std::span<const Item> items, std::string_view text);

 private:
  class Expander;
  class Collector;
  struct Memo {
    u64 hash;
    std::array<u64, 4> key;
    const Mask* mask;
  };

  const Tail* intern(Tail::Kind kind, const Node* node, u32 index, const Progress* progress,
                     const Tail* next);
  const Tail* enter(const Node* node, const Tail* next);
  const Tail* resume(const Node* node, u32 index, const Tail* next);
  const Tail* unite(std::vector<const Tail*> tails);
  const Expansion& build_expansion(const Tail* tail);
  const WordNode* words_of(const Node* node);

  bool step(Item& head, u8 byte);
  bool step_terminal(Item& head, u8 byte);
  void avoid_word_here(Item& head);
  bool survives(const Item& head);

  const Progress* progress(const Node* node, const Tally& tally, const WordNode* seen, bool unsure);
  bool admits_key(const Progress& progress, u32 first, u32 end) const;
  const Tail* after_field(const Tail* key, u32 sorted);
  const Tail* after_key(const Tail* frame, u32 member, u32 option, const WordNode* seen, bool unsure);
  const Tail* after_capture(const Tail* capture, const std::string_view* key);

  template <class Collect>
  const Mask* memo(const std::array<u64, 4>& key, bool compute, Collect collect);
  void combine(const Mask& mask, u32* row, bool overwrite);

  std::shared_ptr<const std::string> program_;
  std::shared_ptr<Lexicon> lexicon_;
  Terminals& terminals_;
  u32 max_states_;
  std::atomic<bool> retired_ = false;
  std::mutex mutex_;  // guards the arena and insertions
  Arena arena_;
  InternTable<const Tail> tails_;
  InternTable<const Progress> progresses_;
  InternTable<const Memo> memos_;
  const Tail* start_ = nullptr;
  bool has_token_heads_ = false;
};

}  // namespace maskahead
