// Finding a state's SafeText: a wide set of characters over which it provably stays alive.
//
// Any choice is correct, since `measure` checks it. A good one lets a split take most of the
// vocabulary without walking it.
#include "terminals/terminal.hpp"

namespace maskahead {
namespace {

constexpr std::size_t kMaxStates = 400;
constexpr std::size_t kShare = 64;  // the search may take this fraction of a question's work
constexpr u32 kDeepEnough = 16;     // few tokens are longer
constexpr u32 kMaxCuts = 8;
constexpr Classes kOnlyOdd{{u64{1} << kOdd, 0}}, kOnlyWide{{u64{1} << kWide, 0}};

// Roughly how many tokens in a thousand have one of these classes.
u32 weigh(const Classes& classes) {
  constexpr u16 kOfLetter[] = {330, 70,  160, 150, 450, 60,  100, 100, 330, 10, 50, 220, 130,
                               290, 270, 130, 10,  320, 290, 320, 150, 50,  40, 20, 70,  20};
  u32 weight = 0;
  classes.for_each([&](u8 c) {
    weight += c == kWide || c == ' ' ? 500
              : c >= 'a' && c <= 'z' ? kOfLetter[c - 'a']
              : c >= 'A' && c <= 'Z' ? 12
                                     : 5;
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
    u32 parent;  // kUnbounded for the start
    Classes on;  // the edge from there
  };

  u32 size() const { return static_cast<u32>(entries_.size()); }
  const Entry& operator[](u32 index) const { return entries_[index]; }
  // The entry's index, old or new. There is room for one more than kMaxStates.
  u32 add(const Entry& entry) {
    u64 slot = entry.regex->hash;
    for (; slots_[slot %= slots_.size()]; ++slot) {
      if (entries_[slots_[slot] - 1].regex == entry.regex) return slots_[slot] - 1;
    }
    entries_.push_back(entry);
    return (slots_[slot] = static_cast<u16>(size())) - 1;
  }
  // Of `last` and the edges that lead to entry `index`.
  Classes lightest_edge(u32 index, Classes last) const {
    for (; index != kUnbounded; index = entries_[index].parent) {
      last = std::ranges::min(last, entries_[index].on, {}, weigh);
    }
    return last;
  }

 private:
  std::vector<Entry> entries_;
  std::array<u16, 1024> slots_{};
};

}  // namespace

class Terminals::SafeTextFinder {
 public:
  SafeTextFinder(Terminals& terminals, const Alphabet& alphabet)
      : terminals_(terminals), wide_(alphabet.wide) {
    for (const CharRange& range : alphabet.raw->ranges) {
      if (range.first < 0x80) plain_ |= ascii_between(range.first, range.last);
    }
  }

  // A shortcut is optional. The walk may never reach the states that were too costly to look at.
  SafeText find(const Regex* regex) {
    try {
      return choose(regex);  // not assigned to a default: GCC 12 drops that default if the call throws
    } catch (const LimitError&) {
      return {};
    }
  }

 private:
  SafeText choose(const Regex* regex) {
    const bool wide_splits =
        std::ranges::count_if(edges(regex), [](auto& edge) { return edge.on.has(kWide); }) > 1;
    std::vector<ClassMove> groups;
    for (const ClassMove& edge : edges(regex)) {
      const Classes on = edge.on & (wide_splits ? plain_.without(kOnlyWide) : plain_);
      if (on.any() && !is_dead(edge.to)) groups.push_back({edge.to, on});
    }
    if (groups.empty()) return {};
    const Classes heaviest =
        std::ranges::max(groups, {}, [](const ClassMove& edge) { return weigh(edge.on); }).on;
    const SafeText narrow = measure(regex, heaviest);
    try {
      return groups.size() == 1 ? narrow : widen(regex, narrow, groups);
    } catch (const LimitError&) {
      return narrow;
    }
  }

  SafeText widen(const Regex* regex, const SafeText& narrow, const std::vector<ClassMove>& groups) {
    const Classes heaviest = narrow.classes, live = live_classes(regex);
    const auto will_do = [&](const SafeText& wide) {
      return wide.depth > std::min(narrow.depth, kDeepEnough) ||
             (wide.depth == narrow.depth && wide.dies_after);
    };

    // Everything allowed here (`.*foo`), less the cheapest way to cut each road to death (not `.*foo_`).
    Classes classes = live;
    for (u32 cuts = 0; cuts <= kMaxCuts && weigh(classes) > narrow.weight; ++cuts) {
      if (const SafeText wide = measure(regex, classes); will_do(wide)) return wide;
      if (!cut_.any()) break;
      classes = classes.without(cut_);
    }
    // Whatever lets the heaviest class go on (`foo|\w+`).
    classes = heaviest;
    for (const ClassMove& group : groups) {
      if (heaviest.within(live_classes(group.to))) classes |= group.on;
    }
    if (classes == heaviest || classes == live) return narrow;
    const SafeText wide = measure(regex, classes);
    return will_do(wide) ? wide : narrow;
  }

