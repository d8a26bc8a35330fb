// A short way from any items to the end of the grammar.
//
// Best-first search over the same steps that matching takes, so what it finds is valid whatever the
// estimates miss. They are close enough that it rarely leaves the straight path.
#include <queue>
#include <set>

#include "structure/machine.hpp"

namespace maskahead {
namespace {

constexpr u32 kMaxCompletionBytes = 1 << 20;

// Where any byte would do, the first of these is taken, so that samples read well.
std::array<u8, 256> bytes_by_preference() {
  constexpr std::string_view kFirst = "a0123456789bcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ\"]}.-_";
  std::array<u8, 256> order;
  auto next = std::ranges::copy(kFirst, order.begin()).out;
  for (unsigned i = 0; i < 256; ++i) {
    if (const u8 byte = static_cast<u8>(i + ' '); kFirst.find(static_cast<char>(byte)) == kFirst.npos) {
      *next++ = byte;
    }
  }
  return order;
}

u32 estimate(const Item& item) {
  u32 head = item.word ? item.word->to_end : 0;
  if (item.kind == Item::Kind::Terminal) {
    const StateKey& key = item.at.state->key;
    const u32 quotes =
        key.spelling == Spelling::Text || key.phase == Phase::End ? 0 : 1 + (key.phase == Phase::Open);
    head = plus(std::max(item.at.low, item.at.state->lengths.sure_min), quotes + minus(key.left, 1));
  }
  return plus(head, item.tail->cost);
}

}  // namespace

std::vector<u32> Machine::completion(std::span<const Item> items, std::string_view prefix) {
  struct Visit {
    Item item;
    u32 parent, symbol, depth;
  };
  static const std::array<u8, 256> kOrder = bytes_by_preference();
  Effort effort(256);
  std::vector<Visit> visits;
  std::set<std::array<u64, 7>> seen;
  Arena readings;
  std::priority_queue<std::array<u64, 3>, std::vector<std::array<u64, 3>>, std::greater<>> queue;

  const auto offer = [&](const Item& item, u32 parent, u32 symbol) {
    const u32 depth = parent == kUnbounded ? 0 : visits[parent].depth + 1;
    effort.add(1);
    if (!seen.insert(future_of(item)).second) return;
    // A key's cost is in its frame's until the key ends, so aim for the frame as it will be then.
    u64 left = estimate(item);
    if (item.kind == Item::Kind::Keys) {
      left = kUnbounded;
      for (u32 sorted = item.word->first; sorted < item.word->end; ++sorted) {
        if (const Tail* after = after_field(item.tail, sorted)) {
          left = std::min<u64>(left, u64{after->cost} + item.word->to_end);
        }
      }
    }
    queue.push({depth + 2 * left, left, visits.size()});
    visits.push_back({item, parent, symbol, depth});
  };
  const auto path_to = [&](u32 index) {
    std::vector<u32> symbols(visits[index].depth);
    for (; visits[index].depth > 0; index = visits[index].parent) {
      symbols[visits[index].depth - 1] = visits[index].symbol;
    }
    return symbols;
  };

  for (const Item& item : items) offer(item, kUnbounded, 0);
  std::string text(prefix);
  Items next;
  for (u32 deepest = 0, num_taken = 0; !queue.empty(); ++num_taken) {
    const u32 index = static_cast<u32>(queue.top()[2]);
    deepest = std::max(deepest, visits[index].depth);
    if (queue.top()[1] > kMaxCompletionBytes || num_taken > deepest + max_states_) break;
    queue.pop();
    const Item item = visits[index].item;
    // Only a captured key reads the text, so only that much of it is written out.
    text.resize(prefix.size() + visits[index].depth);
    for (u32 i = index, left = item.key_size; left > 0 && visits[i].depth > 0; i = visits[i].parent, --left) {
      text[prefix.size() + visits[i].depth - 1] = static_cast<char>(visits[i].symbol);
    }

    if (is_complete({&item, 1}, text)) return path_to(index);
    const auto [bytes, token_sets] = options({&item, 1}, text);
    for (const Node* set : token_sets) {
      const auto unlisted = [&](u32 token) { return !std::ranges::binary_search(set->tokens, token); };
      const auto with_text = lexicon_->tokens().trie().subtree_tokens(Trie::kRoot);
      const u32 token = set->negated ? *std::ranges::find_if(with_text, unlisted) : set->tokens[0];
      next.clear();
      advance_by_id({&item, 1}, token, text, next);
      for (const Item& after : next) offer(after, index, 256 + token);
    }
    for (const u8 byte : kOrder) {
      if (!bytes.has(byte)) continue;
      next.clear();
      advance_reading({&item, 1}, byte, text, next, readings);
      text += static_cast<char>(byte);
      drop_dead_ends(next, text);
      text.pop_back();
      for (const Item& after : next) offer(after, index, byte);
    }
  }
  throw LimitError("the search for a completion");
}

}  // namespace maskahead
