// Finding a state's Run: a wide set of characters over which it provably stays alive.
//
// Any choice is correct, since `measure` checks it. A good one lets a split take most of the
// vocabulary without walking it.
#include "terminal.hpp"

namespace maskahead {
namespace {

constexpr std::size_t kMaxRunStates = 400;
constexpr std::size_t kRunShare = 64;  // a run may take this fraction of a question's work
constexpr u32 kDeepEnough = 16;        // few tokens are longer
constexpr u32 kMaxCuts = 8;
constexpr Classes kOnlyOdd{{u64{1} << kOdd, 0}}, kOnlyWide{{u64{1} << kWide, 0}};

// Roughly how many tokens in a thousand have one of these classes.
u32 weigh(const Classes& classes) {
  constexpr u16 kOfLetter[] = {330, 70,  160, 150, 450, 60,  100, 100, 330, 10, 50, 220, 130,
                               290, 270, 130, 10,  320, 290, 320, 150, 50,  40, 20, 70,  20};
  u32 weight = 0;
  classes.for_each([&](u8 c) {
    weight += c == kWide || c == ' ' ? 500 : c >= 'a' && c <= 'z' ? kOfLetter[c - 'a'] : c >= 'A' && c <= 'Z' ? 12 : 5;
  });
  return weight;
}

Classes ascii_between(u32 first, u32 last) {
  Classes classes;
  for (u32 half = 0; half < 2; ++half) {
    const u32 low = std::max({first, 64 * half, kWide + 1}), high = std::min(last, 64 * half + 63);
    if (low <= high) classes.words[half] = (~u64{0} >> (63 - (high - low))) << (low % 64);
  }
  return classes;
}

// The states that a search has reached, in order.
class Reached {
 public:
  struct Entry {
    const Regex* regex;
    Classes lightest;  // of the edges on the way here
  };

  std::size_t size() const { return entries_.size(); }
  const Entry& operator[](std::size_t index) const { return entries_[index]; }
  // The entry's index, old or new. There is room for one more than kMaxRunStates.
  std::size_t add(const Entry& entry) {
    u64 slot = entry.regex->hash;
    for (; slots_[slot %= slots_.size()]; ++slot) {
      if (entries_[slots_[slot] - 1].regex == entry.regex) return slots_[slot] - 1;
    }
    entries_.push_back(entry);
    return (slots_[slot] = static_cast<u16>(size())) - 1;
  }

 private:
  std::vector<Entry> entries_;
  std::array<u16, 1024> slots_{};
};

}  // namespace

class Terminals::RunFinder {
 public:
  RunFinder(Regexes& regexes, const Alphabet& alphabet) : regexes_(regexes), wide_(alphabet.wide) {
    for (const CharRange& range : alphabet.raw->ranges) {
      if (range.first < 0x80) ascii_ |= ascii_between(range.first, range.last);
    }
  }

  // A shortcut is optional. The walk may never reach the states that were too costly to look at.
  Run find(const Regex* regex) {
    regexes_.begin_question(kRunShare);
    try {
      return choose(regex);  // not assigned to a default: GCC 12 drops that default if the call throws
    } catch (const LimitError&) {
      return {};
    }
  }

 private:
  struct Edge {
    const Regex* to;
    Classes on;  // those that have a character on it
  };

  Run choose(const Regex* regex) {
    std::vector<Edge> groups = edges(regex);
    const Classes live = live_classes(groups);
    const bool wide_splits = std::ranges::count_if(groups, [](const Edge& edge) { return edge.on.has(kWide); }) > 1;
    std::erase_if(groups, [&](const Edge& edge) { return is_dead(edge.to); });
    if (groups.empty()) return {};
    if (wide_splits) {
      for (Edge& group : groups) group.on = group.on.without(kOnlyWide);
    }
    const Classes heaviest = std::ranges::max(groups, {}, [](const Edge& edge) { return weigh(edge.on); }).on;
    const Run narrow = measure(regex, heaviest);
    try {
      return groups.size() == 1 ? narrow : widen(regex, narrow, groups, live);
    } catch (const LimitError&) {
      return narrow;
    }
  }

