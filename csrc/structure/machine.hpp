// One grammar, worked out lazily against one generation of a vocabulary's lexicon.
//
// Every head and tail that it makes can be completed, so "some item survives" is all that "allowed" has to
// mean. Any thread may call anything here. What is cached is read without a lock.
//
// A `text` is the end of the output so far. It must cover the `key_size` of each item that it comes with.
#pragma once

#include "structure/cycles.hpp"
#include "structure/item.hpp"
#include "structure/tally.hpp"

namespace maskahead {

class Machine {
 public:
  Machine(std::shared_ptr<const std::string> program, std::shared_ptr<Lexicon> lexicon, u32 max_states,
          Arena::Total total);

  bool satisfiable() const { return start_ != nullptr; }
  bool has_token_heads() const { return has_token_heads_; }
  bool captures_keys() const { return captures_keys_; }
  bool compares_items() const { return compares_items_; }
  Item start() const { return {.tail = start_}; }
  // The same, or that after one space. The start itself if a text can begin with a space, or with no byte.
  Item start_or_space();
  Lexicon& lexicon() { return *lexicon_; }
  std::size_t num_bytes() const { return arena_.num_bytes(); }
  // Takes no new matchers, and no longer counts against the cache.
  void retire();
  bool retired() const { return retired_; }

  // Appends to `out` where `items` can be after `byte`. Returns the number of layers that it looked at.
  std::size_t advance(std::span<const Item> items, u8 byte, std::string_view text, Items& out);
  // The same in place, for a head that may not end before the byte. False if it cannot take it.
  bool advance_head(Item& head, u8 byte) { return step(head, byte) && (settle(head), true); }
  // The same for heads that take `token` whole.
  void advance_by_id(std::span<const Item> items, u32 token, std::string_view text, Items& out);
  // Merges the tails of items with equal heads.
  void normalize(Items& items) {
    if (items.size() > 2 || (items.size() == 2 && items[0].kind == items[1].kind)) merge_equal_heads(items);
  }
  // Counts a token against a terminal's `max_tokens`.
  void charge_token(Item& item) {
    if (item.tokens_left == kUnbounded || --item.tokens_left > 0) return;
    item.at.high = terminals_.shortest(item.at);
    item.tokens_left = kUnbounded;
  }
  bool is_complete(std::span<const Item> items, std::string_view text);
  // What can come next. Some of the bytes may still prove dead.
  struct Options {
    ByteSet bytes;
    std::vector<const Node*> tokens;
  };
  Options options(std::span<const Item> items, std::string_view text);

  // Where it `compares_items`, this takes the place of `advance`. It drops each item that has just written a
  // repeat, and keeps those that are bound to. Their readings are made in the caller's arena.
  struct Stepped {
    std::size_t num_layers = 0;
    bool met_repeat = false;
  };
  Stepped advance_reading(std::span<const Item> items, u8 byte, std::string_view text, Items& out,
                          Arena& readings);
  // Drops those that are bound to, and returns whether there were any.
  bool drop_dead_ends(Items& items, std::string_view text);
  // Lists the tokens below a node of the vocabulary's trie that the items' masks allow, and repeats may not.
  struct Doubts {
    std::vector<std::span<const u32>> dead, doubtful;
  };
  void doubt_along_rivals(std::span<const Item> items, std::string& text, u32 node, Arena& readings,
                          Doubts& doubts);

  // Appends the masks whose union is the item's. With `compute` off, returns false if one is not cached.
  bool masks(const Item& item, std::string_view text, std::vector<const Mask*>& out, bool compute = true);
  void write(std::span<const Mask* const> masks, u32* row);

  // A short way to the end: bytes, and 256 + id for a token that must come whole.
  std::vector<u32> completion(std::span<const Item> items, std::string_view text);

