// Tokens, or their suffixes, as a byte trie.
//
// A node's children are adjacent, and so are the tokens of its subtree. Each node also sums up which
// characters occur at or below it, so that a walk can take or skip a subtree without entering it.
#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "terminals/chars.hpp"

namespace maskahead {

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

// A node of some trie, standing for the tokens that go on below it.
struct Subtree {
  const Trie* trie;
  u32 node;
};

}  // namespace maskahead
