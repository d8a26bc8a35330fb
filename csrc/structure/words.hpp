// Sets of exact byte strings, as tries in an arena: literals, a frame's keys, and the keys seen so far.
#pragma once

#include <string_view>

#include "support/arena.hpp"

namespace maskahead {

struct WordNode {
  const WordNode* first_child = nullptr;
  u32 first = 0, end = 0;  // the words that pass through here, by sorted index; one that ends here is `first`
  u32 to_end = 0;          // bytes to the nearest end of a word
  u16 num_children = 0;
  u8 byte = 0;
  bool is_word = false;

  std::span<const WordNode> children() const { return {first_child, num_children}; }
  const WordNode* child(u8 wanted) const {
    for (const WordNode& node : children()) {
      if (node.byte == wanted) return &node;
    }
    return nullptr;
  }
};

// The words must be sorted and distinct.
const WordNode* build_words(std::span<const std::string_view> words, Arena& arena);

// `root`, which may be null, with one word more. Shares all that it can; indices and distances are lost.
const WordNode* with_word(const WordNode* root, std::string_view word, Arena& arena);

}  // namespace maskahead
