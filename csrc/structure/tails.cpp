// Making tails. Each stack has one spelling, so that texts with the same future meet in one state.
#include "structure/machine.hpp"

namespace maskahead {
namespace {

// Whether the layer is any number of something, so that two of it in a row say no more than one.
bool is_loop(const TailKey& key) {
  if (key.kind == Tail::Kind::Grow) return key.node == key.entry;
  return key.node && key.node->kind == Node::Kind::Repeat && key.node->high == kUnbounded &&
         key.num_done >= key.node->low;
}

}  // namespace

const Tail* Machine::intern(const TailKey& key) {
  const auto& [kind, num_done, extra, node, entry, progress, next] = key;
  // This is what keeps the stack of `a + b + c` short under `sum: sum "+" sum`.
  if (next->node == node && is_loop(key) && next->on_top_of(next) == key) return next;
  const u64 hash = hash_of(u64{num_done ^ extra} << 8 | static_cast<u8>(kind),
                           hash_word(node) ^ hash_word(progress) ^ hash_word(entry) << 1, next);
  const auto same = [&](const TailKey& other) { return other == key; };
  if (const Tail* known = tails_.find(hash, same)) return known;
  const u32 own = progress                    ? progress->cost
                  : kind == Tail::Kind::Enter ? node->cost
                  : kind == Tail::Kind::Grow  ? growth(node, entry).cost
                                              : node->cost_after(num_done);
  assert(own != kUnbounded);
  const std::lock_guard lock(mutex_);
  if (const Tail* known = tails_.find(hash, same)) return known;
  return tails_.insert(arena_.make<Tail>(key, std::span<const Tail* const>(), hash, plus(own, next->cost)),
                       arena_);
}

const Tail* Machine::enter(const Node* node, const Tail* next) {
  if (node->kind == Node::Kind::Sequence && node->parts.empty()) return next;
  return intern({.kind = Tail::Kind::Enter, .node = node, .next = next});
}

const Tail* Machine::resume(const Node* node, u32 num_done, const Tail* next) {
  if (node->ends_after(num_done)) return next;
  if (node->kind == Node::Kind::Sequence && node->ends_after(num_done + 1))
    return enter(node->parts.back(), next);
  if (node->kind == Node::Kind::Repeat && node->high == kUnbounded) num_done = std::min(num_done, node->low);
  if (num_done == 0) return enter(node, next);
  return intern({.kind = Tail::Kind::Resume, .num_done = num_done, .node = node, .next = next});
}

const Tail* Machine::grow(const Node* node, const Node* entry, const Tail* next) {
  return intern(
      {.kind = Tail::Kind::Grow, .node = growth(node, entry).same_as, .entry = entry, .next = next});
}

const Growth& Machine::growth(const Node* node, const Node* entry) {
  const Growth* growths = entry->recursion->growths.load(std::memory_order_acquire);
  if (!growths) {
    const std::vector<Growth> measured = measure_growths(*entry);
    const std::lock_guard lock(mutex_);
    entry->recursion->growths.store(growths = arena_.copy(measured).data(), std::memory_order_release);
  }
  return growths[node->recursion->index];
}

const Tail* Machine::unite(std::vector<const Tail*> tails) {
  for (std::size_t i = 0, end = tails.size(); i < end && end > 1; ++i) {
    if (const Tail* nested = tails[i]; nested->kind == Tail::Kind::Union) {
      tails[i] = nested->members[0];
      tails.insert(tails.end(), nested->members.begin() + 1, nested->members.end());
    }
  }
  std::ranges::sort(tails);
  tails.erase(std::unique(tails.begin(), tails.end()), tails.end());
  if (tails.size() == 1) return tails[0];
  assert(std::ranges::count(tails, Tail::Kind::Union, &Tail::kind) == 0);
  if (tails.size() > max_states_) throw LimitError("the ambiguity of the text so far");
  const u64 hash = hash_range(0, tails);
  const auto same = [&](const Tail& tail) { return std::ranges::equal(tail.members, tails); };
  if (const Tail* known = tails_.find(hash, same)) return known;
  const u32 cost = std::ranges::min(tails, {}, &Tail::cost)->cost;
  const std::lock_guard lock(mutex_);
  if (const Tail* known = tails_.find(hash, same)) return known;
  return tails_.insert(arena_.make<Tail>(TailKey{Tail::Kind::Union}, arena_.copy(tails), hash, cost), arena_);
}

const Tail* Machine::graft(const Tail* relative, const Tail* below) {
  if (relative == done_ || below == done_) return relative == done_ ? below : relative;
  if (relative->next == done_) return intern(relative->on_top_of(below));
  return graft_deep(relative, below);
}

// Bottom up and without recursion. Each result is kept, since the tails of an expansion share their lower
// layers.
const Tail* Machine::graft_deep(const Tail* relative, const Tail* below) {
  const auto known = [&](const Tail* tail) -> const Tail* {
    if (tail == done_ || tail->next == done_) return graft(tail, below);
    const Graft* found = grafts_.find(hash_of(tail, below), [&](const Graft& other) {
      return other.relative == tail && other.below == below;
    });
    return found ? found->whole : nullptr;
  };
  const Tail* whole = known(relative);
  if (whole) return whole;
  Effort effort(256);
  std::vector<const Tail*> grafted;
  for (std::vector<const Tail*> stack{relative}; !stack.empty(); effort.add(1)) {
    const Tail* top = stack.back();
    const std::size_t height = stack.size();
    grafted.clear();
    for (const Tail* under : top->next ? std::span(&top->next, 1) : top->members) {
      if (!grafted.emplace_back(known(under))) stack.push_back(under);
    }
    if (stack.size() > height) continue;
    stack.pop_back();
    whole = top->next ? intern(top->on_top_of(grafted[0])) : unite(grafted);
    const std::lock_guard lock(mutex_);
    grafts_.insert(arena_.make<Graft>(hash_of(top, below), top, below, whole), arena_);
  }
  return whole;
}

}  // namespace maskahead
