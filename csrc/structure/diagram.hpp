// A frame's condition as an ordered decision diagram (Bryant, 1986), with one branch for each value.
//
// Whether an object can still satisfy the condition is then a search for a path, not a SAT problem.
// Each variable is a member: value 0 means absent, and n means present with its nth option.
#pragma once

#include "support/arena.hpp"
#include "support/code_reader.hpp"

namespace maskahead {

struct Diagram {
  static constexpr u32 kFalse = 0, kTrue = 1;
  struct Decision {
    u32 level;  // index into `members`; kUnbounded for the two constants
    std::span<const u32> next;
  };

  std::span<const u32> members;
  std::span<const Decision> decisions;
  u32 root = kTrue;

  u32 branch(u32 node, u32 level, u32 value) const {
    return node > kTrue && decisions[node].level == level ? decisions[node].next[value] : node;
  }
};

// Reads a formula as grammars/ir/program.py writes it. `num_options` has an entry for each member.
Diagram read_diagram(CodeReader& reader, u32 num_nodes, std::span<const u32> num_options, u32 max_states,
                     Arena& arena);

}  // namespace maskahead
