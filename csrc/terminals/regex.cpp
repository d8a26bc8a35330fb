// Constructors that keep expressions in normal form, and the reader that calls them.
#include "terminals/regex.hpp"

#include <tuple>

namespace maskahead {
namespace {

using Kind = Regex::Kind;

bool is_any_run(const Regex* regex, const Regex* any_char) {
  return regex->kind == Kind::Repeat && regex->parts[0] == any_char;
}

Lengths union_lengths(std::span<const Regex* const> arms) {
  Lengths all{kUnbounded, 0};
  for (const Regex* arm : arms) {
    const Lengths& one = arm->lengths;
    all.min = std::min(all.min, one.min);
    all.max = std::max(all.max, one.max);
    if (one.any_sure()) all.sure_min = std::min(all.sure_min, one.sure_min);
  }
  if (all.sure_min == kUnbounded) return all;
  std::vector<std::pair<u32, u32>> runs;
  for (const Regex* arm : arms) {
    if (arm->lengths.any_sure()) runs.emplace_back(arm->lengths.sure_min, arm->lengths.sure_max);
  }
  std::ranges::sort(runs);
  all.sure_max = all.sure_min;
  for (const auto& [first, last] : runs) {
    if (first <= plus(all.sure_max, 1)) all.sure_max = std::max(all.sure_max, last);
  }
  return all;
}

Lengths repeat_lengths(const Regex& body, u32 low, u32 high) {
  const Lengths& one = body.lengths;
  Lengths all{times(one.min, low), times(one.max, high)};
  if (one.any_sure() && !body.looks_ahead) {
    // Once the lengths of n and of n + 1 rounds touch, so do all later ones.
    const bool touch = times(one.sure_min, low + 1) <= plus(times(one.sure_max, low), 1);
    all.sure_min = times(one.sure_min, low);
    all.sure_max = times(one.sure_max, touch ? high : low);
  }
  return all;
}

// Fills in what follows from the parts.
void analyse(Regex& regex, const Regex* any_char) {
  const auto parts = regex.parts;
  const auto nullable = [](const Regex* part) { return part->nullable; };
  Lengths& lengths = regex.lengths;
  const Lengths first = parts.empty() ? Lengths{} : parts[0]->lengths;
  switch (regex.kind) {
    case Kind::Nothing: lengths = {kUnbounded, 0}; break;
    case Kind::Empty: regex.nullable = true, lengths = {0, 0}; break;
    case Kind::Chars: lengths = {1, 1, 1, 1}; break;
    case Kind::Concat: {
      const Lengths& second = parts[1]->lengths;
      regex.nullable = parts[0]->nullable && parts[1]->nullable;
      regex.spine = static_cast<u8>(std::min(parts[1]->spine + 1, 255));
      lengths = {plus(first.min, second.min), plus(first.max, second.max)};
      if (first.any_sure() && second.any_sure() && !parts[0]->looks_ahead) {
        lengths.sure_min = plus(first.sure_min, second.sure_min);
        lengths.sure_max = plus(first.sure_max, second.sure_max);
      }
      break;
    }
    case Kind::Union:
      regex.nullable = std::ranges::any_of(parts, nullable);
      lengths = union_lengths(parts);
      break;
    case Kind::And:
      regex.nullable = std::ranges::all_of(parts, nullable);
      for (const Regex* part : parts) {
        lengths.min = std::max(lengths.min, part->lengths.min);
        lengths.max = std::min(lengths.max, part->lengths.max);
      }
      if (parts.size() == 2 && (is_any_run(parts[0], any_char) || is_any_run(parts[1], any_char))) {
        lengths.sure_min = std::max(first.sure_min, parts[1]->lengths.sure_min);
        lengths.sure_max = std::min(first.sure_max, parts[1]->lengths.sure_max);
      }
      break;
    case Kind::Not:
      regex.nullable = !parts[0]->nullable;
      if (first.min > 0) {
        lengths = {0, kUnbounded, 0, first.min - 1};
      } else if (first.max < kUnbounded - 1) {
        lengths = {0, kUnbounded, first.max + 1, kUnbounded};
      }
      break;
    case Kind::Repeat:
      regex.nullable = regex.low == 0 || parts[0]->nullable;
      lengths = repeat_lengths(*parts[0], regex.low, regex.high);
      break;
    case Kind::Shortest:
      lengths = {first.min, first.max};
      if (first.any_sure() && first.sure_min == first.min) lengths.sure_min = lengths.sure_max = first.min;
      break;
    case Kind::Ahead: regex.nullable = parts[0]->nullable, lengths = {0, 0}; break;
    case Kind::Multiple: regex.nullable = regex.low == 0; break;
    case Kind::Dfa: regex.nullable = regex.dfa[regex.low].final; break;
  }
  const bool transparent =
      regex.kind == Kind::Concat || regex.kind == Kind::Union || regex.kind == Kind::Repeat;
  regex.looks_ahead =
      regex.kind == Kind::Ahead ||
      (transparent && std::ranges::any_of(parts, [](auto* part) { return part->looks_ahead; }));
  if (!regex.nullable) lengths.min = std::max<u32>(lengths.min, regex.looks_ahead ? 0 : 1);
  if (regex.nullable && (!lengths.any_sure() || lengths.sure_min > 1)) lengths.sure_max = 0;
  if (regex.nullable) lengths.sure_min = 0;
}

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

Regexes::Regexes(u32 max_states) : max_states_(max_states) {
  any_char_ = anything_ = nullptr;
  begin_question();
  nothing_ = intern({Kind::Nothing});
  empty_ = intern({Kind::Empty});
  any_char_ = chars({{0, kMaxChar}});
  anything_ = repeat(any_char_, 0, kUnbounded);
}

void Regexes::spend(std::size_t work) {
  if (work > question_.work_left) throw LimitError("the automaton of a pattern");
  question_.work_left -= work;
}

const Regex* Regexes::intern(const RegexKey& key) {
  spend(8 + key.parts.size());
  u64 hash = hash_range(hash_of(key.kind, key.low, key.high, key.dfa), key.parts);
  for (const CharRange& range : key.ranges) hash = hash_of(hash, range.first, range.last);
  const auto same = [&](const Regex& other) {
    return other.kind == key.kind && other.low == key.low && other.high == key.high && other.dfa == key.dfa &&
           std::ranges::equal(other.parts, key.parts) && std::ranges::equal(other.ranges, key.ranges);
  };
  if (const Regex* known = table_.find(hash, same)) return known;
  const std::lock_guard lock(mutex_);
  if (const Regex* known = table_.find(hash, same)) return known;
  Regex* regex = arena_.make<Regex>(key, hash, num_regexes_++);
  regex->parts = arena_.copy(key.parts);
  regex->ranges = arena_.copy(key.ranges);
  analyse(*regex, any_char_);
  return table_.insert(regex, arena_);
}

const Regex* Regexes::unary(Kind kind, const Regex* body, u32 low, u32 high) {
  return intern({kind, low, high, {&body, 1}});
}

const Regex* Regexes::chars(std::vector<CharRange> ranges) {
  std::ranges::sort(ranges, {}, &CharRange::first);
  std::vector<CharRange> merged;
  for (const CharRange scalars : {CharRange{0, 0xD7FF}, CharRange{0xE000, kMaxChar}}) {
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

const Regex* Regexes::common_chars(const Regex* a, const Regex* b) {
  if (a == any_char_ || b == any_char_) return a == any_char_ ? b : a;
  std::vector<CharRange> shared;
  for (auto x = a->ranges.begin(), y = b->ranges.begin(); x != a->ranges.end() && y != b->ranges.end();) {
    shared.push_back({std::max(x->first, y->first), std::min(x->last, y->last)});
    x->last < y->last ? ++x : ++y;
  }
  return chars(std::move(shared));
}

const Regex* Regexes::concat(const Regex* left, const Regex* right) {
  if (left == nothing_ || right == nothing_) return nothing_;
  if (left == empty_ || right == empty_) return left == empty_ ? right : left;
  // Nesting to the right makes equal languages meet. Long spines stay as they are, or doubling would explode.
  if (left->kind == Kind::Concat && left->spine <= 16) {
    return concat(left->parts[0], concat(left->parts[1], right));
  }
  if (right == anything_ && left->nullable && !left->looks_ahead) return anything_;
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
void Regexes::merge_counts(std::vector<const Regex*>& arms) {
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

const Regex* Regexes::either(std::vector<const Regex*> arms) {
  if (arms.size() == 1) return arms[0];
  flatten(arms, Kind::Union, nothing_);
  if (arms.size() > 1) {
    merge_counts(arms);
    flatten(arms, Kind::Union, nothing_);
  }
  if (arms.size() <= 1) return arms.empty() ? nothing_ : arms[0];
  return std::ranges::count(arms, anything_) ? anything_ : intern({Kind::Union, 0, 0, arms});
}

const Regex* Regexes::both(std::vector<const Regex*> parts) {
  flatten(parts, Kind::And, anything_);
  if (parts.empty()) return anything_;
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

const Regex* Regexes::complement(const Regex* body) {
  if (body == nothing_ || body == anything_) return body == nothing_ ? anything_ : nothing_;
  return body->kind == Kind::Not ? both({body->parts[0]}) : unary(Kind::Not, body);
}

const Regex* Regexes::repeat(const Regex* body, u32 low, u32 high) {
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

const Regex* Regexes::shortest(const Regex* body) {
  if (body == nothing_) return nothing_;
  return body->nullable ? empty_ : unary(Kind::Shortest, body);
}

const Regex* Regexes::ahead(const Regex* rest) {
  if (rest == nothing_ || rest == anything_) return rest == nothing_ ? nothing_ : empty_;
  return unary(Kind::Ahead, rest);
}

const Regex::DfaState* Regexes::read_dfa(WordReader& reader) {
  const std::lock_guard lock(mutex_);
  const auto states = arena_.array<Regex::DfaState>(reader.count());
  for (Regex::DfaState& state : states) {
    state.final = reader.next();
    const auto moves = arena_.array<std::array<u32, 3>>(reader.count());
    for (auto& move : moves) {
      move = {reader.below(kMaxChar + 1), reader.below(kMaxChar + 1), reader.below(states.size())};
    }
    std::ranges::sort(moves);
    for (std::size_t i = 0; i < moves.size(); ++i) {
      WordReader::require(moves[i][0] <= moves[i][1] && (i == 0 || moves[i - 1][1] < moves[i][0]));
    }
    state.moves = moves;
  }
  return states.empty() ? nullptr : states.data();
}

const Regex* Regexes::read(std::string_view code, const Regex* alphabet) {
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
    kNumOps
  };
  WordReader reader(code);
  std::vector<const Regex*> nodes, parts;
  const auto node = [&] { return nodes[reader.below(nodes.size())]; };
  const auto spellable = [&](const Regex* regex) { return both({regex, repeat(alphabet, 0, kUnbounded)}); };
  const auto read_node = [&](u32 op) -> const Regex* {
    parts.clear();
    if (op >= kText && op <= kAnd) {
      for (u32 left = reader.count(); left > 0; --left) {
        const u32 character = op == kText ? reader.next() : 0;
        parts.push_back(op == kText ? common_chars(chars({{character, character}}), alphabet) : node());
        begin_question();  // reading is linear in the input, which has its own limit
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
        for (std::size_t i = parts.size(); i-- > 0; begin_question()) joined = concat(parts[i], joined);
        return joined;
      }
      case kUnion: return either(parts);
      case kAnd: return parts.empty() ? spellable(anything_) : both(parts);
      case kNot: return spellable(complement(node()));
      case kRepeat: {
        const Regex* body = node();
        const u32 low = reader.below(kUnbounded);
        return repeat(body, low, reader.next());
      }
      case kShortest: return shortest(node());
      case kAhead: return ahead(node());
      case kMultiple: return spellable(intern({Kind::Multiple, 0, std::max<u32>(reader.next(), 1)}));
      default: {
        const Regex::DfaState* dfa = read_dfa(reader);
        return dfa ? spellable(intern({Kind::Dfa, 0, 0, {}, {}, dfa})) : nothing_;
      }
    }
  };
  do {
    begin_question();
    nodes.push_back(read_node(reader.below(kNumOps)));
  } while (!reader.done());
  return nodes.back();
}

}  // namespace maskahead
