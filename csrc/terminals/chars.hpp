// Characters: ranges of code points, UTF-8, and the coarse classes that sum up many tokens at once.
#pragma once

#include <string_view>

#include "support/bitset.hpp"

namespace maskahead {

inline constexpr u32 kMaxChar = 0x10FFFF;

// One bit for each ASCII character from 2 up. Bit kWide stands for all ordinary characters beyond ASCII,
// and bit kOdd for everything that no shortcut covers: broken UTF-8, and the rare characters that common
// classes leave out (`.` omits U+2028, `\S` the Unicode spaces).
using Classes = Bits<2>;
inline constexpr unsigned kOdd = 0;
inline constexpr unsigned kWide = 1;

struct CharRange {
  u32 first, last;
  bool operator==(const CharRange&) const = default;
};
inline constexpr CharRange kScalars[] = {{0, 0xD7FF}, {0xE000, kMaxChar}};  // all but the surrogates
inline constexpr CharRange kWideChars[] = {
    {0xA1, 0x167F},   {0x1681, 0x1FFF}, {0x200B, 0x2027}, {0x202A, 0x202E},  {0x2030, 0x205E},
    {0x2060, 0x2FFF}, {0x3001, 0xD7FF}, {0xE000, 0xFEFE}, {0xFF00, 0x1FFFF},
};

// Bytes beyond ASCII count as wide here: only a whole token can tell that they are odd.
constexpr unsigned class_of(u8 byte) { return byte >= 0x80 ? kWide : byte <= kWide ? kOdd : byte; }
constexpr bool is_continuation(u8 byte) { return (byte & 0xC0) == 0x80; }

// Takes the first character off `text`, or if that is broken, one byte, and then returns kUnbounded.
inline u32 take_char(std::string_view& text) {
  const u8 lead = text[0];
  const std::size_t size = lead < 0x80 ? 1 : std::countl_one(lead);
  u32 code = lead < 0x80 ? lead : lead & (0x7F >> std::min<std::size_t>(size, 7));
  bool whole = size <= std::min<std::size_t>(4, text.size());
  for (std::size_t i = 1; whole && i < size; ++i) {
    whole = is_continuation(text[i]);
    code = code << 6 | (text[i] & 0x3F);
  }
  whole =
      whole && !is_continuation(lead) && size == 1u + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text.remove_prefix(whole ? size : 1);
  return whole ? code : kUnbounded;
}

}  // namespace maskahead
