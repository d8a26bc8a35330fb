#include "terminals/spelling.hpp"

namespace maskahead {
namespace {

constexpr std::pair<char, char> kShortEscapes[] = {
    {'"', '"'}, {'\\', '\\'}, {'/', '/'}, {'b', '\b'}, {'f', '\f'}, {'n', '\n'}, {'r', '\r'}, {'t', '\t'},
};
constexpr u32 kFirstOfSize[] = {0, 0, 0x80, 0x800, 0x10000};

int hex_value(u8 byte) {
  if (byte >= '0' && byte <= '9') return byte - '0';
  return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'f' ? (byte | 0x20) - 'a' + 10 : -1;
}

u32 from_surrogates(u32 high, u32 low) { return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00); }

// The characters whose UTF-8 needs only these bytes.
std::vector<CharRange> spellable_chars(const ByteSet& bytes) {
  std::vector<CharRange> ranges;
  const auto add = [&](u32 first, u32 last) {
    if (!ranges.empty() && ranges.back().last + 1 == first) {
      ranges.back().last = last;
    } else {
      ranges.push_back({first, last});
    }
  };
  for (u32 code = 0; code < 0x80; ++code) {
    if (bytes.has(code)) add(code, code);
  }
  const u64 last_bytes = bytes.words[2];
  for (u32 block = 0x80; block <= kMaxChar; block += 64) {
    const u32 size = 2 + (block >= 0x800) + (block >= 0x10000);
    bool usable = bytes.has((0xFF00 >> size & 0xFF) | block >> 6 * (size - 1));
    for (u32 i = 1; i + 1 < size; ++i) usable = usable && bytes.has(0x80 | (block >> 6 * i & 0x3F));
    if (usable && last_bytes == ~u64{0}) {
      add(block, block + 63);
    } else if (usable) {
      Bits<1>{{last_bytes}}.for_each([&](u8 low) { add(block + low, block + low); });
    }
  }
  return ranges;
}

// The characters that a half-read one may still turn out to be: up to two ranges.
std::array<CharRange, 2> candidates(const StateKey& key) {
  constexpr CharRange kNone{1, 0};
  if (key.phase == Phase::Backslash) return {{{0, kMaxChar}, kNone}};
  if (key.phase == Phase::Utf8) {
    const u32 last = key.value + (1u << 6 * key.left) - 1;
    return {{{std::max(key.value, kFirstOfSize[key.size]), std::min(last, kMaxChar)}, kNone}};
  }
  const u32 first = key.value & 0xFFFF, last = first + (1u << 4 * std::min<u32>(key.left, 4)) - 1;
  if (key.phase == Phase::LowHex) {
    if (last < 0xDC00 || first > 0xDFFF) return {{kNone, kNone}};
    const u32 high = key.value >> 16;
    return {
        {{from_surrogates(high, std::max(first, 0xDC00u)), from_surrogates(high, std::min(last, 0xDFFFu))},
         kNone}};
  }
  if (last < 0xD800 || first > 0xDBFF) return {{{first, last}, kNone}};
  return {{{first, last},
           {from_surrogates(std::max(first, 0xD800u), 0xDC00),
            from_surrogates(std::min(last, 0xDBFFu), 0xDFFF)}}};
}

Alphabet make_alphabet(Spelling spelling, const Regex* utf8, const ByteSet& bytes, Algebra& algebra) {
  const auto all_in_use = [&](std::string_view text) {
    return std::ranges::all_of(text, [&](u8 b) { return bytes.has(b); });
  };
  const auto unite = [&](const Regex* a, const Regex* b) {
    std::vector<CharRange> ranges(a->ranges.begin(), a->ranges.end());
    ranges.insert(ranges.end(), b->ranges.begin(), b->ranges.end());
    return algebra.chars(std::move(ranges));
  };
  const Regex* raw = utf8;
  std::vector<CharRange> shorts, hexes;
  if (spelling != Spelling::Text) {
    raw = algebra.common_chars(utf8,
                               algebra.chars({{0x20, '"' - 1}, {'"' + 1, '\\' - 1}, {'\\' + 1, kMaxChar}}));
    for (const auto& [letter, code] : kShortEscapes) {
      if (bytes.has('\\') && bytes.has(letter) && (letter != '/' || spelling == Spelling::Json)) {
        shorts.push_back({static_cast<u32>(code), static_cast<u32>(code)});
      }
    }
    if (all_in_use("\\u0123456789abcdef")) {
      hexes = {{0, 7}, {0xB, 0xB}, {0xE, 0x1F}};
      if (spelling != Spelling::JsonPlain) {
        hexes.push_back({spelling == Spelling::Json ? 0u : 0x80u, kMaxChar});
      }
    }
  }
  const Regex *short_escaped = algebra.chars(shorts), *hex_escaped = algebra.chars(hexes);
  const Regex* escaped = unite(short_escaped, hex_escaped);
  const Regex* wide =
      algebra.common_chars(raw, algebra.chars({std::begin(kWideChars), std::end(kWideChars)}));
  return {raw, short_escaped, hex_escaped, escaped, unite(raw, escaped), wide};
}

}  // namespace

