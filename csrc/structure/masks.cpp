// Making an item's mask from the lexicon's splits, and writing masks into a row.
//
// A mask points at the bitsets and token lists of splits; it copies nothing. Two things cannot be read
// off a split: that a key must avoid some words, and that it must differ from a key whose text a split
// has forgotten. The few tokens that reach that far are listed as doubtful, and the matcher tries each.
#include "structure/machine.hpp"
#include "support/kernels.hpp"

namespace maskahead {
namespace {

// Tuned with benchmarks/masks.py. A bitset of its own makes a mask one plain copy, but takes room in the
// CPU's cache, so only a mask that is both costly and often used gets one.
constexpr u32 kCostOfBitset = 256;
constexpr u32 kCostly = 96;
constexpr u32 kHot = 64;
// Where the ways to cut a token multiply, trying the tokens that are left is quicker, and keeps the lexicon
// small. One mask may go through so many bytes of leftovers: enough to meet each suffix of each token once.
constexpr std::size_t kBudgetForEachTextByte = 80;
constexpr std::size_t kLeastBudget = 1 << 20;
constexpr std::size_t kCostOfSubtree = 256;

}  // namespace

class Machine::Collector {
 public:
  explicit Collector(Machine& machine) : machine_(machine), lexicon_(*machine.lexicon_) {
    out_.bitsets.clear(), out_.lists.clear(), out_.tokens.clear(), out_.doubtful.clear();
  }

  // The tokens below `subtree` that `tail` can begin with.
  void add_tail(const Tail* tail, Subtree subtree) {
    if (!visited_.insert(tail, &subtree.trie->node(subtree.node))) return;
    const auto below = subtree.trie->tokens_below(subtree.node);
    if (spent_ > budget_) return give_up(below);
    spent_ += kCostOfSubtree;
    if (subtree.trie != lexicon_.root().trie)
      spent_ += subtree.node == Trie::kRoot ? subtree.trie->num_bytes() : below.size_bytes();
    for (const Item& head : machine_.expand(tail).heads) {
      effort_.add(1);
      if (head.kind == Item::Kind::Tokens) {
        if (subtree.node == Trie::kRoot && subtree.trie == lexicon_.root().trie)
          add_whole_tokens(*head.tokens);
      } else if (head.kind != Item::Kind::Terminal) {
        add_words(head, subtree);
      } else if (can_begin(head, subtree)) {
        add_split(*lexicon_.split(head.at, subtree), head.tail);
        if (head.tail->kind == Tail::Kind::Capture && head.tail->progress->unsure) {
          doubt_all(head, subtree);
        } else if (head.forbidden) {
          doubt_along_words(head, head.at, subtree);
        }
      }
    }
  }

  void add_split(const Split& split, const Tail* tail) {
    if (split.bits && !std::ranges::count(out_.bitsets, split.bits)) out_.bitsets.push_back(split.bits);
    add(split.tokens);
    if (!split.exits) return;
    if (spent_ > budget_) {
      if (!visited_.insert(split.exits)) return;
      for (const u32 node : split.exits->nodes) give_up(split.exits->trie->tokens_below(node));
      return;
    }
    if (tail->kind == Tail::Kind::Capture) tail = machine_.after_capture(tail, nullptr);
    for (const Subtree& subtree : lexicon_.leftovers(*split.exits, machine_.expand(tail).first_bytes)) {
      add_tail(tail, subtree);
    }
  }

  void add_words(const Item& head, Subtree subtree) {
    const Trie& trie = *subtree.trie;
    const Progress* keys = head.kind == Item::Kind::Keys ? head.tail->progress : nullptr;
    for (const WordNode& word : head.word->children()) {
      if (keys && !machine_.admits_key(*keys, word.first, word.end)) continue;
      const u32 child = trie.child(subtree.node, word.byte);
      // Where any key may come, that head already has every token that stays within the quotes.
      if (child == Trie::kRoot || (keys && keys->admits_any_key && !trie.classes(child).has('"'))) continue;
      effort_.add(1);
      add(trie.own_tokens(child));
      if (trie.node(child).num_children == 0) continue;
      Item next = head;
      next.word = &word;
      add_words(next, {&trie, child});
      if (const Tail* tail = machine_.after_head(next, {})) add_tail(tail, {&trie, child});
    }
  }

