// Derivatives by every character at once, and the searches that run over them.
//
// A lookahead matches no characters but leaves a condition on the rest. So beside its moves, such an
// expression has `conditions`: what matching nothing still demands once a character has gone by. Then
// d(AB) = d(A) B | conditions(A) d(B), which is the usual rule when A is simply nullable or not
// (Miyazaki and Minamide, 2019).
#include <queue>
#include <unordered_set>

#include "terminals/algebra.hpp"
#include "terminals/spans.hpp"

namespace maskahead {
namespace {

using Kind = Regex::Kind;
using MoveList = std::vector<Move>;

void append(MoveList& moves, u32 last, const Regex* to) {
  if (!moves.empty() && moves.back().to == to) {
    moves.back().last = last;
  } else {
    moves.push_back({last, to});
  }
}

// Large classes alternate between a few targets, so the last results are worth keeping.
template <class Combine>
MoveList zip(Moves a, Moves b, Combine combine) {
  std::array<std::array<const Regex*, 3>, 4> recent{};
  std::size_t num_results = 0;
  MoveList out;
  for (auto x = a.begin(), y = b.begin(); x != a.end();) {
    auto known = std::ranges::find_if(recent, [&](auto& r) { return r[0] == x->to && r[1] == y->to; });
    if (known == recent.end()) {
      known = recent.begin() + num_results++ % recent.size();
      *known = {x->to, y->to, combine(x->to, y->to)};
    }
    const u32 last = std::min(x->last, y->last);
    append(out, last, (*known)[2]);
    if (x->last == last) ++x;
    if (y->last == last) ++y;
  }
  return out;
}

template <class Change>
MoveList transform(Moves moves, Change change) {
  return zip(moves, moves, [&](const Regex* to, const Regex*) { return change(to); });
}

bool may_match_nothing(const Regex* regex) {
  return regex->nullable || (regex->looks_ahead && regex->lengths.min == 0);
}

}  // namespace

void Algebra::derive_with_parts(const Regex* regex) {
  std::vector<const Regex*> stack{regex, regexes_.any_char_};
  while (!stack.empty()) {
    const Regex* top = stack.back();
    const std::size_t height = stack.size();
    if (!top->derived.load(std::memory_order_acquire)) {
      const bool first_only = top->kind == Kind::Concat && !may_match_nothing(top->parts[0]);
      for (const Regex* part : first_only ? top->parts.first(1) : top->parts) {
        if (!part->derived.load(std::memory_order_acquire)) stack.push_back(part);
      }
      if (stack.size() > height) continue;
      derive(top);
    }
    stack.pop_back();
  }
}

MoveList Algebra::conditions(const Regex* regex) {
  if (!regex->conditions.empty()) return {regex->conditions.begin(), regex->conditions.end()};
  return {{kMaxChar, regex->nullable ? empty_ : nothing_}};
}

MoveList Algebra::merge(const std::vector<Moves>& arms) {
  std::vector<u32> ends;
  for (const Moves arm : arms) {
    for (const Move& move : arm) ends.push_back(move.last);
  }
  std::ranges::sort(ends);
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  std::vector<std::vector<const Regex*>> targets(ends.size());
  for (const Moves arm : arms) {
    std::size_t begin = 0;
    for (const Move& move : arm) {
      const std::size_t end =
          std::lower_bound(ends.begin() + begin, ends.end(), move.last) - ends.begin() + 1;
      if (move.to != nothing_) {
        spend(end - begin);
        for (std::size_t i = begin; i < end; ++i) targets[i].push_back(move.to);
      }
      begin = end;
    }
  }
  MoveList out;
  for (std::size_t i = 0; i < ends.size(); ++i) append(out, ends[i], either(std::move(targets[i])));
  return out;
}

// Distributing over a union keeps every state a flat set of alternatives, so more states coincide.
MoveList Algebra::followed_by(Moves moves, const Regex* rest) {
  return transform(moves, [&](const Regex* to) {
    if (to->kind != Kind::Union) return concat(to, rest);
    std::vector<const Regex*> arms;
    for (const Regex* arm : to->parts) arms.push_back(concat(arm, rest));
    return either(std::move(arms));
  });
}

MoveList Algebra::derive_leaf(const Regex* regex) {
  MoveList out;
  const auto add = [&](u32 first, u32 last, const Regex* to, const Regex* before) {
    if (first > (out.empty() ? 0 : out.back().last + 1)) append(out, first - 1, before);
    append(out, last, to);
  };
  const auto in_state = [&](u32 state) {
    return intern({.kind = regex->kind, .dfa = regex->dfa, .modulus = regex->modulus, .state = state});
  };
  const Regex* otherwise = regex->kind == Kind::Multiple ? regex : nothing_;
  for (const CharRange& range : regex->ranges) add(range.first, range.last, empty_, otherwise);
  if (regex->kind == Kind::Multiple) {
    for (u32 digit = 0; digit < 10; ++digit) {
      add('0' + digit, '0' + digit,
          in_state(static_cast<u32>((u64{regex->state} * 10 + digit) % regex->modulus)), otherwise);
    }
  } else if (regex->kind == Kind::Dfa) {
    for (const auto& [first, last, target] : regex->dfa[regex->state].moves) {
      add(first, last, in_state(target), otherwise);
    }
  }
  if (out.empty() || out.back().last < kMaxChar) append(out, kMaxChar, otherwise);
  return out;
}

MoveList Algebra::derive_spans(Spans& spans) {
  std::unique_lock lock(regexes_.mutex_);
  const std::span<Spans> children = children_of(spans, regexes_.arena_);
  lock.unlock();
  MoveList out;
  const Regex* after_space = nullptr;
  for (Spans& child : children) {
    const Regex* to = intern({.kind = Kind::Spans, .spans = &child});
    if (child.code == ' ') {
      after_space = concat(repeat(spans.text->blank, 0, spans.text->max_blanks - 1), to);
      continue;
    }
    if (child.code > (out.empty() ? 0 : out.back().last + 1)) append(out, child.code - 1, nothing_);
    append(out, child.code, to);
  }
  if (out.empty() || out.back().last < kMaxChar) append(out, kMaxChar, nothing_);
  if (!after_space) return out;
  return zip(out, moves(spans.text->blank),
             [&](auto* to, auto* blank) { return blank == nothing_ ? to : after_space; });
}

void Algebra::derive(const Regex* regex) {
  const auto parts = regex->parts;
  const auto join = [&](const Regex* a, const Regex* b) { return concat(a, b); };
  const auto unite = [&](const Regex* a, const Regex* b) { return either({a, b}); };
  MoveList moves, left;
  switch (regex->kind) {
    case Kind::Concat:
      moves = followed_by(parts[0]->moves, parts[1]);
      if (may_match_nothing(parts[0])) {
        moves = zip(moves, zip(conditions(parts[0]), parts[1]->moves, join), unite);
        if (regex->looks_ahead) left = zip(conditions(parts[0]), conditions(parts[1]), join);
      }
      break;
    case Kind::Union: {
      std::vector<Moves> arms;
      for (const Regex* part : parts) arms.push_back(part->moves);
      moves = merge(arms);
      if (regex->looks_ahead) {
        left = {{kMaxChar, nothing_}};
        for (const Regex* part : parts) left = zip(left, conditions(part), unite);
      }
      break;
    }
    case Kind::And:
      moves = {{kMaxChar, regexes_.anything_}};
      for (const Regex* part : parts) {
        moves = zip(moves, part->moves, [&](auto* a, auto* b) { return both({a, b}); });
      }
      break;
    case Kind::Not: moves = transform(parts[0]->moves, [&](auto* to) { return complement(to); }); break;
    case Kind::Repeat: {
      const Regex* body = parts[0];
      moves = followed_by(body->moves, repeat(body, minus(regex->low, 1), minus(regex->high, 1)));
      if (regex->looks_ahead && regex->low > 0) {
        // Rounds that match nothing can make up the minimum.
        left = conditions(body);
        if (regex->low > 1) {
          const MoveList later = followed_by(body->moves, repeat(body, 0, minus(regex->high, 2)));
          moves = zip(moves, zip(left, later, join), unite);
        }
      }
      break;
    }
    case Kind::Shortest: moves = transform(parts[0]->moves, [&](auto* to) { return shortest(to); }); break;
    case Kind::Ahead:
      moves = {{kMaxChar, nothing_}};
      left = transform(parts[0]->moves, [&](auto* to) { return ahead(to); });
      break;
    case Kind::Spans: moves = derive_spans(*regex->spans); break;
    default: moves = derive_leaf(regex);
  }
  if (regex->kind == Kind::Not || regex->kind == Kind::Multiple || regex->kind == Kind::Dfa) {
    moves = zip(moves, regexes_.any_char_->moves,
                [&](auto* to, auto* scalar) { return scalar == nothing_ ? nothing_ : to; });
  }
  assert(moves.back().last == kMaxChar && std::ranges::is_sorted(moves, {}, &Move::last));
  spend(moves.size() + left.size());
  const std::lock_guard lock(regexes_.mutex_);
  if (regex->derived.load(std::memory_order_relaxed)) return;
  regex->conditions = regexes_.arena_.copy(left);
  regex->moves = regexes_.arena_.copy(moves);
  regex->derived.store(true, std::memory_order_release);
}

u32 Algebra::witness(const Regex* start, bool afresh) {
  const auto settled = [&](const Regex* r) {
    return r->lengths.any_sure() || r == nothing_ || (r->searched && !afresh);
  };
  const auto length = [](const Regex* r) {
    return r->lengths.any_sure() ? r->lengths.sure_min : r->witness.load();
  };
  if (settled(start)) return length(start);

  struct Visit {
    const Regex* regex;
    u32 parent, depth;
  };
  std::vector<Visit> visits{{start, kUnbounded, 0}};
  std::unordered_set<const Regex*> seen{start};
  // Best first. Counting the distance left twice heads straight through a long mandatory stretch.
  std::priority_queue<std::pair<u64, u32>, std::vector<std::pair<u64, u32>>, std::greater<>> queue;
  for (queue.emplace(0, 0); !queue.empty();) {
    const u32 index = queue.top().second;
    queue.pop();
    u32 best = kUnbounded;
    for (const Move& move : moves(visits[index].regex)) {
      if (settled(move.to)) {
        best = std::min(best, length(move.to));
      } else if (seen.insert(move.to).second) {
        const u32 depth = visits[index].depth + 1;
        queue.emplace(depth + u64{2} * move.to->lengths.min, static_cast<u32>(visits.size()));
        visits.push_back({move.to, index, depth});
        ++num_visits_, effort_.add(16);
      }
    }
    if (best != kUnbounded) {
      for (u32 i = index; i != kUnbounded; i = visits[i].parent) {
        visits[i].regex->witness.store(best = plus(best, 1), std::memory_order_relaxed);
        visits[i].regex->searched.store(true, std::memory_order_release);
      }
      return best;
    }
    if (visits.size() > regexes_.max_states_) throw LimitError("the automaton of a pattern");
  }
  for (const Visit& visit : visits) visit.regex->searched.store(true, std::memory_order_release);
  return kUnbounded;
}

bool Algebra::has_length(const Regex* regex, u32 low, u32 high, bool afresh) {
  if (regex->lengths.surely_meets(low, high)) return true;
  if (regex->lengths.surely_misses(low, high)) return false;
  const u32 known = witness(regex, afresh);
  if (known == kUnbounded || (low <= known && known <= high)) return known != kUnbounded;
  // A distant upper bound would only multiply the states, so try without it first.
  const u32 longer =
      low > known ? witness(both({regex, repeat(regexes_.any_char_, low, kUnbounded)}), afresh) : known;
  if (longer == kUnbounded || longer <= high) return longer != kUnbounded;
  return witness(both({regex, repeat(regexes_.any_char_, low, high)}), afresh) != kUnbounded;
}

u32 Algebra::count(const Regex* regex, u32 low, u32 high, u32 cap) {
  struct Prefixes {
    const Regex* rest;
    u32 length, count;
  };
  // Each prefix in the queue leads to at least one text, so `total` is a lower bound throughout.
  std::queue<Prefixes> queue;
  u64 total = has_length(regex, low, high);
  if (total) queue.push({regex, 0, 1});
  for (u32 visits = 0; !queue.empty() && total < cap && visits < regexes_.max_states_;
       ++visits, queue.pop()) {
    const auto [rest, length, count] = queue.front();
    renew_allowance(), effort_.add(16);
    if (!rest->nullable || length < low) total -= count;
    if (length == high) continue;
    std::vector<std::pair<const Regex*, u32>> widths;
    u32 first = 0;
    for (const Move& move : moves(rest)) {
      auto known = std::ranges::find(widths, move.to, &std::pair<const Regex*, u32>::first);
      if (known == widths.end()) known = widths.insert(known, {move.to, 0});
      known->second += move.last + 1 - first;
      first = move.last + 1;
    }
    for (const auto& [to, width] : widths) {
      if (!has_length(to, minus(low, length + 1), minus(high, length + 1))) continue;
      queue.push({to, length + 1, times(count, width)});
      total += queue.back().count;
    }
  }
  return static_cast<u32>(std::min<u64>(total, cap));
}

}  // namespace maskahead
