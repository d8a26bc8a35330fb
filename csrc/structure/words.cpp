#include "structure/words.hpp"

namespace maskahead {

const WordNode* build_words(std::span<const std::string_view> words, Arena& arena) {
  assert(std::ranges::adjacent_find(words, std::greater_equal()) == words.end());
  WordNode* root = arena.make<WordNode>(nullptr, 0u, static_cast<u32>(words.size()));
  std::vector<std::pair<WordNode*, u32>> stack{{root, 0}};
  while (!stack.empty() && !words.empty()) {
    auto [node, depth] = stack.back();
    stack.pop_back();
    if (node->end - node->first == 1) {  // most nodes are on such a chain
      const std::string_view rest = words[node->first].substr(depth);
      node->to_end = static_cast<u32>(rest.size());
      for (WordNode& next : arena.array<WordNode>(rest.size())) {
        next = {nullptr,          node->first, node->end,
                node->to_end - 1, 0,           static_cast<u8>(rest[rest.size() - node->to_end])};
        node->first_child = &next, node->num_children = 1;
        node = &next;
      }
      node->is_word = true;
      continue;
    }
    node->is_word = words[node->first].size() == depth;
    node->to_end = node->is_word ? 0 : kUnbounded;
    const u32 begin = node->first + node->is_word;
    const auto starts_child = [&, depth = depth](u32 i) {
      return i == begin || words[i][depth] != words[i - 1][depth];
    };
    for (u32 i = begin; i < node->end; ++i) {
      node->num_children += starts_child(i);
      node->to_end = std::min(node->to_end, static_cast<u32>(words[i].size()) - depth);
    }
    WordNode* next = arena.array<WordNode>(node->num_children).data();
    node->first_child = next;
    for (u32 i = begin; i < node->end; ++i) {
      if (starts_child(i)) {
        *next = {nullptr, i, i, 0, 0, static_cast<u8>(words[i][depth])};
        stack.emplace_back(next++, depth + 1);
      }
      ++next[-1].end;
    }
  }
  return root;
}

const WordNode* with_word(const WordNode* root, std::string_view word, Arena& arena) {
  WordNode* const copy = arena.make<WordNode>(root ? *root : WordNode{});
  WordNode* node = copy;
  for (const u8 byte : word) {
    const WordNode* old = node->child(byte);
    const auto children = arena.array<WordNode>(node->num_children + !old);
    std::ranges::copy(node->children(), children.begin());
    WordNode* next = old ? &children[old - node->first_child] : &children.back();
    next->byte = byte;
    node->first_child = children.data();
    node->num_children = static_cast<u16>(children.size());
    node = next;
  }
  node->is_word = true;
  return copy;
}

}  // namespace maskahead