  // `plain` is where the split believes the terminal to be, knowing nothing of the forbidden words.
  void doubt_along_words(const Item& head, const Position& plain, Subtree subtree) {
    const Trie& trie = *subtree.trie;
    const State& state = *head.at.state;
    const bool only_ends_matter = state.key.spelling != Spelling::Text &&
                                  machine_.terminals_.is_free_text(&state) && head.at.high == kUnbounded;
    for (const WordNode& word : head.forbidden->children()) {
      const u32 child = trie.child(subtree.node, word.byte);
      if (child == Trie::kRoot || (only_ends_matter && !trie.classes(child).has('"'))) continue;
      Position believed = plain;
      if (!machine_.terminals_.step(believed, word.byte)) continue;
      if (Item next = head; !machine_.step(next, word.byte)) {
        doubt(trie.subtree_tokens(child));
      } else if (believed.can_end() && !next.at.can_end()) {
        doubt(trie.tokens_below(child));
      } else {
        doubt_along_words(next, believed, {&trie, child});
      }
    }
  }

  // What was given up on is doubtful, unless some other way has allowed it.
  void settle() {
    if (given_up_.empty()) return;
    for (const u32* bits : out_.bitsets) {
      for (std::size_t i = 0; i < given_up_.size(); ++i) given_up_[i] &= ~bits[i];
    }
    for (const auto& list : out_.lists) {
      for (const u32 token : list) clear_bit(given_up_.data(), token);
    }
    for (u32 token = 0; token < lexicon_.tokens().size(); ++token) {
      if (has_bit(given_up_.data(), token)) out_.doubtful.push_back(token);
    }
  }

  const Mask* finish() {
    settle();
    static const Mask kNone{};
    if (out_.bitsets.empty() && out_.lists.empty() && out_.tokens.empty() && out_.doubtful.empty()) {
      return &kNone;
    }
    Arena& arena = machine_.arena_;
    if (!out_.tokens.empty()) out_.lists.push_back(arena.copy(out_.tokens));
    u32 cost = kCostOfBitset * minus(static_cast<u32>(out_.bitsets.size()), 1);
    for (const auto& list : out_.lists) cost += static_cast<u32>(list.size());
    return arena.make<Mask>(arena.copy(out_.bitsets), arena.copy(out_.lists), arena.copy(out_.doubtful),
                            cost);
  }

 private:
  struct Output {
    std::vector<const u32*> bitsets;
    std::vector<std::span<const u32>> lists;
    std::vector<u32> tokens, doubtful;
  };

  bool can_begin(const Item& head, Subtree subtree) {
    const Trie::Node& node = subtree.trie->node(subtree.node);
    const Transitions& out = machine_.terminals_.transitions(head.at.state);
    for (u32 child = node.first_child; child < node.first_child + node.num_children; ++child) {
      if (out.edge_of[subtree.trie->byte(child)]) return true;
    }
    return false;
  }

  void add_whole_tokens(const Node& node) {
    if (!node.negated) return add(node.tokens);
    std::vector<u32> bits(lexicon_.tokens().num_words());
    for (const u32 token : lexicon_.tokens().trie().subtree_tokens(Trie::kRoot)) set_bit(bits.data(), token);
    for (const u32 token : node.tokens) clear_bit(bits.data(), token);
    out_.bitsets.push_back(lexicon_.intern_bits(bits));
  }

  void doubt_all(const Item& head, Subtree subtree) {
    const ByteSet first = machine_.first_bytes(head);
    subtree.trie->for_children(subtree.node, [&](u32 child) {
      if (first.has(subtree.trie->byte(child))) doubt(subtree.trie->subtree_tokens(child));
    });
  }

  void add(std::span<const u32> tokens) {
    if (tokens.size() > 8) return out_.lists.push_back(tokens);
    for (const u32 token : tokens) out_.tokens.push_back(token);
  }
  void doubt(std::span<const u32> tokens) {
    out_.doubtful.insert(out_.doubtful.end(), tokens.begin(), tokens.end());
  }

  void give_up(std::span<const u32> tokens) {
    given_up_.resize(lexicon_.tokens().num_words());
    for (const u32 token : tokens) set_bit(given_up_.data(), token);
  }

