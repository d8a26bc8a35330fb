#include "vocab/lexicon.hpp"

namespace maskahead {
namespace {

// Sizes in tokens, tuned with benchmarks/masks.py.
constexpr std::size_t kListedTokens = 384;   // more than these are quicker as a bitset
constexpr std::size_t kWorthSafeText = 192;  // a subtree this large repays finding its state's SafeText
constexpr std::size_t kWorthSlice = 2048;
constexpr std::size_t kWorthOwnSplit = 1024;  // an exit this large is not merged with the others
constexpr u32 kSliceWeight = 400;

// How far a position is sure to stay alive over the classes of its safe text.
struct Reach {
  u32 num_chars = 0;
  bool dies_after = false;
};

Reach reach_of(const SafeText& safe, const Position& at) {
  if (safe.depth == 0 || at.low > plus(safe.sure_reach, 1) || at.high < safe.max_to_end) return {};
  const u32 by_length = minus(at.high, safe.max_to_end);
  if (safe.depth <= by_length) return {safe.depth, safe.dies_after};
  return {by_length, safe.depth == kUnbounded ? safe.min_to_end == safe.max_to_end : safe.max_to_end == 0};
}

void add_within(const Trie& trie, u32 node, const Classes& classes, u32* bits) {
  trie.for_children(node, [&](u32 child) {
    if (trie.classes(child).within(classes)) {
      for (const u32 token : trie.subtree_tokens(child)) set_bit(bits, token);
    } else if (classes.has(class_of(trie.byte(child)))) {
      if (!trie.node(child).is_odd) {
        for (const u32 token : trie.own_tokens(child)) set_bit(bits, token);
      }
      add_within(trie, child, classes, bits);
    }
  });
}

void add_suffixes(const Exits& exits, u32 node, u32 depth, const TokenTable& tokens,
                  std::vector<Trie::Entry>& out) {
  const auto is_inside = [&](u32 token) { return exits.inside && has_bit(exits.inside, token); };
  if (std::ranges::all_of(exits.trie->subtree_tokens(node), is_inside)) return;
  for (const u32 token : exits.trie->own_tokens(node)) {
    const std::string_view text = tokens.text(token);
    if (!is_inside(token)) out.push_back({text.substr(text.size() - depth), token});
  }
  exits.trie->for_children(node, [&](u32 child) { add_suffixes(exits, child, depth + 1, tokens, out); });
}

}  // namespace

// One walk of a trie from one position.
class Lexicon::Splitter {
 public:
  Splitter(Lexicon& lexicon, const Position& at, const Subtree& subtree)
      : terminals_(lexicon.terminals_), trie_(*subtree.trie) {
    const Trie::Node& root = trie_.node(Trie::kRoot);
    const bool at_root = subtree.node == Trie::kRoot;
    const bool after_one_char =
        subtree.node - root.first_child < root.num_children && trie_.byte(subtree.node) < 0x80;
    if (subtree.trie == lexicon.root().trie && (at_root || after_one_char) &&
        at.state->key.phase == Phase::Boundary && trie_.tokens_below(subtree.node).size() >= kWorthSlice) {
      const SafeText& safe = terminals_.safe_text(at.state);
      reach_ = reach_of(safe, at);
      // Only a quoted terminal is sure not to end among the characters that are cut off.
      const bool quoted = at.state->key.spelling != Spelling::Text;
      reach_.dies_after = reach_.dies_after && quoted;
      if (safe.weight >= kSliceWeight && (reach_.num_chars >= 6 || reach_.dies_after)) {
        classes_ = safe.classes;
        unsettled_ = quoted ? safe.others : Classes{{~u64{0}, ~u64{0}}}.without(classes_);
        if (quoted) unsettled_.add('"'), unsettled_.add('\\');
        base = lexicon.slice(classes_, subtree.node, plus(reach_.num_chars, !at_root));
        note_safe_text(safe, 0, trie_.node(subtree.node).height, at);
      }
    }
    walk(subtree.node, at, 0, base != nullptr);
  }

  const u32* base = nullptr;
  std::vector<u32> inside, exits;
  u32 horizon = 0;

 private:
  void note_safe_text(const SafeText& safe, u32 depth, u32 height, const Position& at) {
    horizon =
        std::max({horizon, plus(depth + std::min(height, safe.depth), safe.max_to_end), plus(depth, at.low)});
  }

  void take(std::span<const u32> tokens) {
    effort_.add(tokens.size() / 4);
    for (const u32 token : tokens) {
      if (!base || !has_bit(base, token)) inside.push_back(token);
    }
  }