Alphabets make_alphabets(const ByteSet& loose_bytes, std::span<const u32> whole_chars, Algebra algebra) {
  std::vector<CharRange> ranges = spellable_chars(loose_bytes);
  for (const u32 code : whole_chars) ranges.push_back({code, code});
  const Regex* utf8 = algebra.chars(std::move(ranges));
  Alphabets alphabets;
  for (u8 spelling = 0; spelling < alphabets.size(); ++spelling) {
    alphabets[spelling] = make_alphabet(Spelling{spelling}, utf8, loose_bytes, algebra);
  }
  return alphabets;
}

std::pair<u8, u8> Decoder::candidate_bytes(Phase phase) {
  if (phase == Phase::Boundary) return {0, 0xF4};
  return phase == Phase::Utf8 || phase == Phase::SkipUtf8 ? std::pair<u8, u8>{0x80, 0xBF}
                                                          : std::pair<u8, u8>{'"', 'u'};
}

const Regex* Decoder::rest_of(const StateKey& key) {
  switch (key.phase) {
    case Phase::Open:
    case Phase::Boundary:
    case Phase::End: return key.regex;
    case Phase::SkipUtf8:
    case Phase::SkipHex: return algebra_.concat(algebra_.any_char(), key.regex);
    default: break;
  }
  const Regex* allowed = key.phase == Phase::Utf8        ? alphabet_.raw
                         : key.phase == Phase::Backslash ? alphabet_.escaped
                                                         : alphabet_.hex_escaped;
  const Moves moves = algebra_.moves(key.regex);
  std::vector<const Regex*> targets;
  for (auto [first, last] : candidates(key)) {
    while (first <= last) {
      const Move& move = move_for(moves, first);
      if (meets(allowed, first, std::min(last, move.last))) targets.push_back(move.to);
      first = move.last + 1;
    }
  }
  return algebra_.concat(algebra_.any_char(), algebra_.either(std::move(targets)));
}

StateKey Decoder::after_char(const StateKey& from, u32 code, const Regex* allowed) {
  if (code > kMaxChar) return {};
  const Regex* to = move_for(algebra_.moves(from.regex), code).to;
  if (to == algebra_.nothing() || !meets(allowed, code, code)) return {};
  return {to, 0, Phase::Boundary, from.spelling};
}