 private:
  class Expander;
  class Collector;
  struct Layer {
    const Expansion* expansion;
    const Tail* below;
  };
  struct LayerScratch;
  struct Graft {
    u64 hash;
    const Tail *relative, *below, *whole;
  };
  // What one layer makes of the leftovers of some exits.
  struct Crossing {
    u64 hash;
    const Exits* from;
    const Expansion* layer;
    const Mask* mask;                     // the tokens that end within it
    std::span<const Exits* const> exits;  // where it ends with bytes left over
  };
  // What a head's mask depends on.
  struct MemoKey {
    const Split* split = nullptr;
    const WordNode *word = nullptr, *forbidden = nullptr;
    Position at = {};
    const Tail* tail = nullptr;
    bool operator==(const MemoKey&) const = default;
  };
  struct Memo {
    u64 hash;
    MemoKey key;
    const Mask* mask;
  };

  const Tail* intern(const TailKey& key);
  const Tail* enter(const Node* node, const Tail* next);
  const Tail* resume(const Node* node, u32 num_done, const Tail* next);
  const Tail* unite(std::vector<const Tail*> tails);
  const Tail* grow(const Node* node, const Node* entry, const Tail* next);
  const Growth& growth(const Node* node, const Node* entry);
  // A relative tail, put on top of `below`.
  const Tail* graft(const Tail* relative, const Tail* below);
  const Tail* graft_deep(const Tail* relative, const Tail* below);
  // Not for a union, nor for Done.
  Layer top_layer(const Tail* tail) {
    const Expansion* known = tail->expansion.load(std::memory_order_acquire);
    return known ? Layer{known, tail->below.load(std::memory_order_relaxed)} : expand(tail);
  }
  Layer expand(const Tail* tail);
  const WordNode* words_of(const Node* node);

  // What may follow if `item` ends here, or null if it cannot.
  const Tail* after_head(const Item& item, std::string_view text);
  template <class Wanted, class Visit>
  std::size_t open_layers(std::span<const Item> items, std::string_view text, Wanted wanted, Visit visit);
  ByteSet first_bytes(const Item& head);
  void merge_equal_heads(Items& items);
  bool step(Item& head, u8 byte) {
    if (head.kind == Item::Kind::Terminal) {
      return head.forbidden ? step_terminal(head, byte) && survives(head) : terminals_.step(head.at, byte);
    }
    return head.word && (head.word = head.word->child(byte)) &&
           (head.kind == Item::Kind::Words ||
            admits_key(*head.tail->progress, head.word->first, head.word->end));
  }
  void settle(Item& head);
  bool step_terminal(Item& head, u8 byte);
  void avoid_word_here(Item& head);
  bool survives(const Item& head);
  bool escapes_rivals(const Item& item, std::string_view text);

  const Progress* progress(const Node* node, const Tally& tally, const WordNode* seen, bool unsure);
  bool admits_key(const Progress& progress, u32 first, u32 end) const;
  const Tail* after_field(const Tail* key, u32 sorted);
  const Tail* after_key(const Tail* frame, u32 member, u32 option, const WordNode* seen, bool unsure);
  const Tail* after_capture(const Tail* capture, const std::string_view* key);

  template <class Collect>
  const Mask* memo(const MemoKey& key, bool compute, Collect collect);
  void combine(const Mask& mask, u32* row, bool overwrite);

  std::shared_ptr<const std::string> program_;
  std::shared_ptr<Lexicon> lexicon_;
  Terminals& terminals_;
  u32 max_states_;
  std::atomic<bool> retired_ = false;
  Lock mutex_;  // guards the arena and insertions
  Arena arena_;
  InternTable<const Tail> tails_;
  InternTable<const Progress> progresses_;
  InternTable<const Memo> memos_;
  InternTable<const Graft> grafts_;
  InternTable<const Crossing> crossings_;
  const Tail* const done_ = arena_.make<Tail>(TailKey{Tail::Kind::Done});
  const Tail* start_ = nullptr;
  std::atomic<const Tail*> start_or_space_ = nullptr;
  bool has_token_heads_ = false, captures_keys_ = false, compares_items_ = false;
};

}  // namespace maskahead
