#include "structure/program.hpp"

#include <deque>
#include <numeric>

#include "structure/cycles.hpp"
#include "structure/tally.hpp"

namespace maskahead {
namespace {

using Kind = Node::Kind;

class Reader {
 public:
  Reader(std::string_view program, Lexicon& lexicon, u32 max_states, Arena& arena)
      : words_(program), lexicon_(lexicon), max_states_(max_states), arena_(arena) {
    const std::size_t num_words = words_.below(program.size() / 4 + 1);
    CodeReader::require(num_words > 1);
    words_ = CodeReader(program.substr(4, 4 * num_words - 4));
    strings_ = program.substr(4 * num_words);
  }

  std::vector<Node*> read() {
    add_node();
    std::size_t i = 0;
    try {
      for (; i < nodes_.size(); ++i) read_node(*nodes_[i]);
      for (i = 0; i < nodes_.size(); ++i) {
        if (nodes_[i]->kind == Kind::Frame) measure_extras(*nodes_[i]);
      }
    } catch (const LimitError& error) {
      throw NodeLimitError(error, i);
    }
    return std::move(nodes_);
  }

 private:
  Node* add_node() {
    Node* node = arena_.make<Node>();
    node->index = static_cast<u32>(nodes_.size());
    return nodes_.emplace_back(node);
  }

  // A node is numbered when it is first mentioned.
  Node* reference() {
    const u32 index = words_.below(nodes_.size() + 1);
    if (index == nodes_.size()) return add_node();
    nodes_[index]->is_call = true;
    return nodes_[index];
  }

  std::span<Node*> references(u32 count) {
    const auto parts = arena_.array<Node*>(count);
    for (Node*& part : parts) part = reference();
    return parts;
  }

  std::string_view string() {
    const std::string_view text = strings_.substr(0, words_.below(strings_.size() + 1));
    strings_.remove_prefix(text.size());
    return text;
  }

  bool spellable(std::string_view text) const { return lexicon_.tokens().can_spell(text); }

  void read_node(Node& node) {
    constexpr u32 kMark = static_cast<u32>(Kind::Frame) + 1;
    const u32 code = words_.below(kMark + 1);
    node.kind = code == kMark ? Kind::Words : static_cast<Kind>(code);
    node.cost = kUnbounded;
    if (code == kMark) return read_mark(node);
    switch (node.kind) {
      case Kind::Words: return read_words(node);
      case Kind::Terminal: return read_terminal(node);
      case Kind::Tokens: return read_tokens(node);
      case Kind::Frame: return read_frame(node);
      case Kind::Repeat:
        node.parts = references(1);
        node.low = words_.below(kUnbounded), node.high = words_.next();
        return;
      default: node.parts = references(words_.count());
    }
  }

  void read_words(Node& node) {
    const auto words = arena_.array<std::string_view>(words_.count());
    auto end = words.begin();
    for (std::size_t i = 0; i < words.size(); ++i) {
      if (*end = string(); spellable(*end)) node.cost = std::min(node.cost, static_cast<u32>(end++->size()));
    }
    std::sort(words.begin(), end);
    node.words = {words.begin(), std::unique(words.begin(), end)};
  }

  void read_mark(Node& node) {
    static constexpr std::array<std::string_view, 2> kMarks{"[", ","};
    node.words = {&kMarks[words_.below(2)], 1};
    node.unique = words_.next() ? Unique::Ample : Unique::Scarce;
    if (spellable(node.words[0])) node.cost = 1;
  }

  void read_terminal(Node& node) {
    const std::string_view code = string();
    const auto spelling = static_cast<Spelling>(words_.below(4));
    const u32 low = words_.below(kUnbounded), high = words_.next();
    const u32 max_tokens = words_.next();
    node.max_tokens = max_tokens ? max_tokens : kUnbounded;
    if (spelling != Spelling::Text && !spellable("\"")) return;
    node.start = lexicon_.terminals().start(code, spelling, low, high, num_visits_);
    if (num_visits_ > u64{8} * max_states_) throw LimitError("searching the automata of all the patterns");
    if (!node.start.state) return;
    if (max_tokens == 0) node.start.high = lexicon_.terminals().shortest(node.start);
    const u32 num_chars =
        std::max({low, node.start.state->lengths.sure_min, u32{spelling == Spelling::Text}});
    node.cost = node.start.can_end() ? 0 : plus(num_chars, spelling == Spelling::Text ? 0 : 2);
  }

