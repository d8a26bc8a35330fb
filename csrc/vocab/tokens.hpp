// A vocabulary's tokens: their texts, their trie, and the characters that they can spell. It never changes.
#pragma once

#include <memory>
#include <string>

#include "vocab/trie.hpp"

namespace maskahead {

class TokenTable {
 public:
  // Walks recurse once for each byte of a token.
  static constexpr std::size_t kMaxTokenBytes = 1024;

  // A token with an empty text is special. `size` may exceed the number of texts.
  TokenTable(const std::vector<std::string_view>& texts, u32 size);

  u32 size() const { return size_; }
  u32 num_words() const { return (size_ + 31) / 32; }
  std::size_t num_text_bytes() const { return text_.size(); }
  const Trie& trie() const { return *trie_; }
  // The bytes that can be put together freely: ASCII, and those in tokens that split a character.
  const ByteSet& loose_bytes() const { return loose_bytes_; }
  // The other characters that tokens have, sorted. Without byte fallback, these are all there is.
  std::span<const u32> whole_chars() const { return whole_chars_; }
  bool can_spell(std::string_view text) const;
  std::string_view text(u32 token) const {
    if (token + 1 >= offsets_.size()) return {};
    return {text_.data() + offsets_[token], offsets_[token + 1] - offsets_[token]};
  }
  // The tokens of more than `num_chars` characters.
  std::span<const u32> longer_than(u32 num_chars) const {
    return std::span(by_length_).subspan(length_ends_[std::min<std::size_t>(num_chars, kMaxTokenBytes)]);
  }

 private:
  u32 size_;
  std::string text_;
  std::vector<u32> offsets_, by_length_, length_ends_, whole_chars_;
  ByteSet loose_bytes_;
  std::unique_ptr<Trie> trie_;
};

}  // namespace maskahead