  bool is_dead(const Regex* regex) { return algebra_.witness(regex) == kUnbounded; }

  // Kept with the regex: a large Unicode class has a thousand moves, and a counted repeat is measured anew
  // from each of its states.
  std::span<const ClassMove> edges(const Regex* regex) {
    if (const auto* known = regex->class_moves.load(std::memory_order_acquire)) return *known;
    std::vector<ClassMove> merged;
    u32 first = 0;
    for (const Move& move : algebra_.moves(regex)) {
      Classes on = ascii_between(first, move.last);
      if (move.last >= 0x80 && meets(wide_, first, move.last)) on.add(kWide);
      if (first <= kWide || move.last >= 0x80) on.add(kOdd);
      first = move.last + 1;
      const auto known = std::ranges::find(merged, move.to, &ClassMove::to);
      known == merged.end() ? merged.push_back({move.to, on}) : static_cast<void>(known->on |= on);
    }
    const std::lock_guard lock(terminals_.mutex_);
    const auto* stored = terminals_.arena_.make<std::span<const ClassMove>>(terminals_.arena_.copy(merged));
    regex->class_moves.store(stored, std::memory_order_release);
    return *stored;
  }

  // The classes all of whose characters lead somewhere.
  Classes live_classes(const Regex* regex) {
    Classes live, dead;
    for (const ClassMove& edge : edges(regex)) {
      if (const Classes on = edge.on & plain_; on.any()) (is_dead(edge.to) ? dead : live) |= on;
    }
    return live.without(dead);
  }

  // If some text of the classes is dead, leaves in `cut_` the lightest edge on the way there.
  SafeText measure(const Regex* regex, const Classes& classes) {
    SafeText safe{classes, {}, weigh(classes), 0, false, kUnbounded, 0, kUnbounded};
    const Classes outside = (plain_ | kOnlyOdd).without(classes);
    cut_ = {};
    Reached reached;
    // Whether each level has only states that no earlier one had: then it is exactly what that many
    // characters reach.
    bool in_step = true;
    for (std::vector<u32> level{kUnbounded}; !level.empty(); ++safe.depth) {
      const u32 num_before = reached.size();
      bool any_live = false;
      for (const u32 from : level) {
        for (const ClassMove& edge : edges(from == kUnbounded ? regex : reached[from].regex)) {
          if (edge.to != algebra_.nothing()) safe.others |= edge.on & outside;
          const Classes on = edge.on & classes;
          if (!on.any()) continue;
          if (is_dead(edge.to)) {
            if (!cut_.any()) cut_ = reached.lightest_edge(from, on);
            continue;
          }
          any_live = true;
          if (reached.size() <= kMaxStates) in_step &= reached.add({edge.to, from, on}) >= num_before;
        }
      }
      if (cut_.any() || reached.size() > kMaxStates) {
        safe.dies_after = in_step && !any_live;
        return safe;
      }
      level.clear();
      for (u32 i = num_before; i < reached.size(); ++i) {
        level.push_back(i);
        const Regex* to = reached[i].regex;
        const u32 witness = algebra_.witness(to);
        safe.min_to_end = std::min(safe.min_to_end, to->lengths.min);
        safe.max_to_end = std::max(safe.max_to_end, witness);
        safe.sure_reach = std::min(safe.sure_reach, to->lengths.any_sure() ? to->lengths.sure_max : witness);
      }
    }
    safe.depth = kUnbounded;
    return safe;
  }

  Terminals& terminals_;
  Algebra algebra_{terminals_.regexes_, kShare};
  const Regex* wide_;          // the same for every spelling
  Classes plain_ = kOnlyWide;  // what the spelling writes as it is
  Classes cut_;
};

const SafeText& Terminals::safe_text(const State* state) {
  if (const SafeText* known = state->safe_text.load(std::memory_order_acquire)) return *known;
  const SafeText safe = SafeTextFinder(*this, alphabet(state->key)).find(state->key.regex);
  assert(safe.depth == 0 || safe.min_to_end <= safe.max_to_end);
  const std::lock_guard lock(mutex_);
  const SafeText* stored = arena_.make<SafeText>(safe);
  state->safe_text.store(stored, std::memory_order_release);
  return *stored;
}

}  // namespace maskahead
