// From a layer to the heads that can come first in it.
//
// Entering a node never falls through it: whoever enters a nullable node also goes on past it (Aycock
// and Horspool, 2002). So the layer is unwound first, and calls are then made in order of rank, each once,
// with all of its continuations known and merged.
#include "structure/machine.hpp"

namespace maskahead {

class Machine::Expander {
 public:
  explicit Expander(Machine& machine) : machine_(machine) {
    tails_.clear(), entries_.clear(), calls_.clear(), heads_.clear();
  }

  const Expansion* expand(const Tail* start) {
    for (tails_.push_back(start); !tails_.empty();) {
      const Tail* tail = tails_.back();
      tails_.pop_back();
      if (visited_.insert(tail)) unwind(tail), effort_.add(1);
    }
    while (!entries_.empty() || !calls_.empty()) {
      if (entries_.empty()) {
        call();
      } else {
        const Entry entry = entries_.back();
        entries_.pop_back();
        open(entry.node, entry.next);
      }
    }
    assert(nullable_ == (start->cost == 0) && (nullable_ || !heads_.empty()));
    ByteSet first_bytes;
    for (const Item& head : heads_) first_bytes |= machine_.first_bytes(head);
    const bool has_token_heads = std::ranges::count(heads_, Item::Kind::Tokens, &Item::kind) > 0;
    const std::lock_guard lock(machine_.mutex_);
    return machine_.arena_.make<Expansion>(machine_.arena_.copy(heads_), first_bytes, has_token_heads,
                                           nullable_);
  }

 private:
  struct Entry {
    const Node* node;
    const Tail* next;
    bool operator<(const Entry& other) const { return node->rank < other.node->rank; }
  };
  struct Scratch {
    std::vector<const Tail*> tails;
    std::vector<Entry> entries, calls;
    Items heads;
  };

  void unwind(const Tail* tail) {
    switch (tail->kind) {
      case Tail::Kind::Done: nullable_ = true; return;
      case Tail::Kind::Enter:
        enter(tail->node, tail->next);
        if (tail->node->nullable()) tails_.push_back(tail->next);
        return;
      case Tail::Kind::Resume:
        if (enter_rest(tail->node, tail->num_done, tail->next)) tails_.push_back(tail->next);
        return;
      case Tail::Kind::Grow:
        for (const auto& [user, num_done] : tail->node->recursion->uses) {
          tails_.push_back(machine_.resume(user, num_done, machine_.grow(user, tail->entry, tail->next)));
        }
        if (tail->node == tail->entry) tails_.push_back(tail->next);
        return;
      case Tail::Kind::Frame: return after_member(tail->progress, tail->next);
      case Tail::Kind::Key: return add_keys(tail);
      default: assert(false);
    }
  }

  void enter(const Node* node, const Tail* next) {
    if (!node->productive() || (entry_ && share_cycle(*node, *entry_))) return;
    if (node->is_call) {
      calls_.push_back({node, next});
      std::push_heap(calls_.begin(), calls_.end());
    } else {
      entries_.push_back({node, next});
    }
  }

  // Returns whether the rest can be empty.
  bool enter_rest(const Node* node, u32 index, const Tail* next) {
    if (node->kind == Node::Kind::Repeat) {
      if (index < node->high) enter(node->parts[0], machine_.resume(node, index + 1, next));
      return index >= node->low;
    }
    for (; index < node->parts.size(); ++index) {
      enter(node->parts[index], machine_.resume(node, index + 1, next));
      if (!node->parts[index]->nullable()) return false;
    }
    return true;
  }

  void call() {
    const Node* node = calls_.front().node;
    const auto pop = [&] {
      std::pop_heap(calls_.begin(), calls_.end());
      const Tail* next = calls_.back().next;
      calls_.pop_back();
      return next;
    };
    const auto more = [&] { return !calls_.empty() && calls_.front().node == node; };
    const Tail* next = pop();
    if (more()) {
      std::vector<const Tail*> nexts{next};
      while (more()) nexts.push_back(pop());
      next = machine_.unite(std::move(nexts));
    }
    if (!node->recursion) return open(node, next);
    entry_ = node;
    for (const Node* member : node->recursion->cycle) open(member, machine_.grow(member, node, next));
    entry_ = nullptr;
  }

