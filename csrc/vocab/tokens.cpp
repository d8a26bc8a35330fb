#include "vocab/tokens.hpp"

#include <numeric>

namespace maskahead {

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
  assert(trie_->subtree_tokens(Trie::kRoot).size() == entries.size());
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
