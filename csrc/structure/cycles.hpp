// Left recursion, without rewriting the grammar.
//
// Nodes that can begin with each other form a cycle. A text of one of them, the entry, begins with a member
// that does not go round again. That member then grows, one user at a time, until it is the entry, which may
// grow on. This is left-corner parsing (Rosenkrantz and Lewis, 1970), and it leaves every stack finite.
#pragma once

#include "structure/program.hpp"

namespace maskahead {

// What a member has yet to do to become one entry.
struct Growth {
  const Node* same_as;  // the member that it must turn into without taking a byte, or else itself
  u32 cost;             // 0 exactly when it needs no byte
};

// What a node in a cycle knows of it.
struct Recursion {
  struct Use {
    const Node* user;
    u32 num_done;  // of the user's parts or rounds, once this node has ended
  };

  std::span<Node* const> cycle;
  u32 index;                                   // in the cycle
  std::span<const Use> uses;                   // by the members that can begin with it
  mutable std::atomic<const Growth*> growths;  // of each member towards it, measured on first use
};

inline bool share_cycle(const Node& a, const Node& b) {
  return a.recursion && b.recursion && a.recursion->cycle.data() == b.recursion->cycle.data();
}

// Gives each left-recursive node its Recursion, and ranks all nodes above what they begin with, cycles aside.
void find_cycles(const std::vector<Node*>& nodes, Arena& arena);
// By index in the entry's cycle.
std::vector<Growth> measure_growths(const Node& entry);

}  // namespace maskahead