  static Output& scratch() {
    thread_local Output output;
    return output;
  }

  Machine& machine_;
  Lexicon& lexicon_;
  Output& out_ = scratch();
  Visited visited_;
  Effort effort_{256};
  std::size_t spent_ = 0;
  std::size_t budget_ = kBudgetForEachTextByte * lexicon_.tokens().num_text_bytes() + kLeastBudget;
  std::vector<u32> given_up_;  // a bitset, once there are any
};

template <class Collect>
const Mask* Machine::memo(const MemoKey& key, bool compute, Collect collect) {
  const u64 hash =
      hash_of(hash_word(key.split) ^ hash_word(key.word) ^ hash_word(key.forbidden),
              hash_word(key.tail) ^ hash_word(key.at.state), u64{key.at.low} << 32 | key.at.high);
  if (const Memo* known = memos_.find(hash, [&](const Memo& memo) { return memo.key == key; })) {
    return known->mask;
  }
  if (!compute) return nullptr;
  Collector collector(*this);
  collect(collector);
  const std::lock_guard lock(mutex_);
  return memos_.insert(arena_.make<Memo>(hash, key, collector.finish()), arena_)->mask;
}

bool Machine::masks(const Item& item, std::string_view text, std::vector<const Mask*>& out, bool compute) {
  const Subtree root = lexicon_->root();
  const auto keep = [&](const Mask* mask) { return mask && (out.push_back(mask), true); };
  if (item.kind == Item::Kind::Terminal) {
    const Split* split = lexicon_->split(item.at, root, compute);
    const auto inside = [&](Collector& collector) { collector.add_split(*split, item.tail); };
    if (!split ||
        !keep(memo({.split = split, .tail = split->exits ? item.tail : nullptr}, compute, inside))) {
      return false;
    }
    const auto doubts = [&](Collector& collector) { collector.doubt_along_words(item, item.at, root); };
    if (item.forbidden && !keep(memo({.forbidden = item.forbidden, .at = item.at}, compute, doubts)))
      return false;
  } else if (item.kind != Item::Kind::Between) {
    const auto along = [&](Collector& collector) { collector.add_words(item, root); };
    if (!keep(memo({.word = item.word, .tail = item.tail}, compute, along))) {
      return false;
    }
  }

  const Tail* tail = after_head(item, text);
  if (!tail) return true;
  const Mask* mask = tail->mask.load(std::memory_order_acquire);
  if (!mask && compute) {
    Collector collector(*this);
    collector.add_tail(tail, root);
    const std::lock_guard lock(mutex_);
    tail->mask.store(mask = collector.finish(), std::memory_order_release);
  }
  return keep(mask);
}

void Machine::combine(const Mask& mask, u32* row, bool overwrite) {
  const u32 num_words = lexicon_->tokens().num_words();
  const u32* whole = mask.whole.load(std::memory_order_acquire);
  for (const u32* bits : whole ? std::span<const u32* const>(&whole, 1) : mask.bitsets) {
    overwrite ? static_cast<void>(std::memcpy(row, bits, num_words * sizeof(u32)))
              : or_into(row, bits, num_words);
    overwrite = false;
  }
  if (whole) return;
  if (overwrite) std::memset(row, 0, num_words * sizeof(u32));
  for (const auto& list : mask.lists) {
    for (const u32 token : list) set_bit(row, token);
  }
}

void Machine::write(std::span<const Mask* const> masks, u32* row) {
  const auto is_dense = [](const Mask* mask) {
    return !mask->bitsets.empty() || mask->whole.load(std::memory_order_relaxed);
  };
  const auto dense = std::ranges::find_if(masks, is_dense);
  const Mask* first = dense == masks.end() ? masks[0] : *dense;
  combine(*first, row, true);
  if (first->cost >= kCostly && !first->whole.load(std::memory_order_relaxed) &&
      first->num_uses.fetch_add(1, std::memory_order_relaxed) == kHot) {
    std::vector<u32> bits(
        lexicon_->tokens().num_words());  // not from `row`, which its owner could be changing
    combine(*first, bits.data(), true);
    first->whole.store(lexicon_->intern_bits(bits), std::memory_order_release);
  }
  for (const Mask* mask : masks) {
    if (mask != first) combine(*mask, row, false);
  }
}

}  // namespace maskahead
