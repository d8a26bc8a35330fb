#include "vocab/trie.hpp"

namespace maskahead {
namespace {

// Whether the text is whole characters, all of them ASCII or wide.
bool is_ordinary(std::string_view text) {
  while (!text.empty()) {
    const u32 code = take_char(text);
    const auto holds = [&](CharRange range) { return range.first <= code && code <= range.last; };
    if (code >= 0x80 && std::ranges::none_of(kWideChars, holds)) return false;
  }
  return true;
}

std::vector<Trie::Entry> sorted_by_text(const std::vector<Trie::Entry>& entries) {
  // The first eight bytes as one integer settle nearly every comparison without touching the text.
  std::vector<std::pair<u64, u32>> order(entries.size());
  for (u32 i = 0; i < entries.size(); ++i) {
    const std::string_view text = entries[i].text;
    for (std::size_t k = 0; k < std::min<std::size_t>(8, text.size()); ++k) {
      order[i].first |= u64{static_cast<u8>(text[k])} << (56 - 8 * k);
    }
    order[i].second = i;
  }
  std::sort(order.begin(), order.end(), [&](const auto& a, const auto& b) {
    return a.first != b.first ? a.first < b.first : entries[a.second].text < entries[b.second].text;
  });
  std::vector<Trie::Entry> sorted;
  sorted.reserve(entries.size());
  for (const auto& [prefix, index] : order) sorted.push_back(entries[index]);
  return sorted;
}

}  // namespace

Trie::Trie(const std::vector<Entry>& entries) : nodes_(1), bytes_(1), classes_(1) {
  const std::vector<Entry> sorted = sorted_by_text(entries);
  tokens_.reserve(sorted.size());
  for (const Entry& entry : sorted) tokens_.push_back(entry.token);
  build(kRoot, sorted, 0, static_cast<u32>(sorted.size()), 0);
  nodes_.shrink_to_fit();
  classes_.shrink_to_fit();
}

void Trie::build(u32 index, const std::vector<Entry>& sorted, u32 begin, u32 end, u32 depth) {
  Node node{static_cast<u32>(nodes_.size()), begin, begin, end, 0, false, 1};
  Classes classes;
  classes.add(class_of(bytes_[index]));
  while (node.own_end < end && sorted[node.own_end].text.size() == depth) ++node.own_end;
  node.is_odd = node.own_end > begin && !is_ordinary(sorted[begin].text);
  if (node.is_odd) classes.add(kOdd);

  for (u32 i = node.own_end; i < end; ++i) {
    const u8 byte = sorted[i].text[depth];
    if (node.num_children == 0 || byte != bytes_.back()) {
      nodes_.push_back({0, i, i, i, 0, false, 0});
      bytes_.push_back(byte);
      classes_.emplace_back();
      ++node.num_children;
    }
    nodes_.back().subtree_end = i + 1;
  }
  for (u32 child = node.first_child; child < node.first_child + node.num_children; ++child) {
    build(child, sorted, nodes_[child].first_token, nodes_[child].subtree_end, depth + 1);
    node.height = std::max<u16>(node.height, nodes_[child].height + 1);
    classes |= classes_[child];
    assert(nodes_[child].first_token ==
           (child > node.first_child ? nodes_[child - 1].subtree_end : node.own_end));
  }
  nodes_[index] = node;
  classes_[index] = classes;
}

std::size_t Trie::num_bytes() const {
  return sizeof(Trie) + nodes_.size() * (sizeof(Node) + sizeof(Classes) + 2) + tokens_.size() * sizeof(u32);
}

}  // namespace maskahead
