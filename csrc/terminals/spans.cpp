#include "terminals/spans.hpp"

#include <numeric>

namespace maskahead {
namespace {

// Beside a character, as grammars/ir/rx.py has them.
constexpr u32 kMayBegin = 1u << 30, kMayEnd = 1u << 31;
constexpr u32 kNoChar = kMaxChar + 1;  // past the text, or one that cannot be spelled

// A radix sort where there are many, which keeps a long text linear.
void sort_by_next(std::span<u32> starts, const u32* next) {
  if (starts.size() < 256) {
    std::ranges::sort(starts, {}, [&](u32 start) { return next[start]; });
    return;
  }
  u32 any_bits = 0;
  for (const u32 start : starts) any_bits |= next[start];
  std::vector<u32> sorted(starts.size());
  for (u32 shift = 0; any_bits >> shift; shift += 7) {
    std::array<u32, 129> offsets{};
    for (const u32 start : starts) ++offsets[(next[start] >> shift & 127) + 1];
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    for (const u32 start : starts) sorted[offsets[next[start] >> shift & 127]++] = start;
    std::ranges::copy(sorted, starts.begin());
  }
}

}  // namespace

Spans* read_spans(CodeReader& reader, const Regex* blank, const Regex* alphabet, Arena& arena) {
  const u32 max_blanks = reader.below(kUnbounded), size = reader.count();
  const auto chars = arena.array<u32>(size + 1), to_end = arena.array<u32>(size + 1);
  std::vector<u32> starts;
  to_end[0] = kUnbounded, chars[size] = kNoChar;
  for (u32 at = 0; at < size; ++at) {
    const u32 word = reader.next(), code = word & (kMayBegin - 1);
    const bool is_spelled =
        code == ' ' ? max_blanks > 0 && !blank->ranges.empty() : meets(alphabet, code, code);
    chars[at] = is_spelled ? code : kNoChar;
    to_end[at + 1] = word & kMayEnd ? 0 : kUnbounded;
    if (word & kMayBegin) starts.push_back(at);
  }
  for (u32 at = size; at-- > 0;) {
    if (to_end[at] != 0 && chars[at] != kNoChar) to_end[at] = plus(to_end[at + 1], 1);
  }
  u32 nearest = kUnbounded;
  for (const u32 start : starts) {
    if (chars[start] != kNoChar) nearest = std::min(nearest, plus(to_end[start + 1], 1));
  }
  if (nearest == kUnbounded) return nullptr;
  const SpannedText* text = arena.make<SpannedText>(chars, to_end, blank, max_blanks);
  return arena.make<Spans>(text, arena.copy(starts), 0u, kNoChar, nearest);
}

std::span<Spans> children_of(Spans& node, Arena& arena) {
  if (node.is_sorted) return node.children;
  const u32* next = node.text->chars.data() + node.depth;
  sort_by_next(node.starts, next);
  std::vector<Spans> children;
  for (std::size_t first = 0, end = 0; first < node.starts.size(); first = end) {
    const u32 code = next[node.starts[first]];
    if (code == kNoChar) break;
    u32 to_end = kUnbounded;
    for (; end < node.starts.size() && next[node.starts[end]] == code; ++end) {
      to_end = std::min(to_end, node.text->to_end[node.starts[end] + node.depth + 1]);
    }
    if (to_end == kUnbounded) continue;
    children.push_back({node.text, node.starts.subspan(first, end - first), node.depth + 1, code, to_end});
  }
  assert(node.to_end == 0 || !children.empty());
  node.is_sorted = true;
  return node.children = arena.copy(children);
}

}  // namespace maskahead
