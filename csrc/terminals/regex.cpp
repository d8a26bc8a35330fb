#include "terminals/regex.hpp"

#include "terminals/spans.hpp"

namespace maskahead {
namespace {

using Kind = Regex::Kind;

bool is_any_repeat(const Regex* regex, const Regex* any_char) {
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
  std::vector<std::pair<u32, u32>> intervals;
  for (const Regex* arm : arms) {
    if (arm->lengths.any_sure()) intervals.emplace_back(arm->lengths.sure_min, arm->lengths.sure_max);
  }
  std::ranges::sort(intervals);
  all.sure_max = all.sure_min;
  for (const auto& [first, last] : intervals) {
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
      if (parts.size() == 2 && (is_any_repeat(parts[0], any_char) || is_any_repeat(parts[1], any_char))) {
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
    case Kind::Multiple: regex.nullable = regex.state == 0; break;
    case Kind::Dfa: regex.nullable = regex.dfa[regex.state].final; break;
    case Kind::Spans: {
      const u32 nearest = regex.spans->to_end;
      regex.nullable = nearest == 0, lengths = {nearest, kUnbounded, nearest, nearest};
      break;
    }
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

}  // namespace

Regexes::Regexes(u32 max_states) : max_states_(max_states) {
  nothing_ = intern({Kind::Nothing});
  empty_ = intern({Kind::Empty});
  any_char_ = intern({.kind = Kind::Chars, .ranges = kScalars});
  anything_ = intern({Kind::Repeat, 0, kUnbounded, {&any_char_, 1}});
}

const Regex* Regexes::intern(const RegexKey& key) {
  u64 hash = hash_range(hash_of(key.kind, key.low ^ key.state, key.high ^ key.modulus, key.dfa), key.parts);
  if (key.spans) hash = hash_of(hash, key.spans);
  for (const CharRange& range : key.ranges) hash = hash_of(hash, range.first, range.last);
  const auto same = [&](const Regex& other) {
    return other.kind == key.kind && other.low == key.low && other.high == key.high && other.dfa == key.dfa &&
           other.modulus == key.modulus && other.state == key.state && other.spans == key.spans &&
           std::ranges::equal(other.parts, key.parts) && std::ranges::equal(other.ranges, key.ranges);
  };
  if (const Regex* known = table_.find(hash, same)) return known;
  const std::lock_guard lock(mutex_);
  if (const Regex* known = table_.find(hash, same)) return known;
  Regex* regex = arena_.make<Regex>(key, hash, num_regexes_++);
  regex->parts = arena_.copy(key.parts);
  regex->ranges = arena_.copy(key.ranges);
  analyse(*regex, any_char_);
  assert(!regex->lengths.any_sure() ||
         (regex->lengths.min <= regex->lengths.sure_min && regex->lengths.sure_max <= regex->lengths.max));
  return table_.insert(regex, arena_);
}

}  // namespace maskahead
