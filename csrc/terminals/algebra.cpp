// Constructors that keep expressions in normal form, and the reader that calls them.
#include "terminals/algebra.hpp"

#include <tuple>

#include "terminals/spans.hpp"

namespace maskahead {
namespace {

using Kind = Regex::Kind;

// The parts as a set, with those of nested nodes of the same kind spliced in.
void flatten(std::vector<const Regex*>& parts, Kind kind, const Regex* identity) {
  for (std::size_t i = 0, end = parts.size(); i < end; ++i) {
    if (const Regex* nested = parts[i]; nested->kind == kind) {
      parts[i] = identity;
      parts.insert(parts.end(), nested->parts.begin(), nested->parts.end());
    }
  }
  std::erase(parts, identity);
  std::ranges::sort(parts, {}, &Regex::id);
  parts.erase(std::unique(parts.begin(), parts.end()), parts.end());
}

}  // namespace

void Algebra::spend(std::size_t work) {
  if (work > work_left_) throw LimitError("the automaton of a pattern");
  work_left_ -= work;
  effort_.add(work);
}

const Regex* Algebra::intern(const RegexKey& key) {
  assert((key.kind != Kind::Union && key.kind != Kind::And) ||
         std::ranges::adjacent_find(key.parts, std::greater_equal(), &Regex::id) == key.parts.end());
  spend(8 + key.parts.size());
  return regexes_.intern(key);
}

const Regex* Algebra::unary(Kind kind, const Regex* body, u32 low, u32 high) {
  return intern({kind, low, high, {&body, 1}});
}

const Regex* Algebra::chars(std::vector<CharRange> ranges) {
  std::ranges::sort(ranges, {}, &CharRange::first);
  std::vector<CharRange> merged;
  for (const CharRange scalars : kScalars) {
    for (CharRange range : ranges) {
      range = {std::max(range.first, scalars.first), std::min(range.last, scalars.last)};
      if (range.first > range.last) continue;
      if (!merged.empty() && range.first <= merged.back().last + 1) {
        merged.back().last = std::max(merged.back().last, range.last);
      } else {
        merged.push_back(range);
      }
    }
  }
  return merged.empty() ? nothing_ : intern({Kind::Chars, 0, 0, {}, merged});
}

const Regex* Algebra::common_chars(const Regex* a, const Regex* b) {
  if (a == regexes_.any_char_ || b == regexes_.any_char_) return a == regexes_.any_char_ ? b : a;
  std::vector<CharRange> shared;
  for (auto x = a->ranges.begin(), y = b->ranges.begin(); x != a->ranges.end() && y != b->ranges.end();) {
    shared.push_back({std::max(x->first, y->first), std::min(x->last, y->last)});
    x->last < y->last ? ++x : ++y;
  }
  return chars(std::move(shared));
}

const Regex* Algebra::concat(const Regex* left, const Regex* right) {
  if (left == nothing_ || right == nothing_) return nothing_;
  if (left == empty_ || right == empty_) return left == empty_ ? right : left;
  // Nesting to the right makes equal languages meet. Long spines stay as they are, or doubling would explode.
  if (left->kind == Kind::Concat && left->spine <= 16) {
    return concat(left->parts[0], concat(left->parts[1], right));
  }
  if (right == regexes_.anything_ && left->nullable && !left->looks_ahead) return regexes_.anything_;
  const Regex* next = right->kind == Kind::Concat ? right->parts[0] : right;
  if (left->kind == Kind::Ahead && next->kind == Kind::Ahead) {
    const Regex* joined = ahead(both({left->parts[0], next->parts[0]}));
    if (next == right || joined == nothing_) return joined;
    left = joined, right = right->parts[1];
  }
  if (left->kind == Kind::Repeat && next->kind == Kind::Repeat && left->parts[0] == next->parts[0] &&
      !left->looks_ahead && plus(left->low, next->low) < kUnbounded - 1 &&
      plus(left->high, next->high) != kUnbounded - 1) {
    left = repeat(left->parts[0], left->low + next->low, plus(left->high, next->high));
    if (next == right) return left;
    right = right->parts[1];
  }
  const Regex* parts[] = {left, right};
  return intern({Kind::Concat, 0, 0, parts});
}

// x{1,3}y | x{2,5}y is x{1,5}y. Without this, searching for a counted repeat keeps every count apart.
void Algebra::merge_counts(std::vector<const Regex*>& arms) {
  const auto counted = [](const Regex* arm) { return arm->kind == Kind::Concat ? arm->parts[0] : arm; };
  const auto rest = [&](const Regex* arm) { return arm->kind == Kind::Concat ? arm->parts[1] : empty_; };
  const auto repeats =
      std::ranges::partition(arms, [&](auto* arm) { return counted(arm)->kind != Kind::Repeat; });
  std::ranges::sort(repeats, {}, [&](const Regex* arm) {
    return std::tuple(counted(arm)->parts[0]->id, rest(arm)->id, counted(arm)->low);
  });
  for (std::size_t i = 1; i < repeats.size(); ++i) {
    const Regex *a = counted(repeats[i - 1]), *b = counted(repeats[i]);
    if (a->kind != Kind::Repeat || a->parts[0] != b->parts[0] || rest(repeats[i - 1]) != rest(repeats[i])) {
      continue;
    }
    if (b->low > plus(a->high, 1)) continue;
    repeats[i] = concat(repeat(a->parts[0], a->low, std::max(a->high, b->high)), rest(repeats[i]));
    repeats[i - 1] = nothing_;
  }
}

const Regex* Algebra::either(std::vector<const Regex*> arms) {
  if (arms.size() == 1) return arms[0];
  flatten(arms, Kind::Union, nothing_);
  if (arms.size() > 1) {
    merge_counts(arms);
    flatten(arms, Kind::Union, nothing_);
  }
  if (arms.size() <= 1) return arms.empty() ? nothing_ : arms[0];
  return std::ranges::count(arms, regexes_.anything_) ? regexes_.anything_
                                                      : intern({Kind::Union, 0, 0, arms});
}

const Regex* Algebra::both(std::vector<const Regex*> parts) {
  flatten(parts, Kind::And, regexes_.anything_);
  if (parts.empty()) return regexes_.anything_;
  // A lone part with a lookahead keeps its wrapper, which is what makes it self-contained.
  if (parts.size() == 1 && !parts[0]->looks_ahead) return parts[0];
  for (const Regex* part : parts) {
    if (part == nothing_) return nothing_;
    if (part == empty_) return std::ranges::all_of(parts, &Regex::nullable) ? empty_ : nothing_;
    if (part->kind == Kind::Not && std::ranges::binary_search(parts, part->parts[0]->id, {}, &Regex::id)) {
      return nothing_;
    }
  }
  const Regex* regex = intern({Kind::And, 0, 0, parts});
  return regex->lengths.min > regex->lengths.max ? nothing_ : regex;
}

const Regex* Algebra::complement(const Regex* body) {
  if (body == nothing_ || body == regexes_.anything_) return body == nothing_ ? regexes_.anything_ : nothing_;
  return body->kind == Kind::Not ? both({body->parts[0]}) : unary(Kind::Not, body);
}

const Regex* Algebra::repeat(const Regex* body, u32 low, u32 high) {
  if (low > high) return nothing_;
  if (high == 0 || body == empty_) return empty_;
  if (body == nothing_) return low == 0 ? empty_ : nothing_;
  if (body->nullable && !body->looks_ahead) low = 0;
  if (low == 1 && high == 1) return body;
  if (body->kind == Kind::Repeat && body->low <= 1 && body->high == kUnbounded && !body->looks_ahead) {
    return repeat(body->parts[0], times(body->low, low), kUnbounded);
  }
  return unary(Kind::Repeat, body, low, high);
}

const Regex* Algebra::shortest(const Regex* body) {
  if (body == nothing_) return nothing_;
  return body->nullable ? empty_ : unary(Kind::Shortest, body);
}

const Regex* Algebra::ahead(const Regex* rest) {
  if (rest == nothing_ || rest == regexes_.anything_) return rest == nothing_ ? nothing_ : empty_;
  return unary(Kind::Ahead, rest);
}

const Regex::DfaState* Algebra::read_dfa(CodeReader& reader) {
  const std::lock_guard lock(regexes_.mutex_);
  const auto states = regexes_.arena_.array<Regex::DfaState>(reader.count());
  for (Regex::DfaState& state : states) {
    state.final = reader.next();
    const auto moves = regexes_.arena_.array<std::array<u32, 3>>(reader.count());
    for (auto& move : moves) {
      move = {reader.below(kMaxChar + 1), reader.below(kMaxChar + 1), reader.below(states.size())};
    }
    std::ranges::sort(moves);
    for (std::size_t i = 0; i < moves.size(); ++i) {
      CodeReader::require(moves[i][0] <= moves[i][1] && (i == 0 || moves[i - 1][1] < moves[i][0]));
    }
    state.moves = moves;
  }
  return states.empty() ? nullptr : states.data();
}

const Regex* Algebra::read(std::string_view code, const Regex* alphabet) {
  enum Op : u32 {
    kChars,
    kText,
    kConcat,
    kUnion,
    kAnd,
    kNot,
    kRepeat,
    kShortest,
    kAhead,
    kMultiple,
    kDfa,
    kSpans,
    kNumOps
  };
  CodeReader reader(code);
  std::vector<const Regex*> nodes, parts;
  const auto node = [&] { return nodes[reader.below(nodes.size())]; };
  const auto spellable = [&](const Regex* regex) { return both({regex, repeat(alphabet, 0, kUnbounded)}); };
  const auto read_node = [&](u32 op) -> const Regex* {
    parts.clear();
    if (op >= kText && op <= kAnd) {
      for (u32 left = reader.count(); left > 0; --left) {
        const u32 character = op == kText ? reader.next() : 0;
        parts.push_back(op == kText ? common_chars(chars({{character, character}}), alphabet) : node());
        renew_allowance();  // reading is linear in the input, which has its own limit
      }
    }
    switch (op) {
      case kChars: {
        std::vector<CharRange> ranges(reader.count());
        for (CharRange& range : ranges) range = {reader.next(), reader.next()};
        return common_chars(chars(std::move(ranges)), alphabet);
      }
      case kText:
      case kConcat: {
        const Regex* joined = empty_;
        for (std::size_t i = parts.size(); i-- > 0; renew_allowance()) joined = concat(parts[i], joined);
        return joined;
      }
      case kUnion: return either(parts);
      case kAnd: return parts.empty() ? spellable(regexes_.anything_) : both(parts);
      case kNot: return spellable(complement(node()));
      case kRepeat: {
        const Regex* body = node();
        const u32 low = reader.below(kUnbounded);
        return repeat(body, low, reader.next());
      }
      case kShortest: return shortest(node());
      case kAhead: return ahead(node());
      case kMultiple:
        return spellable(intern({.kind = Kind::Multiple, .modulus = std::max<u32>(reader.next(), 1)}));
      case kSpans: {
        announce_long_work();
        const Regex* blank = node();
        std::unique_lock lock(regexes_.mutex_);
        Spans* spans = read_spans(reader, blank, alphabet, regexes_.arena_);
        lock.unlock();
        return spans ? intern({.kind = Kind::Spans, .spans = spans}) : nothing_;
      }
      default: {
        const Regex::DfaState* dfa = read_dfa(reader);
        return dfa ? spellable(intern({.kind = Kind::Dfa, .dfa = dfa})) : nothing_;
      }
    }
  };
  do {
    renew_allowance();
    nodes.push_back(read_node(reader.below(kNumOps)));
  } while (!reader.done());
  return nodes.back();
}

}  // namespace maskahead
