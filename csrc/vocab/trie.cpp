#include "vocab/trie.hpp"

#include <numeric>

namespace maskahead {
namespace {

// Takes the first character off `text`, or if that is broken, one byte, and then returns kUnbounded.
u32 take_char(std::string_view& text) {
  const u8 lead = text[0];
  const std::size_t size = lead < 0x80 ? 1 : std::countl_one(lead);
  u32 code = lead < 0x80 ? lead : lead & (0x7F >> std::min<std::size_t>(size, 7));
  bool whole = size <= std::min<std::size_t>(4, text.size());
  for (std::size_t i = 1; whole && i < size; ++i) {
    whole = is_continuation(text[i]);
    code = code << 6 | (text[i] & 0x3F);
  }
  whole =
      whole && !is_continuation(lead) && size == 1u + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text.remove_prefix(whole ? size : 1);
  return whole ? code : kUnbounded;
}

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
  }
  nodes_[index] = node;
  classes_[index] = classes;
}

std::size_t Trie::num_bytes() const {
  return sizeof(Trie) + nodes_.size() * (sizeof(Node) + sizeof(Classes) + 2) + tokens_.size() * sizeof(u32);
}

TokenTable::TokenTable(const std::vector<std::string_view>& texts, u32 size)
    : size_(size), offsets_{0}, length_ends_(kMaxTokenBytes + 2) {
  if (size == 0 || size < texts.size() || size > (1 << 24)) {
    throw std::invalid_argument("a vocabulary's size must be from 1 to 16,777,216, and cover its tokens");
  }
  std::vector<u32> lengths;
  for (const std::string_view text : texts) {
    if (text.size() > kMaxTokenBytes || text_.size() > (1 << 30)) {
      throw std::invalid_argument("token " + std::to_string(lengths.size()) +
                                  " is too long: a token may have 1,024 bytes, and a vocabulary 1 GiB");
    }
    text_ += text;
    offsets_.push_back(static_cast<u32>(text_.size()));
    lengths.push_back(
        static_cast<u32>(std::ranges::count_if(text, [](u8 b) { return !is_continuation(b); })));
    ++length_ends_[lengths.back() + 1];
  }
  for (std::string_view text : texts) {
    while (!text.empty()) {
      const u8 lead = text[0];
      const u32 code = take_char(text);
      code < 0x80 || code == kUnbounded ? loose_bytes_.add(lead) : whole_chars_.push_back(code);
    }
  }
  std::ranges::sort(whole_chars_);
  whole_chars_.erase(std::unique(whole_chars_.begin(), whole_chars_.end()), whole_chars_.end());

  // A counting sort, after which each length's start has moved to its end.
  std::partial_sum(length_ends_.begin(), length_ends_.end(), length_ends_.begin());
  by_length_.resize(texts.size());
  std::vector<Trie::Entry> entries;
  for (u32 token = 0; token < texts.size(); ++token) {
    by_length_[length_ends_[lengths[token]]++] = token;
    if (!texts[token].empty()) entries.push_back({text(token), token});
  }
  trie_ = std::make_unique<Trie>(entries);
}

bool TokenTable::can_spell(std::string_view text) const {
  const auto loose = [&](std::string_view bytes) {
    return std::ranges::all_of(bytes, [&](u8 byte) { return loose_bytes_.has(byte); });
  };
  if (loose(text)) return true;
  while (!text.empty()) {
    const std::string_view before = text;
    const u32 code = take_char(text);
    if (!loose(before.substr(0, before.size() - text.size())) &&
        !std::ranges::binary_search(whole_chars_, code)) {
      return false;
    }
  }
  return true;
}

}  // namespace maskahead
