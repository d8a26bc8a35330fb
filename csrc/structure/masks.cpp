// Making an item's mask from the lexicon's splits, and writing masks into a row.
//
// A mask points at the bitsets and token lists of splits. The leftovers of a split go down the item's tail,
// one layer at a time. What a layer makes of them is a crossing, which knows nothing of the layers below and
// so serves every stack that has that layer. The mask of a stack that was never seen is then mostly a matter
// of looking up.
//
// Three things cannot be read off a split: that a key must avoid some words, that it must differ from a key
// whose text a split has forgotten, and that an array's next item must differ from the others. The few tokens
// that reach that far are listed as doubtful, and the matcher tries each.
#include "structure/machine.hpp"
#include "support/kernels.hpp"

namespace maskahead {
namespace {

// Tuned with benchmarks/masks.py. A bitset of its own makes a mask one plain copy, but takes room in the
// CPU's cache, so only a mask that is both costly and often used gets one.
constexpr u32 kCostOfBitset = 256;
constexpr u32 kCostly = 96;
constexpr u32 kHot = 64;
constexpr u32 kTooCostly = 2048;  // gets one at once
// Where the ways to cut a token multiply, trying the tokens that are left is quicker, and keeps the lexicon
// small. One mask may go through so many bytes of leftovers: enough to meet each suffix of each token once.
constexpr std::size_t kBudgetForEachTextByte = 80;
constexpr std::size_t kLeastBudget = 1 << 20;
constexpr std::size_t kCostOfSubtree = 256;

const Mask kNoTokens{};

// Drops the repeats among the values from `first` on, and returns those.
template <class T, class Key = std::identity>
std::span<T> distinct(std::vector<T>& values, std::size_t first, Key key = {}) {
  if (const auto some = std::span(values).subspan(first); some.size() > 1) {
    std::ranges::sort(some, {}, key);
    values.resize(values.size() - std::ranges::unique(some, {}, key).size());
  }
  return std::span(values).subspan(first);
}

}  // namespace

class Machine::Collector {
 public:
  explicit Collector(Machine& machine) : machine_(machine), lexicon_(*machine.lexicon_) { drop_from({}); }

  // The leftovers that `tail` can begin with.
  void add_tail(const Exits* from, const Tail* tail) { out_.pending.push_back({from, tail}); }

  void add_split(const Split& split, const Tail* tail) {
    if (split.bits) out_.bitsets.push_back(split.bits);
    add(split.tokens);
    if (!split.exits) return;
    add_tail(split.exits, tail->kind == Tail::Kind::Capture ? machine_.after_capture(tail, nullptr) : tail);
  }

