#include "structure/diagram.hpp"

#include <map>
#include <unordered_map>

namespace maskahead {
namespace {

enum Operator : u32 { kHas, kAll, kAny, kNot, kNumOperators };
constexpr std::size_t kMaxLevels = 1000;  // searches recurse once for each

class Builder {
 public:
  Builder(u32 max_states, Arena& arena) : max_states_(max_states), arena_(arena) {}

  u32 decide(u32 level, std::vector<u32> next) {
    assert(std::ranges::all_of(next, [&](u32 node) { return decisions[node].level > level; }));
    if (std::ranges::count(next, next[0]) == static_cast<std::ptrdiff_t>(next.size())) return next[0];
    const auto [known, added] =
        interned_.try_emplace({level, std::move(next)}, static_cast<u32>(decisions.size()));
    if (added) decisions.push_back({level, arena_.copy(known->first.second)});
    return known->second;
  }

  // For kNot, `b` is ignored and should equal `a`.
  u32 apply(u32 op, u32 a, u32 b) {
    if (a > b) std::swap(a, b);
    if (op == kNot && a <= Diagram::kTrue) return !a;
    if (op != kNot && a <= Diagram::kTrue) return (op == kAll) == (a == Diagram::kTrue) ? b : a;
    if (op != kNot && a == b) return a;
    const u64 key = u64{op} << 62 | u64{a} << 31 | b;
    if (const auto known = results_.find(key); known != results_.end()) return known->second;
    const Diagram::Decision x = decisions[a], y = decisions[b];
    const u32 level = std::min(x.level, y.level);
    std::vector<u32> next((x.level == level ? x : y).next.size());
    if ((work_ += next.size()) > std::size_t{16} * max_states_) {
      throw LimitError("the condition on an object's keys");
    }
    for (std::size_t i = 0; i < next.size(); ++i) {
      next[i] = apply(op, x.level == level ? x.next[i] : a, y.level == level ? y.next[i] : b);
    }
    return results_[key] = decide(level, std::move(next));
  }

  std::vector<Diagram::Decision> decisions{{kUnbounded, {}}, {kUnbounded, {}}};

 private:
  u32 max_states_;
  Arena& arena_;
  std::size_t work_ = 0;
  std::map<std::pair<u32, std::vector<u32>>, u32> interned_;
  std::unordered_map<u64, u32> results_;
};

}  // namespace

Diagram read_diagram(CodeReader& reader, u32 num_nodes, std::span<const u32> num_options, u32 max_states,
                     Arena& arena) {
  Builder builder(max_states, arena);
  // Members that the formula mentions together end up adjacent, which tends to keep the diagram narrow.
  std::vector<u32> members, nodes;
  for (u32 i = 0; i < num_nodes; ++i) {
    const u32 op = reader.below(kNumOperators), num_operands = reader.count();
    if (op == kHas) {
      CodeReader::require(num_operands == 2);
      const u32 member = reader.below(num_options.size());
      const u32 level = static_cast<u32>(std::ranges::find(members, member) - members.begin());
      if (level == members.size()) members.push_back(member);
      if (members.size() > kMaxLevels) throw LimitError("a condition on more than the fixed 1,000 keys");
      std::vector<u32> next(num_options[member] + 1, Diagram::kFalse);
      next[reader.below(num_options[member]) + 1] = Diagram::kTrue;
      nodes.push_back(builder.decide(level, std::move(next)));
      continue;
    }
    std::vector<u32> operands(num_operands);
    for (u32& operand : operands) operand = nodes[reader.below(nodes.size())];
    CodeReader::require(op != kNot || num_operands == 1);
    u32 result = op == kNot ? builder.apply(kNot, operands[0], operands[0]) : op == kAll;
    for (std::size_t k = operands.size(); op != kNot && k-- > 0;) {
      result = builder.apply(op, operands[k], result);
    }
    nodes.push_back(result);
  }
  return {arena.copy(members), arena.copy(builder.decisions), nodes.back()};
}

}  // namespace maskahead
