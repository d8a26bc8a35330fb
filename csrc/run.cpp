// Finding a state's Run: a wide set of characters over which it provably stays alive.
//
// Any choice is correct, since `measure_run` checks it. A good one lets a split take most of the
// vocabulary without walking it.
#include "terminal.hpp"

namespace maskahead {
namespace {

constexpr std::size_t kMaxRunStates = 400;
constexpr std::size_t kRunShare = 64;  // a run may take this fraction of a question's work
constexpr u32 kDeepEnough = 16;  // few tokens are longer

u32 weigh(const Classes& classes) {
  u32 weight = 0;
  classes.for_each([&](u8 c) {
    weight += c == kWide || c == ' ' ? 100 : c >= 'a' && c <= 'z' ? 20 : c >= 'A' && c <= 'Z' ? 4 : 1;
  });
  return weight;
}

// Calls `visit(to, classes)` for each move, with the classes that have a character on it.
template <class Visit>
void for_each_move(Moves moves, const Regex* raw, const Regex* wide, Visit visit) {
  Classes ascii;
  for (const CharRange& range : raw->ranges) {
    if (range.first >= 0x80) break;
    for (u32 half = 0; half < 2; ++half) {
      const u32 first = std::max({range.first, 64 * half, kWide + 1}), last = std::min(range.last, 64 * half + 63);
      if (first <= last) ascii.words[half] |= (~u64{0} >> (63 - (last - first))) << (first % 64);
    }
  }
  u32 first = 0;
  for (const Move& move : moves) {
    Classes classes;
    for (u32 half = 0; half < 2; ++half) {
      const u32 low = std::max(first, 64 * half), high = std::min(move.last, 64 * half + 63);
      if (low <= high) classes.words[half] = (~u64{0} >> (63 - (high - low))) << (low % 64) & ascii.words[half];
    }
    if (meets(wide, first, move.last)) classes.add(kWide);
    if (classes.any()) visit(move.to, classes);
    first = move.last + 1;
  }
}

}  // namespace

// The classes all of whose characters keep `regex` alive, or all lead to `only_to`.
Classes Terminals::live_classes(const Regex* regex, const Alphabet& alphabet, const Regex* only_to) {
  Classes live;
  bool wide_fails = false;
  for_each_move(regexes_.moves(regex), alphabet.raw, alphabet.wide, [&](const Regex* to, const Classes& classes) {
    if (only_to ? to == only_to : regexes_.witness(to) != kUnbounded) {
      live |= classes;
    } else {
      wide_fails = wide_fails || classes.has(kWide);
    }
  });
  if (wide_fails) live.words[0] &= ~(u64{1} << kWide);
  return live;
}

Run Terminals::measure_run(const Regex* regex, const Classes& classes, const Alphabet& alphabet) {
  Run run{classes, weigh(classes), 0, false, kUnbounded, 0, kUnbounded};
  std::vector<const Regex*> reached, level{regex};
  // Whether each level has only states that no earlier one had: then it is exactly what that many characters reach.
  bool in_step = true;
  for (; !level.empty(); ++run.depth) {
    const std::size_t num_before = reached.size();
    bool any_dead = false, any_live = false;
    for (const Regex* from : level) {
      for_each_move(regexes_.moves(from), alphabet.raw, alphabet.wide, [&](const Regex* to, const Classes& on) {
        if (!(on & classes).any()) return;
        if (regexes_.witness(to) == kUnbounded) {
          any_dead = true;
          return;
        }
        any_live = true;
        const auto known = std::ranges::find(reached, to);
        in_step = in_step && static_cast<std::size_t>(known - reached.begin()) >= num_before;
        if (known == reached.end()) reached.push_back(to);
      });
    }
    if (any_dead || reached.size() > kMaxRunStates) {
      run.dies_after = in_step && !any_live;
      return run;
    }
    level.assign(reached.begin() + num_before, reached.end());
    for (const Regex* to : level) {
      const u32 witness = regexes_.witness(to);
      run.min_to_end = std::min(run.min_to_end, to->lengths.min);
      run.max_to_end = std::max(run.max_to_end, witness);
      run.sure_reach = std::min(run.sure_reach, to->lengths.any_sure() ? to->lengths.sure_max : witness);
    }
  }
  run.depth = kUnbounded;
  return run;
}

Run Terminals::choose_run(const Regex* regex, const Alphabet& alphabet) {
  std::vector<std::pair<const Regex*, Classes>> groups;
  for_each_move(regexes_.moves(regex), alphabet.raw, alphabet.wide, [&](const Regex* to, const Classes&) {
    if (std::ranges::count(groups, to, &std::pair<const Regex*, Classes>::first)) return;
    if (regexes_.witness(to) != kUnbounded) groups.emplace_back(to, live_classes(regex, alphabet, to));
  });
  if (groups.empty()) return {};
  const Classes heaviest = std::ranges::max(groups, {}, [](const auto& group) { return weigh(group.second); }).second;
  const Run narrow = measure_run(regex, heaviest, alphabet);
  if (groups.size() == 1) return narrow;

  // Wider guesses: everything allowed here (`.*foo`), then whatever lets the heaviest class go on (`foo|\w+`).
  const Classes live = live_classes(regex, alphabet);
  Classes compatible = heaviest;
  for (const auto& [to, classes] : groups) {
    if (heaviest.within(live_classes(to, alphabet))) compatible |= classes;
  }
  for (const Classes& classes : {live, compatible}) {
    if (classes == heaviest) continue;
    const Run wide = measure_run(regex, classes, alphabet);
    if (wide.depth > std::min(narrow.depth, kDeepEnough) || (wide.depth == narrow.depth && wide.dies_after)) return wide;
  }
  return narrow;
}

const Run& Terminals::run(const State* state) {
  if (const Run* known = state->run.load(std::memory_order_acquire)) return *known;
  Run run{};
  regexes_.begin_question(kRunShare);
  try {
    run = choose_run(state->key.regex, alphabet(state->key));
  } catch (const LimitError&) {
    // A shortcut is optional. The walk may never reach the states that were too costly to look at.
  }
  const std::lock_guard lock(mutex_);
  const Run* stored = arena_.make<Run>(run);
  state->run.store(stored, std::memory_order_release);
  return *stored;
}

}  // namespace maskahead
