#include "runtime/history.hpp"

namespace maskahead {

// While `next` is held here, the block that dies is not its last owner, and goes no deeper.
History::Link::~Link() {
  while (use_count() == 1) {
    std::shared_ptr<const Block> next = get()->before;
    swap(next);
  }
}

void History::begin_block() {
  std::shared_ptr<const Block> full = std::make_shared<Block>(last_);
  last_.before.swap(full);
  last_.num_before += kBlockSize, last_.size = 0;
  last_.items.clear();
}

void History::pop(std::size_t count) {
  assert(count <= num_tokens());
  const std::size_t num_kept = last_.num_before + last_.size - count;
  if (num_kept <= last_.num_before) {
    const Link chain = last_.before;
    const Block* block = chain.get();
    while (num_kept <= block->num_before) block = block->before.get();
    assert(block->size == kBlockSize);
    last_ = *block;
  }
  const auto size = static_cast<u32>(num_kept - last_.num_before);
  if (size < last_.size) last_.items.resize(last_.steps[size].first_item);
  last_.size = size;
}

std::vector<u32> History::last_tokens(std::size_t count) const {
  std::vector<u32> tokens(std::min(count, num_tokens()));
  auto next = tokens.rbegin();
  walk_back([&](u32 token) { return next != tokens.rend() && (*next++ = token, true); });
  return tokens;
}

}  // namespace maskahead
