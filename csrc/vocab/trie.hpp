// Tokens as a byte trie, and the vocabulary that owns the main one.
//
// A node's children are adjacent, and so are the tokens of its subtree. Each node also sums up which
// characters occur at or below it, so that a walk can take or skip a subtree without entering it.
#pragma once

#include <string>

#include "support/support.hpp"

namespace maskahead {

// One bit for each ASCII character from 2 up. Bit kWide stands for all ordinary characters beyond ASCII,
// and bit kOdd for everything that no shortcut covers: broken UTF-8, and the rare characters that common
// classes leave out (`.` omits U+2028, `\S` the Unicode spaces).
using Classes = Bits<2>;
inline constexpr unsigned kOdd = 0;
inline constexpr unsigned kWide = 1;

struct CharRange {
  u32 first, last;
  bool operator==(const CharRange&) const = default;
};
inline constexpr CharRange kWideChars[] = {
    {0xA1, 0x167F},   {0x1681, 0x1FFF}, {0x200B, 0x2027}, {0x202A, 0x202E},  {0x2030, 0x205E},
    {0x2060, 0x2FFF}, {0x3001, 0xD7FF}, {0xE000, 0xFEFE}, {0xFF00, 0x1FFFF},
};

// Bytes beyond ASCII count as wide here: only a whole token can tell that they are odd.
constexpr unsigned class_of(u8 byte) { return byte >= 0x80 ? kWide : byte <= kWide ? kOdd : byte; }
constexpr bool is_continuation(u8 byte) { return (byte & 0xC0) == 0x80; }

class Trie {
 public:
  struct Entry {
    std::string_view text;
    u32 token;
  };
  struct Node {
    u32 first_child;
    u32 first_token, own_end, subtree_end;  // into tokens_: those that end here come first
    u16 num_children : 15;
    u16 is_odd : 1;  // whether the tokens that end here are
    u16 height;      // bytes from the parent to the deepest token
  };
  static constexpr u32 kRoot = 0;

  explicit Trie(const std::vector<Entry>& entries);

  const Node& node(u32 index) const { return nodes_[index]; }
  u8 byte(u32 index) const { return bytes_[index]; }
  const Classes& classes(u32 index) const { return classes_[index]; }
  // The child along `byte`, or kRoot if there is none.
  u32 child(u32 parent, u8 byte) const {
    const Node& node = nodes_[parent];
    const void* found = std::memchr(bytes_.data() + node.first_child, byte, node.num_children);
    return found ? static_cast<u32>(static_cast<const u8*>(found) - bytes_.data()) : kRoot;
  }
  template <class Visit>
  void for_children(u32 parent, Visit visit) const {
    const u32 first = nodes_[parent].first_child, end = first + nodes_[parent].num_children;
    for (u32 child = first; child < end; ++child) visit(child);
  }
  std::span<const u32> own_tokens(u32 index) const {
    return slice(nodes_[index].first_token, nodes_[index].own_end);
  }
  std::span<const u32> tokens_below(u32 index) const {
    return slice(nodes_[index].own_end, nodes_[index].subtree_end);
  }
  std::span<const u32> subtree_tokens(u32 index) const {
    return slice(nodes_[index].first_token, nodes_[index].subtree_end);
  }
  std::size_t num_bytes() const;

 private:
  std::span<const u32> slice(u32 begin, u32 end) const { return {tokens_.data() + begin, end - begin}; }
  void build(u32 index, const std::vector<Entry>& sorted, u32 begin, u32 end, u32 depth);

  std::vector<Node> nodes_;
  std::vector<u8> bytes_;
  std::vector<Classes> classes_;
  std::vector<u32> tokens_;
};

// A trie node, in whichever trie.
struct Place {
  const Trie* trie;
  u32 node;
};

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