  // Returns whether every token below `node` is inside. `in_slice`: the path so far is of the slice's
  // classes.
  bool walk(u32 node, const Position& at, u32 depth, bool in_slice) {
    const bool at_boundary = at.state->key.phase == Phase::Boundary;
    const SafeText* safe = at.state->safe_text.load(std::memory_order_acquire);
    if (!safe && at_boundary && trie_.tokens_below(node).size() >= kWorthSafeText && depth > 0) {
      safe = &terminals_.safe_text(at.state);
    }
    const u32 reach = safe && at_boundary ? reach_of(*safe, at).num_chars : 0;
    const Transitions& out = terminals_.transitions(at.state);
    bool all_inside = true;
    effort_.add(trie_.node(node).num_children);
    const u32 first = trie_.node(node).first_child, end = first + trie_.node(node).num_children;
    for (u32 child = first; child < end; ++child) {
      const u8 byte = trie_.byte(child);
      if (!out.edge_of[byte]) {
        all_inside = false;
        continue;
      }
      const Trie::Node& below = trie_.node(child);
      if (in_slice && !trie_.classes(child).meets(unsettled_) &&
          (reach_.dies_after || depth + below.height <= reach_.num_chars)) {
        continue;
      }
      if (below.height <= reach && trie_.classes(child).within(safe->classes)) {
        note_safe_text(*safe, depth, below.height, at);
        take(trie_.subtree_tokens(child));
        continue;
      }
      Position next = at;
      if (!terminals_.step(next, out, byte)) {
        all_inside = false;
        continue;
      }
      const Lengths& left = next.state->lengths;
      horizon =
          std::max(horizon, left.sure_max < next.low ? kUnbounded
                                                     : plus(depth + 1, std::max(left.sure_min, next.low)));
      take(trie_.own_tokens(child));
      const bool stays = in_slice && classes_.has(class_of(byte));
      if (below.num_children == 0 || walk(child, next, depth + 1, stays)) continue;
      all_inside = false;
      if (next.can_end()) exits.push_back(child);
    }
    return all_inside;
  }

