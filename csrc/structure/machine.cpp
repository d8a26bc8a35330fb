// Stepping items over bytes and tokens.
#include "structure/machine.hpp"

#include <functional>
#include <tuple>

namespace maskahead {
namespace {

auto head_key(const Item& item) {
  // Where the tail is not a plain continuation it is part of the head, and cannot be merged.
  const bool bound = item.kind == Item::Kind::Keys ||
                     (item.kind == Item::Kind::Terminal && item.tail->kind == Tail::Kind::Capture);
  return std::tuple(hash_word(item.reading), item.kind, hash_word(item.at.state), item.at.low, item.at.high,
                    hash_word(item.word), hash_word(item.forbidden), item.tokens_left, item.key_size,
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
  captures_keys_ =
      std::ranges::any_of(nodes, [](const Node* node) { return node->frame && node->frame->distinct; });
  compares_items_ = std::ranges::any_of(nodes, [](const Node* node) { return node->unique != Unique::No; });
  arena_.charge(program_->size() + sizeof(Machine));
  if (root->productive()) start_ = enter(root, done_);
}

void Machine::retire() {
  const std::lock_guard lock(mutex_);
  retired_ = true;
  arena_.leave_total();
}

Item Machine::start_or_space() {
  if (const Tail* known = start_or_space_.load(std::memory_order_acquire)) return {.tail = known};
  const Item plain = start();
  const auto [bytes, token_sets] = options({&plain, 1}, {});
  const auto has_space = [&](const Node* set) {
    return set->negated || std::ranges::any_of(set->tokens, [&](u32 token) {
             return lexicon_->tokens().text(token).starts_with(' ');
           });
  };
  const Tail* either = start_;
  if (bytes.any() && !bytes.has(' ') && std::ranges::none_of(token_sets, has_space)) {
    static constexpr std::string_view kSpace = " ";
    std::unique_lock lock(mutex_);
    Node* space = arena_.make<Node>();
    lock.unlock();
    space->kind = Node::Kind::Words, space->cost = 1, space->words = {&kSpace, 1};
    either = unite({start_, enter(space, start_)});
  }
  start_or_space_.store(either, std::memory_order_release);
  return {.tail = either};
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

// After a step. A finished head is dropped, since it would only tell equal items apart.
void Machine::settle(Item& head) {
  const bool terminal = head.kind == Item::Kind::Terminal;
  if (terminal && head.tail->kind == Tail::Kind::Capture) {
    ++head.key_size;
  } else if (terminal ? head.at.state->accepting && head.at.state->lengths.max == 0
                      : head.word->num_children == 0) {
    head = {.tokens = head.tokens, .tail = after_head(head, {})};
  }
  assert(head.tail && (head.kind != Item::Kind::Terminal || survives(head)));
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

struct Machine::LayerScratch {
  std::vector<const Tail*> tails;
  std::vector<Layer> layers;
};

// Visits each `wanted` layer that can come first once the heads of `items` have ended. Equal layers are
// visited once, over the union of what lies below them.
template <class Wanted, class Visit>
std::size_t Machine::open_layers(std::span<const Item> items, std::string_view text, Wanted wanted,
                                 Visit visit) {
  const Tail* first = nullptr;
  for (; !first && !items.empty(); items = items.subspan(1)) first = after_head(items[0], text);
  if (!first) return 0;
  auto& [tails, layers] = scratch<LayerScratch>();
  tails.assign(1, first), layers.clear();
  for (const Item& item : items) {
    if (const Tail* tail = after_head(item, text)) tails.push_back(tail);
  }

  Visited visited;
  std::size_t num_layers = 0;
  for (bool has_forked = tails.size() > 1; !tails.empty();) {
    const Tail* tail = tails.back();
    tails.pop_back();
    while (tail != done_ && (!has_forked || visited.insert(tail))) {
      if (++num_layers == 2048) announce_long_work();
      if (tail->kind == Tail::Kind::Union) {
        tails.insert(tails.end(), tail->members.begin(), tail->members.end());
        has_forked = true;
        break;
      }
      const Layer layer = top_layer(tail);
      if (wanted(*layer.expansion)) layers.push_back(layer);
      tail = layer.expansion->nullable ? layer.below : done_;
    }
  }

  if (layers.size() > 2) std::ranges::sort(layers, {}, &Layer::expansion);
  for (auto layer = layers.begin(); layer != layers.end();) {
    const Expansion* expansion = layer->expansion;
    for (tails.clear(); layer != layers.end() && layer->expansion == expansion; ++layer) {
      tails.push_back(layer->below);
    }
    visit(Layer{expansion, tails.size() == 1 ? tails[0] : unite(tails)});
  }
  return num_layers;
}

std::size_t Machine::advance(std::span<const Item> items, u8 byte, std::string_view text, Items& out) {
  const auto take = [&](const Item& from, const Tail* below) {
    Item& head = out.emplace_back(from);
    if (!step(head, byte)) return out.pop_back();
    if (below) head.tail = graft(head.tail, below);
    settle(head);
  };
  for (const Item& item : items) {
    if (item.kind != Item::Kind::Between) take(item, nullptr);
  }
  const auto wanted = [&](const Expansion& layer) { return layer.first_bytes.has(byte); };
  return open_layers(items, text, wanted, [&](const Layer& layer) {
    for (const Item& head : layer.expansion->heads) take(head, layer.below);
  });
}

void Machine::advance_by_id(std::span<const Item> items, u32 token, std::string_view text, Items& out) {
  const bool has_text = !lexicon_->tokens().text(token).empty();
  open_layers(items, text, std::mem_fn(&Expansion::has_token_heads), [&](const Layer& layer) {
    for (const Item& head : layer.expansion->heads) {
      if (head.kind != Item::Kind::Tokens) continue;
      const bool listed = std::ranges::binary_search(head.tokens->tokens, token);
      if (head.tokens->negated ? has_text && !listed : listed)
        out.push_back({.tail = graft(head.tail, layer.below)});
    }
  });
}

Machine::Options Machine::options(std::span<const Item> items, std::string_view text) {
  Options options;
  for (const Item& item : items) options.bytes |= first_bytes(item);
  const auto note = [&](const Expansion& layer) {
    return options.bytes |= layer.first_bytes, layer.has_token_heads;
  };
  open_layers(items, text, note, [&](const Layer& layer) {
    for (const Item& head : layer.expansion->heads) {
      if (head.kind == Item::Kind::Tokens) options.tokens.push_back(head.tokens);
    }
  });
  std::ranges::sort(options.tokens, {}, &Node::index);
  return options;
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
    return tail && tail->cost == 0;
  });
}

}  // namespace maskahead