  void read_tokens(Node& node) {
    const TokenTable& table = lexicon_.tokens();
    node.negated = words_.next();
    std::vector<u32> tokens(words_.count());
    for (u32& token : tokens) token = words_.next();
    std::erase_if(tokens, [&](u32 token) {
      return token >= table.size() || (node.negated && table.text(token).empty());
    });
    std::ranges::sort(tokens);
    tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
    node.tokens = arena_.copy(tokens);
    if (tokens.size() != (node.negated ? table.trie().subtree_tokens(Trie::kRoot).size() : 0)) node.cost = 1;
  }

  void read_frame(Node& node) {
    Frame& frame = *(node.frame = arena_.make<Frame>());
    std::vector<Node*> parts{reference(), reference(), reference(), reference()};
    frame.colon = parts[0], frame.gap = parts[1], frame.comma = parts[2], frame.close = parts[3];
    frame.num_ordered = words_.next(), frame.low = words_.below(kUnbounded), frame.high = words_.next();
    frame.distinct = words_.next();
    frame.num_fields = words_.count();
    CodeReader::require(frame.num_ordered <= frame.num_fields);

    std::vector<Frame::Member> members;
    std::vector<std::pair<std::string_view, u32>> keys;
    for (u32 i = 0; i < frame.num_fields; ++i) {
      const std::string_view key = keys.emplace_back(string(), i).first;
      const bool required = words_.next();
      frame.num_required += required;
      frame.has_surrogate |= key.find("\\ud") != key.npos;
      members.push_back({references(words_.count()), nullptr, static_cast<u32>(key.size()), spellable(key), i,
                         kUnbounded, 0, required});
    }
    for (u32 left = words_.count(); left > 0; --left) {
      const Node* terminal = parts.emplace_back(reference());
      members.push_back(
          {references(1), terminal, 0, 0, static_cast<u32>(members.size()), kUnbounded, 0, false});
    }
    for (const Frame::Member& member : members) {
      parts.insert(parts.end(), member.values.begin(), member.values.end());
    }
    node.parts = arena_.copy(parts);
    frame.members = arena_.copy(members);

    std::ranges::sort(keys);
    const auto sorted = arena_.array<std::string_view>(keys.size());
    const auto field_of_key = arena_.array<u32>(keys.size());
    for (u32 i = 0; i < keys.size(); ++i) {
      CodeReader::require(!keys[i].first.empty() && (i == 0 || keys[i].first != keys[i - 1].first));
      std::tie(sorted[i], field_of_key[i]) = keys[i];
      frame.members[keys[i].second].sorted = i;
    }
    node.words = sorted, frame.field_of_key = field_of_key;

    if (const u32 num_nodes = words_.count()) {
      std::vector<u32> num_options;
      for (const Frame::Member& member : members) {
        num_options.push_back(static_cast<u32>(member.values.size()));
      }
      frame.condition = read_diagram(words_, num_nodes, num_options, max_states_, arena_);
      for (u32 level = 0; const u32 member : frame.condition.members) frame.members[member].level = level++;
    }
  }

  // An extra's keys are its terminal's texts, less the fields' keys.
  void measure_extras(const Node& node) {
    Terminals& terminals = lexicon_.terminals();
    const Frame& frame = *node.frame;
    for (Frame::Member& extra : frame.members.subspan(frame.num_fields)) {
      CodeReader::require(extra.terminal->kind == Kind::Terminal && !extra.terminal->nullable());
      if (!extra.terminal->productive()) continue;
      const Position start = extra.terminal->start;
      extra.key_cost = extra.terminal->cost;
      extra.capacity = kAmple;
      if (start.high == kUnbounded && start.state->lengths.sure_max == kUnbounded) continue;
      u32 count = terminals.count(start, frame.distinct ? kAmple : frame.num_fields + 1);
      if (count == kAmple) continue;
      for (const std::string_view key : node.words) {
        Position at = start;
        if (std::ranges::all_of(key, [&](u8 byte) { return terminals.step(at, byte); }) && at.can_end()) {
          count = minus(count, 1);
        }
      }
      if (frame.distinct || count == 0) extra.capacity = count;
      for (Frame::Member& other : frame.members.subspan(frame.num_fields, extra.pool - frame.num_fields)) {
        if (frame.distinct && other.terminal->productive() && other.terminal->start == start) {
          extra.pool = other.pool, extra.shares_keys = other.shares_keys = true;
        }
      }
    }
  }