  void open(const Node* node, const Tail* next) {
    if (++work_ > std::size_t{16} * machine_.max_states_) throw LimitError("the number of ways to go on");
    effort_.add(1);
    switch (node->kind) {
      case Node::Kind::Words:
        return heads_.push_back({.kind = Item::Kind::Words,
                                 .word = machine_.words_of(node),
                                 .tokens = node->unique == Unique::No ? nullptr : node,
                                 .tail = next});
      case Node::Kind::Terminal:
        return heads_.push_back(
            {.kind = Item::Kind::Terminal, .tokens_left = node->max_tokens, .at = node->start, .tail = next});
      case Node::Kind::Tokens:
        return heads_.push_back({.kind = Item::Kind::Tokens, .tokens = node, .tail = next});
      case Node::Kind::Choice:
        for (const Node* arm : node->parts) enter(arm, next);
        return;
      case Node::Kind::Frame: {
        const Progress* start = machine_.progress(node, Tally(*node->frame), machine_.words_of(node), false);
        if (start->can_close) enter(node->frame->close, next);
        return add_keys(machine_.intern({.kind = Tail::Kind::Key, .progress = start, .next = next}));
      }
      default: enter_rest(node, 0, next);
    }
  }

  void after_member(const Progress* progress, const Tail* next) {
    const Frame& frame = *progress->node->frame;
    if (progress->can_close) enter(frame.close, next);
    if (progress->admits_field || !progress->extras.empty()) {
      enter(frame.comma, machine_.intern({.kind = Tail::Kind::Key, .progress = progress, .next = next}));
    }
  }

  void add_keys(const Tail* key) {
    const Progress& progress = *key->progress;
    const Frame& frame = *progress.node->frame;
    if (progress.admits_field) {
      heads_.push_back({.kind = Item::Kind::Keys, .word = machine_.words_of(progress.node), .tail = key});
    }
    for (const u32 member : progress.extras) {
      Item head{.kind = Item::Kind::Terminal, .at = frame.members[member].terminal->start};
      head.forbidden = progress.seen->num_children ? progress.seen : nullptr;
      head.tail =
          frame.distinct
              ? machine_.intern(
                    {.kind = Tail::Kind::Capture, .extra = member, .progress = &progress, .next = key->next})
              : machine_.after_key(key, member, 0, progress.seen, false);
      heads_.push_back(head);
    }
  }

  Machine& machine_;
  Scratch& scratch_ = scratch<Scratch>();
  std::vector<const Tail*>& tails_ = scratch_.tails;
  std::vector<Entry>&entries_ = scratch_.entries, &calls_ = scratch_.calls;
  Items& heads_ = scratch_.heads;
  Visited visited_;
  const Node* entry_ = nullptr;  // of the cycle that is being opened, whose members do not enter each other
  std::size_t work_ = 0;
  Effort effort_{512};
  bool nullable_ = false;
};

Machine::Layer Machine::expand(const Tail* tail) {
  const Tail *alone = tail, *below = done_;
  if (tail->kind == Tail::Kind::Resume && tail->node->kind == Node::Kind::Sequence) {
    // One part at a time, so that all users of a node share its expansion.
    alone = intern({.kind = Tail::Kind::Enter, .node = tail->node->parts[tail->num_done], .next = done_});
    below = resume(tail->node, tail->num_done + 1, tail->next);
  } else if (!tail->progress) {
    alone = intern(tail->on_top_of(done_)), below = tail->next;
  }
  const Expansion* built = alone == tail ? Expander(*this).expand(tail) : top_layer(alone).expansion;
  tail->below.store(below, std::memory_order_relaxed);
  const Expansion* known = nullptr;
  return {tail->expansion.compare_exchange_strong(known, built, std::memory_order_acq_rel) ? built : known,
          below};
}

}  // namespace maskahead
