// The tokens that a sequence has taken, and its items after each.
//
// Steps are kept in blocks. All blocks but the last are full and never change, so copies of a history share
// them. A copy therefore costs one block, however long the text is, and a history keeps nothing alive but
// its own steps.
#pragma once

#include "structure/item.hpp"

namespace maskahead {

class History {
 public:
  explicit History(const Item& start) { push(0, {&start, 1}, false); }

  std::size_t num_tokens() const { return last_.num_before + last_.size - 1; }
  std::span<const Item> items() const { return std::span(last_.items).subspan(last_step().first_item); }
  bool stopped() const { return last_step().stopped; }

  void push(u32 token, std::span<const Item> items, bool stopped) {
    if (last_.size == kBlockSize) begin_block();
    last_.steps[last_.size++] = {token, static_cast<u32>(last_.items.size()), stopped};
    last_.items.insert(last_.items.end(), items.begin(), items.end());
  }
  void pop(std::size_t count);

  // From the last token back, for as long as `visit` returns true.
  template <class Visit>
  void walk_back(Visit visit) const {
    for (const Block* block = &last_; block; block = block->before.get()) {
      for (u32 i = block->size; i > (block->before ? 0 : 1); --i) {
        if (!visit(block->steps[i - 1].token)) return;
      }
    }
  }
  std::vector<u32> last_tokens(std::size_t count) const;

 private:
  static constexpr u32 kBlockSize = 32;
  struct Step {
    u32 token;       // none in the very first step, which stands for the start
    u32 first_item;  // the items after this step go from here to the next step's
    bool stopped;
  };
  struct Block;
  // Frees a chain of any length without recursion.
  struct Link : std::shared_ptr<const Block> {
    Link() = default;
    Link(const Link&) = default;
    Link& operator=(const Link&) = default;
    ~Link();
  };
  struct Block {
    Link before;
    std::size_t num_before = 0;
    u32 size = 0;
    std::array<Step, kBlockSize> steps{};
    Items items;
  };

  const Step& last_step() const { return last_.steps[last_.size - 1]; }
  void begin_block();

  Block last_;
};

}  // namespace maskahead