  Run widen(const Regex* regex, const Run& narrow, const std::vector<Edge>& groups, const Classes& live) {
    const Classes& heaviest = narrow.classes;
    const auto will_do = [&](const Run& wide) {
      return wide.depth > std::min(narrow.depth, kDeepEnough) || (wide.depth == narrow.depth && wide.dies_after);
    };

    // Everything allowed here (`.*foo`), less the cheapest way to cut each road to death (not `.*foo_`).
    Classes classes = live;
    for (u32 cuts = 0; cuts <= kMaxCuts && weigh(classes) > narrow.weight; ++cuts) {
      if (const Run wide = measure(regex, classes); will_do(wide)) return wide;
      if (!cut_.any()) break;
      classes = classes.without(cut_);
    }
    // Whatever lets the heaviest class go on (`foo|\w+`).
    classes = heaviest;
    for (const Edge& group : groups) {
      if (heaviest.within(live_classes(edges(group.to)))) classes |= group.on;
    }
    if (classes == heaviest || classes == live) return narrow;
    const Run wide = measure(regex, classes);
    return will_do(wide) ? wide : narrow;
  }

  bool is_dead(const Regex* regex) { return regexes_.witness(regex) == kUnbounded; }

  // One edge for each target. Valid until the next call.
  const std::vector<Edge>& edges(const Regex* regex) {
    edges_.clear();
    u32 first = 0;
    for (const Move& move : regexes_.moves(regex)) {
      Classes on = ascii_between(first, move.last) & ascii_;
      if (move.last >= 0x80 && meets(wide_, first, move.last)) on.add(kWide);
      if (move.to != regexes_.nothing() && (first <= kWide || move.last >= 0x80)) on.add(kOdd);
      first = move.last + 1;
      if (!on.any()) continue;
      const auto known = std::ranges::find(edges_, move.to, &Edge::to);
      known == edges_.end() ? edges_.push_back({move.to, on}) : static_cast<void>(known->on |= on);
    }
    for (Edge& edge : edges_) {
      if (edge.to != regexes_.nothing()) possible_ |= edge.on;
      edge.on = edge.on.without(kOnlyOdd);
    }
    return edges_;
  }

  // The classes all of whose characters lead somewhere.
  Classes live_classes(const std::vector<Edge>& edges) {
    Classes live, dead;
    for (const Edge& edge : edges) (is_dead(edge.to) ? dead : live) |= edge.on;
    return live.without(dead);
  }

  // If the run ends in death, leaves in `cut_` the lightest edge on the way there.
  Run measure(const Regex* regex, const Classes& classes) {
    Run run{classes, {}, weigh(classes), 0, false, kUnbounded, 0, kUnbounded};
    possible_ = cut_ = {};
    Reached reached;
    // Whether each level has only states that no earlier one had: then it is exactly what that many characters reach.
    bool in_step = true;
    for (std::vector<Reached::Entry> level{{regex, classes}}; !level.empty(); ++run.depth) {
      const std::size_t num_before = reached.size();
      bool any_live = false;
      for (const Reached::Entry& from : level) {
        for (const Edge& edge : edges(from.regex)) {
          const Classes on = edge.on & classes;
          if (!on.any()) continue;
          const Classes& lightest = on == classes || weigh(from.lightest) < weigh(on) ? from.lightest : on;
          if (is_dead(edge.to)) {
            cut_ = lightest;
            continue;
          }
          any_live = true;
          if (reached.size() <= kMaxRunStates) in_step &= reached.add({edge.to, lightest}) >= num_before;
        }
      }
      run.others = possible_.without(classes);
      if (cut_.any() || reached.size() > kMaxRunStates) {
        run.dies_after = in_step && !any_live;
        return run;
      }
      level.clear();
      for (std::size_t i = num_before; i < reached.size(); ++i) {
        const Regex* to = level.emplace_back(reached[i]).regex;
        const u32 witness = regexes_.witness(to);
        run.min_to_end = std::min(run.min_to_end, to->lengths.min);
        run.max_to_end = std::max(run.max_to_end, witness);
        run.sure_reach = std::min(run.sure_reach, to->lengths.any_sure() ? to->lengths.sure_max : witness);
      }
    }
    run.depth = kUnbounded;
    return run;
  }

  Regexes& regexes_;
  const Regex* wide_;
  Classes ascii_;     // what the spelling writes as it is
  Classes possible_;  // on any edge seen since `measure` began
  Classes cut_;
  std::vector<Edge> edges_;
};

const Run& Terminals::run(const State* state) {
  if (const Run* known = state->run.load(std::memory_order_acquire)) return *known;
  const Run run = RunFinder(regexes_, alphabet(state->key)).find(state->key.regex);
  const std::lock_guard lock(mutex_);
  const Run* stored = arena_.make<Run>(run);
  state->run.store(stored, std::memory_order_release);
  return *stored;
}

}  // namespace maskahead