  Terminals& terminals_;
  const Trie& trie_;
  Classes classes_;    // of the slice
  Classes unsettled_;  // a token with none of these is in the slice or dead
  Reach reach_;
  Effort effort_{4096};
};

Lexicon::Lexicon(std::shared_ptr<const TokenTable> tokens, u32 max_states)
    : tokens_(std::move(tokens)), terminals_(tokens_->loose_bytes(), tokens_->whole_chars(), max_states) {}

const Split* Lexicon::split(Position position, Subtree subtree, bool compute) {
  // No token can tell one distant minimum of free text from another.
  constexpr u32 kDistant = TokenTable::kMaxTokenBytes + 1;
  if (position.low > 1 && terminals_.is_free_text(position.state)) {
    const u32 longest = std::min<u32>(subtree.trie->node(subtree.node).height, kDistant);
    if (position.low > longest) position.low = longest, position.high = kUnbounded;
  }
  const Split* unlimited = exact_split({position.state, position.low, kUnbounded}, subtree, compute);
  return !unlimited || position.high >= unlimited->horizon ? unlimited
                                                           : exact_split(position, subtree, compute);
}

const Split* Lexicon::exact_split(Position position, Subtree subtree, bool compute) {
  const bool plain = position.low == 0 && position.high == kUnbounded && subtree.node == Trie::kRoot &&
                     subtree.trie == root().trie;
  if (const Split* known = plain ? position.state->plain_split.load(std::memory_order_acquire) : nullptr) {
    return known;
  }
  const u64 hash =
      hash_of(position.state, u64{position.low} << 32 | position.high, subtree.trie, subtree.node);
  const auto same = [&](const Split& split) {
    return split.position == position && split.subtree.trie == subtree.trie &&
           split.subtree.node == subtree.node;
  };
  if (const Split* known = splits_.find(hash, same); known || !compute) return known;

  Splitter walk(*this, position, subtree);
  assert(std::ranges::none_of(walk.exits, [&](u32 node) {
    return node == subtree.node || subtree.trie->tokens_below(node).empty();
  }));
  const u32* bits = walk.base;
  if (walk.inside.size() > kListedTokens) {
    std::vector<u32> all =
        bits ? std::vector<u32>(bits, bits + tokens_->num_words()) : std::vector<u32>(tokens_->num_words());
    for (const u32 token : walk.inside) set_bit(all.data(), token);
    bits = intern_bits(all);
    walk.inside.clear();
  }
  // No token stays inside a string past its closing quote, so all strings can share their exits.
  const u32* passing = position.state->key.spelling == Spelling::Text ? bits : nullptr;
  const Exits* exits = walk.exits.empty() ? nullptr : intern_exits(subtree.trie, walk.exits, passing);

  const std::lock_guard lock(mutex_);
  if (const Split* known = splits_.find(hash, same)) return known;
  const Split* split =
      arena_.make<Split>(hash, position, subtree, bits, arena_.copy(walk.inside), exits, walk.horizon);
  if (plain) position.state->plain_split.store(split, std::memory_order_release);
  return splits_.insert(split, arena_);
}

const u32* Lexicon::slice(const Classes& classes, u32 node, u32 max_chars) {
  if (tokens_->longer_than(max_chars).empty()) max_chars = kUnbounded;
  const u64 hash = hash_of(classes.words[0], classes.words[1], node, max_chars);
  const Slice* known = slices_.find(hash, [&](const Slice& slice) {
    return slice.classes == classes && slice.node == node && slice.max_chars == max_chars;
  });
  if (known) return known->bits;

  announce_long_work();
  std::vector<u32> bits(tokens_->num_words());
  if (max_chars == kUnbounded) {
    add_within(tokens_->trie(), node, classes, bits.data());
  } else {
    std::copy_n(slice(classes, node, kUnbounded), bits.size(), bits.begin());
    for (const u32 token : tokens_->longer_than(max_chars)) clear_bit(bits.data(), token);
  }
  const u32* stored = intern_bits(bits);
  const std::lock_guard lock(mutex_);
  return slices_.insert(arena_.make<Slice>(hash, classes, node, max_chars, stored), arena_)->bits;
}

// States that differ only far ahead have equal bitsets. Sharing them keeps the hot ones in the CPU's cache.
const u32* Lexicon::intern_bits(const std::vector<u32>& bits) {
  const u64 hash = hash_words(bits);
  const auto same = [&](const Bitset& other) { return std::equal(bits.begin(), bits.end(), other.bits); };
  if (const Bitset* known = bitsets_.find(hash, same)) return known->bits;
  const std::lock_guard lock(mutex_);
  return bitsets_.insert(arena_.make<Bitset>(hash, arena_.copy(bits, 64).data()), arena_)->bits;
}

const Exits* Lexicon::intern_exits(const Trie* trie, std::span<const u32> nodes, const u32* inside) {
  const u64 hash = hash_range(hash_of(trie, inside), nodes);
  const auto same = [&](const Exits& other) {
    return other.trie == trie && other.inside == inside && std::ranges::equal(other.nodes, nodes);
  };
  if (const Exits* known = exits_.find(hash, same)) return known;
  ByteSet next_bytes;
  for (const u32 node : nodes) {
    trie->for_children(node, [&](u32 child) { next_bytes.add(trie->byte(child)); });
  }
  const std::lock_guard lock(mutex_);
  return exits_.insert(
      arena_.make<Exits>(hash, trie, arena_.copy(nodes), inside, next_bytes, Subtree{trie, nodes[0]}),
      arena_);
}

std::span<const Subtree> Lexicon::merge_leftovers(const Exits& exits, const ByteSet& wanted) {
  const u64 hash = hash_range(hash_of(&exits), wanted.words);
  const auto same = [&](const Leftovers& other) { return other.exits == &exits && other.wanted == wanted; };
  if (const Leftovers* known = leftovers_.find(hash, same)) return known->subtrees;

  const Trie& trie = *exits.trie;
  std::vector<Subtree> subtrees;
  std::vector<Trie::Entry> entries;
  Effort effort(256);
  for (const u32 node : exits.nodes) {
    std::size_t num_wanted = 0;
    trie.for_children(node, [&](u32 child) {
      if (wanted.has(trie.byte(child))) num_wanted += trie.subtree_tokens(child).size();
    });
    if (num_wanted >= kWorthOwnSplit) {
      subtrees.push_back({&trie, node});
    } else if (num_wanted > 0) {
      effort.add(num_wanted);
      trie.for_children(node, [&](u32 child) {
        if (wanted.has(trie.byte(child))) add_suffixes(exits, child, 1, *tokens_, entries);
      });
    }
  }
  // Leftovers of leftovers reach one suffix of a token by many different cuts.
  const auto suffix = [](const Trie::Entry& entry) { return u64{entry.token} << 32 | entry.text.size(); };
  std::ranges::sort(entries, {}, suffix);
  entries.erase(std::ranges::unique(entries, {}, suffix).begin(), entries.end());
  auto merged = entries.empty() ? nullptr : std::make_unique<Trie>(entries);

  const std::lock_guard lock(mutex_);
  if (const Leftovers* known = leftovers_.find(hash, same)) return known->subtrees;
  if (merged) {
    subtrees.push_back({merged.get(), Trie::kRoot});
    arena_.charge(merged->num_bytes());
    tries_.push_back(std::move(merged));
  }
  return leftovers_.insert(arena_.make<Leftovers>(hash, &exits, wanted, arena_.copy(subtrees)), arena_)
      ->subtrees;
}

}  // namespace maskahead
