// Tails, and stepping items over bytes and tokens.
#include "structure/machine.hpp"

#include <tuple>

namespace maskahead {
namespace {

auto head_key(const Item& item) {
  // Where the tail is not a plain continuation it is part of the head, and cannot be merged.
  const bool bound = item.kind == Item::Kind::Keys ||
                     (item.kind == Item::Kind::Terminal && item.tail->kind == Tail::Kind::Capture);
  return std::tuple(item.kind, hash_word(item.at.state), item.at.low, item.at.high, hash_word(item.word),
                    hash_word(item.forbidden), item.tokens_left, item.key_size,
                    hash_word(bound ? item.tail : nullptr));
}

}  // namespace

Machine::Machine(std::shared_ptr<const std::string> program, std::shared_ptr<Lexicon> lexicon, u32 max_states,
                 Arena::Total total)
    : program_(std::move(program)),
      lexicon_(std::move(lexicon)),
      terminals_(lexicon_->terminals()),
      max_states_(max_states),
      arena_(std::move(total)) {
  announce_long_work();
  const std::vector<Node*> nodes = read_program(*program_, *lexicon_, max_states, arena_);
  const Node* root = nodes[0];
  has_token_heads_ = std::ranges::count(nodes, Node::Kind::Tokens, &Node::kind) > 0;
  arena_.charge(program_->size() + sizeof(Machine));
  if (root->productive()) start_ = enter(root, arena_.make<Tail>(TailKey{Tail::Kind::Done}));
}

void Machine::retire() {
  const std::lock_guard lock(mutex_);
  retired_ = true;
  arena_.leave_total();
}

const Tail* Machine::intern(const TailKey& key) {
  const auto& [kind, num_done, extra, node, progress, next] = key;
  const u64 hash = hash_of(u64{num_done ^ extra} << 8 | static_cast<u8>(kind),
                           hash_word(node) ^ hash_word(progress), next);
  const auto same = [&](const TailKey& other) { return other == key; };
  if (const Tail* known = tails_.find(hash, same)) return known;
  u32 cost = progress ? progress->cost : kind == Tail::Kind::Enter ? node->cost : 0;
  if (kind == Tail::Kind::Resume && node->kind == Node::Kind::Repeat) {
    cost = times(node->parts[0]->cost, minus(node->low, num_done));
  } else if (kind == Tail::Kind::Resume) {
    for (const Node* part : node->parts.subspan(num_done)) cost = plus(cost, part->cost);
  }
  cost = plus(cost, next->cost);
  assert(cost != kUnbounded);
  const std::lock_guard lock(mutex_);
  if (const Tail* known = tails_.find(hash, same)) return known;
  return tails_.insert(arena_.make<Tail>(key, std::span<const Tail* const>(), hash, cost), arena_);
}

const Tail* Machine::enter(const Node* node, const Tail* next) {
  if (node->kind == Node::Kind::Sequence && node->parts.empty()) return next;
  return intern({.kind = Tail::Kind::Enter, .node = node, .next = next});
}

const Tail* Machine::resume(const Node* node, u32 num_done, const Tail* next) {
  const bool repeats = node->kind == Node::Kind::Repeat;
  if (num_done == (repeats ? node->high : node->parts.size())) return next;
  if (repeats && node->high == kUnbounded) num_done = std::min(num_done, node->low);
  return intern({.kind = Tail::Kind::Resume, .num_done = num_done, .node = node, .next = next});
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
  if (tails.size() > max_states_) throw LimitError("the ambiguity of the text so far");
  const u64 hash = hash_range(0, tails);
  const auto same = [&](const Tail& tail) { return std::ranges::equal(tail.members, tails); };
  if (const Tail* known = tails_.find(hash, same)) return known;
  const u32 cost = std::ranges::min(tails, {}, &Tail::cost)->cost;
  const std::lock_guard lock(mutex_);
  if (const Tail* known = tails_.find(hash, same)) return known;
  return tails_.insert(arena_.make<Tail>(TailKey{Tail::Kind::Union}, arena_.copy(tails), hash, cost), arena_);
}

const WordNode* Machine::words_of(const Node* node) {
  if (const WordNode* known = node->trie.load(std::memory_order_acquire)) return known;
  if (node->words.size() > 256) announce_long_work();
  const std::lock_guard lock(mutex_);
  if (!node->trie.load(std::memory_order_relaxed)) {
    node->trie.store(build_words(node->words, arena_), std::memory_order_release);
  }
  return node->trie.load(std::memory_order_relaxed);
}

ByteSet Machine::first_bytes(const Item& head) {
  if (head.kind == Item::Kind::Terminal) return terminals_.transitions(head.at.state).bytes;
  ByteSet bytes;
  if (head.word) {
    for (const WordNode& child : head.word->children()) bytes.add(child.byte);
  }
  return bytes;
}

// Not ending on a forbidden word is the same as needing one more character, which splits already know.
void Machine::avoid_word_here(Item& head) {
  if (!head.forbidden || head.at.state->key.phase != Phase::Boundary) return;
  const WordNode* end =
      head.at.state->key.spelling == Spelling::Text ? head.forbidden : head.forbidden->child('"');
  if (end && end->is_word) head.at.low = std::max<u32>(head.at.low, 1);
}

bool Machine::step_terminal(Item& head, u8 byte) {
  if (!terminals_.step(head.at, byte)) return false;
  if (!head.forbidden || !(head.forbidden = head.forbidden->child(byte))) return true;
  avoid_word_here(head);
  return terminals_.fits(head.at);
}

// Whether a terminal has some way to end that is not one of its forbidden words.
bool Machine::survives(const Item& start) {
  if (!start.forbidden || (start.at.high == kUnbounded && start.at.state->lengths.sure_max == kUnbounded)) {
    return true;
  }
  for (Items stack{start}; !stack.empty();) {
    const Item head = stack.back();
    stack.pop_back();
    bool found = head.at.can_end();
    terminals_.transitions(head.at.state).bytes.for_each([&](u8 byte) {
      Item next = head;
      if (found || !step_terminal(next, byte)) return;
      found = !next.forbidden;
      stack.push_back(next);
    });
    if (found) return true;
  }
  return false;
}

bool Machine::step(Item& head, u8 byte) {
  switch (head.kind) {
    case Item::Kind::Terminal:
      return head.forbidden ? step_terminal(head, byte) && survives(head) : terminals_.step(head.at, byte);
    case Item::Kind::Words: return (head.word = head.word->child(byte));
    case Item::Kind::Keys:
      return (head.word = head.word->child(byte)) &&
             admits_key(*head.tail->progress, head.word->first, head.word->end);
    default: return false;
  }
}

const Tail* Machine::after_head(const Item& item, std::string_view text) {
  switch (item.kind) {
    case Item::Kind::Between: return item.tail;
    case Item::Kind::Words: return item.word->is_word ? item.tail : nullptr;
    case Item::Kind::Keys: return item.word->is_word ? after_field(item.tail, item.word->first) : nullptr;
    case Item::Kind::Terminal: {
      if (!item.at.can_end()) return nullptr;
      if (item.tail->kind != Tail::Kind::Capture) return item.tail;
      assert(item.key_size <= text.size());
      const std::string_view key = text.substr(text.size() - item.key_size);
      return after_capture(item.tail, &key);
    }
    default: return nullptr;
  }
}

void Machine::advance(std::span<const Item> items, u8 byte, std::string_view text, Items& out) {
  const auto take = [&](const Item& from) {
    Item& head = out.emplace_back(from);
    if (!step(head, byte)) return out.pop_back();
    const bool terminal = head.kind == Item::Kind::Terminal;
    if (terminal && head.tail->kind == Tail::Kind::Capture) {
      ++head.key_size;
    } else if (terminal ? head.at.state->accepting && head.at.state->lengths.max == 0
                        : head.word->num_children == 0) {
      head = {.tail = after_head(head, text)};  // a finished head would only tell equal items apart
    }
    assert(head.tail && (head.kind != Item::Kind::Terminal || survives(head)));
  };
  for (const Item& item : items) {
    if (item.kind != Item::Kind::Between) take(item);
    const Tail* tail = after_head(item, text);
    if (!tail) continue;
    if (const Expansion& next = expand(tail); next.first_bytes.has(byte)) {
      for (const Item& head : next.heads) take(head);
    }
  }
}

void Machine::advance_by_id(std::span<const Item> items, u32 token, std::string_view text, Items& out) {
  const bool has_text = !lexicon_->tokens().text(token).empty();
  for (const Item& item : items) {
    const Tail* tail = after_head(item, text);
    if (!tail) continue;
    for (const Item& head : expand(tail).heads) {
      if (head.kind != Item::Kind::Tokens) continue;
      const bool listed = std::ranges::binary_search(head.tokens->tokens, token);
      if (head.tokens->negated ? has_text && !listed : listed) out.push_back({.tail = head.tail});
    }
  }
}

void Machine::merge_equal_heads(Items& items) {
  if (items.size() > max_states_) throw LimitError("the ambiguity of the text so far");
  std::ranges::sort(items, {}, head_key);
  auto kept = items.begin();
  for (auto first = items.begin(); first != items.end(); ++kept) {
    const auto end = std::find_if(first + 1, items.end(),
                                  [&](const Item& item) { return head_key(item) != head_key(*first); });
    *kept = *first;
    if (end - first > 1) {
      std::vector<const Tail*> tails;
      for (auto item = first; item != end; ++item) tails.push_back(item->tail);
      kept->tail = unite(std::move(tails));
    }
    first = end;
  }
  items.erase(kept, items.end());
}

bool Machine::is_complete(std::span<const Item> items, std::string_view text) {
  return std::ranges::any_of(items, [&](const Item& item) {
    const Tail* tail = after_head(item, text);
    return tail && expand(tail).accepting;
  });
}

}  // namespace maskahead