  void add_words(const Item& head, Subtree subtree) {
    for (const WordNode& word : head.word->children()) add_word(head, word, subtree);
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

  const Mask* finish() {
    descend({});
    doubt_what_was_given_up();
    return store({});
  }

 private:
  struct Pending {
    const Exits* from;
    const Tail* tail;
  };
  struct Output {
    std::vector<const u32*> bitsets;
    std::vector<std::span<const u32>> lists;
    std::vector<u32> tokens, doubtful;
    std::vector<const Exits*> exits;
    std::vector<Pending> pending;
  };
  // Where the part of the output begins that belongs to one crossing. Crossings nest, once for each byte at
  // most.
  struct Marks {
    std::size_t bitsets, lists, tokens, doubtful, exits, pending;
  };

  Marks marks() const {
    return {out_.bitsets.size(),  out_.lists.size(), out_.tokens.size(),
            out_.doubtful.size(), out_.exits.size(), out_.pending.size()};
  }
  void drop_from(const Marks& marks) {
    out_.bitsets.resize(marks.bitsets), out_.lists.resize(marks.lists), out_.tokens.resize(marks.tokens);
    out_.doubtful.resize(marks.doubtful), out_.exits.resize(marks.exits), out_.pending.resize(marks.pending);
  }

  // Takes what is pending down its tails. What comes out at the bottom is listed in `exits`.
  void descend(const Marks& marks) {
    Visited visited;
    while (out_.pending.size() > marks.pending) {
      auto [from, tail] = out_.pending.back();
      out_.pending.pop_back();
      effort_.add(1);
      while (tail) {
        if (!tail->next) {  // a union, or Done
          if (!visited.insert(from, tail)) break;
          if (tail == machine_.done_) out_.exits.push_back(from);
          for (const Tail* member : tail->members) add_tail(from, member);
          break;
        }
        const auto [layer, below] = machine_.top_layer(tail);
        if (layer->first_bytes.meets(from->next_bytes) ||
            (layer->has_token_heads && from == lexicon_.start())) {
          if (!visited.insert(from, tail)) break;
          if (spent_ > budget_ && from != lexicon_.start()) {
            give_up(*from);
          } else if (tail->progress) {
            for (const Item& head : layer->heads) add_head(head, *from);
          } else {
            const Crossing& crossing = cross(from, layer);
            add(*crossing.mask);
            for (const Exits* exits : crossing.exits) add_tail(exits, below);
          }
        }
        tail = layer->nullable ? below : nullptr;
      }
    }
  }

  const Crossing& cross(const Exits* from, const Expansion* layer) {
    const u64 hash = hash_of(from, layer);
    const auto same = [&](const Crossing& other) { return other.from == from && other.layer == layer; };
    if (const Crossing* known = machine_.crossings_.find(hash, same)) return *known;

    const Marks begin = marks();
    for (const Item& head : layer->heads) add_head(head, *from);
    descend(begin);
    const Mask* mask = store(begin);
    const auto exits = distinct(out_.exits, begin.exits);
    assert(std::ranges::count(exits, from) == 0);  // each head takes a byte
    const std::lock_guard lock(machine_.mutex_);
    Arena& arena = machine_.arena_;
    const Crossing* crossing = arena.make<Crossing>(hash, from, layer, mask, arena.copy(exits));
    drop_from(begin);
    return given_up_.empty() ? *machine_.crossings_.insert(crossing, arena) : *crossing;
  }

  void add_head(const Item& head, const Exits& from) {
    effort_.add(1);
    if (head.kind == Item::Kind::Tokens) {
      if (&from == lexicon_.start()) add_whole_tokens(*head.tokens);
    } else if (head.kind == Item::Kind::Terminal) {
      for (const Subtree& subtree : lexicon_.leftovers(from, machine_.first_bytes(head))) {
        spend(subtree);
        add_split(*lexicon_.split(head.at, subtree), head.tail);
        if (head.tail->kind == Tail::Kind::Capture && head.tail->progress->unsure) {
          doubt_all(head, subtree);
        } else if (head.forbidden) {
          doubt_along_words(head, head.at, subtree);
        }
      }
    } else {
      for (const WordNode& word : head.word->children()) {
        if (!from.next_bytes.has(word.byte)) continue;
        ByteSet wanted;
        wanted.add(word.byte);
        for (const Subtree& subtree : lexicon_.leftovers(from, wanted))
          spend(subtree), add_word(head, word, subtree);
      }
    }
  }

  // The tokens that go on from `subtree` with `word`, which is a child of the head's.
  void add_word(const Item& head, const WordNode& word, Subtree subtree) {
    const Trie& trie = *subtree.trie;
    const Progress* keys = head.kind == Item::Kind::Keys ? head.tail->progress : nullptr;
    if (keys && !machine_.admits_key(*keys, word.first, word.end)) return;
    const u32 child = trie.child(subtree.node, word.byte);
    // Where any key may come, that head already has every token that stays within the quotes.
    if (child == Trie::kRoot || (keys && keys->admits_any_key && !trie.classes(child).has('"'))) return;
    effort_.add(1);
    add(trie.own_tokens(child));
    if (head.tokens && word.byte == ',') doubt_next_item(head.tokens->unique, {&trie, child});
    if (trie.node(child).num_children == 0) return;
    Item next = head;
    next.word = &word;
    add_words(next, {&trie, child});
    if (const Tail* tail = machine_.after_head(next, {})) add_tail(lexicon_.exit_at({&trie, child}), tail);
  }

  // `comma` is where that has been taken. With values to spare, only the tokens that begin one are in doubt.
  void doubt_next_item(Unique unique, Subtree comma) {
    constexpr std::string_view kFirstBytes = "\"[{-0123456789tfn";
    const Trie& trie = *comma.trie;
    if (unique == Unique::Scarce) return doubt(trie.subtree_tokens(comma.node));
    trie.for_children(comma.node, [&](u32 child) {
      if (is_json_space(trie.byte(child))) doubt_next_item(unique, {&trie, child});
      if (kFirstBytes.find(static_cast<char>(trie.byte(child))) != kFirstBytes.npos)
        doubt(trie.subtree_tokens(child));
    });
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
  void add(const Mask& mask) {
    for (const u32* bits : mask.bitsets) out_.bitsets.push_back(bits);
    for (const auto& list : mask.lists) add(list);
    if (!mask.doubtful.empty()) doubt(mask.doubtful);
  }
  void doubt(std::span<const u32> tokens) {
    out_.doubtful.insert(out_.doubtful.end(), tokens.begin(), tokens.end());
  }

  void spend(Subtree subtree) {
    spent_ += kCostOfSubtree;
    if (subtree.trie == lexicon_.root().trie) return;
    spent_ += subtree.node == Trie::kRoot ? subtree.trie->num_bytes()
                                          : subtree.trie->tokens_below(subtree.node).size_bytes();
  }

  void give_up(const Exits& from) {
    given_up_.resize(lexicon_.tokens().num_words());
    if (!exits_given_up_.insert(&from)) return;
    for (const u32 node : from.nodes) {
      for (const u32 token : from.trie->tokens_below(node)) set_bit(given_up_.data(), token);
    }
  }

  // Unless some other way has allowed it.
  void doubt_what_was_given_up() {
    if (given_up_.empty()) return;
    const std::vector<u32> allowed = as_bitset({});
    for (u32 token = 0; token < lexicon_.tokens().size(); ++token) {
      if (has_bit(given_up_.data(), token) && !has_bit(allowed.data(), token)) out_.doubtful.push_back(token);
    }
  }

  std::vector<u32> as_bitset(const Marks& marks) {
    std::vector<u32> all(lexicon_.tokens().num_words());
    for (const u32* bits : distinct(out_.bitsets, marks.bitsets)) or_into(all.data(), bits, all.size());
    for (const auto& list : std::span(out_.lists).subspan(marks.lists)) {
      for (const u32 token : list) set_bit(all.data(), token);
    }
    for (const u32 token : std::span(out_.tokens).subspan(marks.tokens)) set_bit(all.data(), token);
    return all;
  }

  const Mask* store(const Marks& marks) {
    auto bitsets = distinct(out_.bitsets, marks.bitsets);
    auto lists =
        distinct(out_.lists, marks.lists, [](auto list) { return std::pair(list.data(), list.size()); });
    auto tokens = std::span(out_.tokens).subspan(marks.tokens);
    const auto doubtful = distinct(out_.doubtful, marks.doubtful);
    if (bitsets.empty() && lists.empty() && tokens.empty() && doubtful.empty()) return &kNoTokens;
    u64 cost = kCostOfBitset * (std::max<std::size_t>(bitsets.size(), 1) - 1) + tokens.size();
    for (const auto& list : lists) cost += list.size();
    const u32* whole = nullptr;
    if (cost > kTooCostly) {
      effort_.add(64);
      whole = lexicon_.intern_bits(as_bitset(marks));
      bitsets = {&whole, 1}, lists = {}, tokens = {}, cost = 0;
    }
    const std::lock_guard lock(machine_.mutex_);
    Arena& arena = machine_.arena_;
    const auto stored = arena.array<std::span<const u32>>(lists.size() + !tokens.empty());
    std::ranges::copy(lists, stored.begin());
    if (!tokens.empty()) stored.back() = arena.copy(tokens);
    return arena.make<Mask>(arena.copy(bitsets), stored, arena.copy(doubtful), static_cast<u32>(cost));
  }

  Machine& machine_;
  Lexicon& lexicon_;
  Output& out_ = scratch<Output>();
  Effort effort_{512};
  std::size_t spent_ = 0;
  std::size_t budget_ = kBudgetForEachTextByte * lexicon_.tokens().num_text_bytes() + kLeastBudget;
  std::vector<u32> given_up_;  // a bitset, once there are any. From then on crossings are incomplete
  Visited exits_given_up_;
};

template <class Collect>
const Mask* Machine::memo(const MemoKey& key, bool compute, Collect collect) {
  const u64 hash = hash_of(hash_word(key.split) ^ hash_word(key.word) ^ hash_word(key.forbidden) ^ key.at.low,
                           hash_word(key.tail) ^ hash_word(key.at.state) ^ u64{key.at.high} << 32);
  if (const Memo* known = memos_.find(hash, [&](const Memo& memo) { return memo.key == key; })) {
    return known->mask;
  }
  if (!compute) return nullptr;
  Collector collector(*this);
  collect(collector);
  const Mask* mask = collector.finish();
  const std::lock_guard lock(mutex_);
  return memos_.insert(arena_.make<Memo>(hash, key, mask), arena_)->mask;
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
    collector.add_tail(lexicon_->start(), tail);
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
