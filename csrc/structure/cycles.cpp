#include "structure/cycles.hpp"

#include <queue>
#include <ranges>

namespace maskahead {
namespace {

// The parts that can come before any byte of the node.
std::span<Node* const> leading_parts(const Node& node) {
  if (!node.productive() || (node.kind == Node::Kind::Repeat && node.high == 0)) return {};
  if (node.kind == Node::Kind::Frame) return node.parts.subspan(3, 1);
  if (node.kind != Node::Kind::Sequence) return node.parts;
  const auto solid = std::ranges::find_if(node.parts, [](const Node* part) { return !part->nullable(); });
  return node.parts.first(std::min<std::size_t>(solid - node.parts.begin() + 1, node.parts.size()));
}

}  // namespace

// Kosaraju's algorithm, which meets the components callers first.
void find_cycles(const std::vector<Node*>& nodes, Arena& arena) {
  bool any = false;
  const std::vector<Node*> order = postorder(nodes, leading_parts, any);
  if (!any) return;
  std::vector<std::vector<Recursion::Use>> uses(nodes.size());
  for (const Node* user : nodes) {
    for (u32 num_done = 0; const Node* part : leading_parts(*user))
      uses[part->index].push_back({user, ++num_done});
  }
  std::vector<const Node*> component_of(nodes.size());
  std::vector<Node*> members;
  auto rank = static_cast<u32>(nodes.size());
  for (Node* first : std::views::reverse(order)) {
    if (component_of[first->index]) continue;
    component_of[first->index] = first;
    members.assign(1, first);
    for (std::size_t i = 0; i < members.size(); ++i) {
      members[i]->rank = --rank;
      auto& own = uses[members[i]->index];
      for (const auto& [user, num_done] : own) {
        if (!component_of[user->index])
          component_of[user->index] = first, members.push_back(nodes[user->index]);
      }
      std::erase_if(own, [&](const auto& use) { return component_of[use.user->index] != first; });
    }
    if (uses[first->index].empty()) continue;
    const std::span<Node* const> cycle = arena.copy(members);
    for (u32 index = 0; Node* member : members) {
      CodeReader::require(member->kind != Node::Kind::Frame);
      member->recursion = arena.make<Recursion>(cycle, index++, arena.copy(uses[member->index]), nullptr);
      member->is_call = true;
    }
  }
}

// Dijkstra's algorithm, from the entry down.
std::vector<Growth> measure_growths(const Node& entry) {
  const auto cycle = entry.recursion->cycle;
  std::vector<Growth> growths(cycle.size(), {nullptr, kUnbounded});
  growths[entry.recursion->index] = {&entry, 0};
  std::priority_queue<std::pair<u32, u32>, std::vector<std::pair<u32, u32>>, std::greater<>> queue;
  for (queue.emplace(0, entry.recursion->index); !queue.empty();) {
    const auto [cost, index] = queue.top();
    queue.pop();
    if (cost > growths[index].cost) continue;
    const Node& user = *cycle[index];
    for (u32 num_done = 0; const Node* part : leading_parts(user)) {
      ++num_done;
      if (!share_cycle(*part, entry)) continue;
      const u32 through_user = plus(cost, user.cost_after(num_done));
      if (through_user >= growths[part->recursion->index].cost) continue;
      const bool has_no_choice = part->recursion->uses.size() == 1 && user.ends_after(num_done);
      growths[part->recursion->index] = {has_no_choice ? growths[index].same_as : part, through_user};
      queue.emplace(through_user, part->recursion->index);
    }
  }
  assert(std::ranges::all_of(growths, &Growth::same_as));
  return growths;
}

}  // namespace maskahead