  CodeReader words_;
  std::string_view strings_;
  Lexicon& lexicon_;
  u32 max_states_;
  Arena& arena_;
  std::vector<Node*> nodes_;
  u64 num_visits_ = 0;
};

u32 cost_of(const Node& node) {
  u32 cost = node.kind == Kind::Sequence ? 0 : kUnbounded;
  switch (node.kind) {
    case Kind::Sequence:
      for (const Node* part : node.parts) cost = plus(cost, part->cost);
      return cost;
    case Kind::Choice:
      for (const Node* part : node.parts) cost = std::min(cost, part->cost);
      return cost;
    case Kind::Repeat: return node.low > node.high ? kUnbounded : times(node.parts[0]->cost, node.low);
    case Kind::Frame: return frame_cost(*node.frame);
    default: return node.cost;
  }
}

// A least fixpoint. Only becoming productive or nullable is passed on, so it takes linear time.
void settle_costs(const std::vector<Node*>& order) {
  std::vector<std::vector<Node*>> users(order.size());
  for (Node* node : order) {
    for (const Node* part : node->parts) users[part->rank].push_back(node);
  }
  std::deque<Node*> queue(order.begin(), order.end());
  std::vector<bool> queued(order.size(), true);
  for (; !queue.empty(); queue.pop_front()) {
    Node& node = *queue.front();
    queued[node.rank] = false;
    const u32 before = node.cost;
    node.cost = std::min(before, cost_of(node));
    if (node.cost == before || (before != kUnbounded && node.cost != 0)) continue;
    for (Node* user : users[node.rank]) {
      if (!queued[user->rank]) queued[user->rank] = true, queue.push_back(user);
    }
  }
}

}  // namespace

std::vector<Node*> postorder(const std::vector<Node*>& nodes, Edges edges, bool& cyclic) {
  enum Status : u8 { kUnseen, kOpen, kRanked };
  std::vector<Status> status(nodes.size());
  std::vector<Node*> order;
  order.reserve(nodes.size());
  std::vector<std::pair<Node*, std::span<Node* const>>> stack;
  const auto visit = [&](Node* node) {
    cyclic |= status[node->index] == kOpen;
    if (status[node->index] == kUnseen) status[node->index] = kOpen, stack.emplace_back(node, edges(*node));
  };
  for (Node* start : nodes) {
    for (visit(start); !stack.empty();) {
      auto& [node, rest] = stack.back();
      if (rest.empty()) {
        node->rank = static_cast<u32>(order.size()), status[node->index] = kRanked;
        order.push_back(node);
        stack.pop_back();
      } else {
        Node* next = rest.front();
        rest = rest.subspan(1);
        visit(next);
      }
    }
  }
  return order;
}

std::vector<Node*> read_program(std::string_view program, Lexicon& lexicon, u32 max_states, Arena& arena) {
  std::vector<Node*> nodes = Reader(program, lexicon, max_states, arena).read();
  bool cyclic = false;
  const auto order =
      postorder(nodes, [](const Node& node) { return std::span<Node* const>(node.parts); }, cyclic);
  for (Node* node : order) node->cost = cost_of(*node);
  if (cyclic) settle_costs(order);
  for (Node* node : nodes) {
    assert(node->productive() == (cost_of(*node) != kUnbounded) && node->nullable() == (cost_of(*node) == 0));
    if (node->kind == Kind::Frame) {
      CodeReader::require(!node->frame->comma->nullable() && !node->frame->close->nullable());
    }
    if (node->kind == Kind::Frame && !node->frame->comma->productive()) {
      node->frame->high = std::min<u32>(node->frame->high, 1);
    }
    if (node->kind == Kind::Repeat && node->parts[0]->nullable()) node->low = 0;
    node->is_call = node->kind == Kind::Frame || (node->is_call && !node->parts.empty());
  }
  if (cyclic) find_cycles(nodes, arena);
  return nodes;
}

}  // namespace maskahead