// Where all the characters still possible lead the same way, forgets which one it is. Otherwise free
// text alone would need a state for every prefix of every character.
StateKey Decoder::within_char(const StateKey& partial, u32 block_size, const Regex* allowed, Phase skip) {
  const auto [range, astral] = candidates(partial);
  if (astral.first <= astral.last) return partial;
  if (range.first > range.last) return {};
  const Move& move = move_for(algebra_.moves(partial.regex), range.first);
  if (move.last < range.last) return partial;
  if (move.to == algebra_.nothing()) return {};
  const auto covering = std::ranges::lower_bound(allowed->ranges, range.first, {}, &CharRange::last);
  // An escaped control character has one spelling unless all are allowed, so its digits must be looked at.
  if (range.first < 0x80 && partial.spelling != Spelling::Json) return partial;
  const bool whole = range.last - range.first + 1 == block_size && covering != allowed->ranges.end() &&
                     covering->first <= range.first && range.last <= covering->last;
  return whole ? StateKey{move.to, 0, skip, partial.spelling, partial.left} : partial;
}

StateKey Decoder::after_boundary(const StateKey& from, u8 byte) {
  if (from.spelling != Spelling::Text && byte == '"') {
    return from.regex->nullable ? StateKey{algebra_.empty(), 0, Phase::End, Spelling::Json} : StateKey{};
  }
  if (from.spelling != Spelling::Text && byte == '\\') {
    return {from.regex, 0, Phase::Backslash, from.spelling};
  }
  if (byte < 0x80) return after_char(from, byte, alphabet_.raw);
  if (byte < 0xC2) return {};
  const u8 size = static_cast<u8>(std::countl_one(byte)), left = size - 1;
  const u32 value = (byte & (0x7Fu >> size)) << 6 * left;
  return within_char({from.regex, value, Phase::Utf8, from.spelling, left, size}, 1u << 6 * left,
                     alphabet_.raw, Phase::SkipUtf8);
}

StateKey Decoder::after_hex(const StateKey& from, u8 byte) {
  StateKey next = from;
  --next.left;
  if (from.left > 4) return byte == (from.left == 6 ? '\\' : 'u') ? next : StateKey{};
  const int digit = hex_value(byte);
  if (digit < 0) return {};
  next.value |= static_cast<u32>(digit) << 4 * next.left;
  const Regex* allowed = alphabet_.hex_escaped;
  if (next.left > 0) return within_char(next, 1u << 4 * next.left, allowed, Phase::SkipHex);
  if (from.phase == Phase::LowHex) {
    const CharRange range = candidates(next)[0];
    return range.first == range.last ? after_char(from, range.first, allowed) : StateKey{};
  }
  if (next.value >= 0xD800 && next.value <= 0xDBFF) {
    return {from.regex, next.value << 16, Phase::LowHex, from.spelling, 6};
  }
  const bool second_spelling =
      from.spelling != Spelling::Json && next.value < 0x80 && byte >= 'A' && byte <= 'F';
  return second_spelling ? StateKey{} : after_char(from, next.value, allowed);
}

StateKey Decoder::after_byte(const StateKey& from, u8 byte) {
  StateKey next = from;
  switch (from.phase) {
    case Phase::Open:
      return byte == '"' ? StateKey{from.regex, 0, Phase::Boundary, from.spelling} : StateKey{};
    case Phase::Boundary: return after_boundary(from, byte);
    case Phase::Utf8:
      if (!is_continuation(byte)) return {};
      --next.left;
      next.value |= (byte & 0x3Fu) << 6 * next.left;
      if (next.left == 0) return after_char(from, next.value, alphabet_.raw);
      return within_char(next, 1u << 6 * next.left, alphabet_.raw, Phase::SkipUtf8);
    case Phase::Backslash:
      for (const auto& [letter, code] : kShortEscapes) {
        if (byte == letter) return after_char(from, static_cast<u32>(code), alphabet_.short_escaped);
      }
      return byte == 'u' ? StateKey{from.regex, 0, Phase::Hex, from.spelling, 4} : StateKey{};
    case Phase::Hex:
    case Phase::LowHex: return after_hex(from, byte);
    case Phase::SkipUtf8:
    case Phase::SkipHex:
      if (from.phase == Phase::SkipUtf8 ? !is_continuation(byte) : hex_value(byte) < 0) return {};
      if (--next.left == 0) next.phase = Phase::Boundary;
      return next;
    default: return {};
  }
}

}  // namespace maskahead
