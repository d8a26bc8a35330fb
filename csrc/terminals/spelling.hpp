// How characters are written as bytes: UTF-8, and the quotes and escapes of a JSON string.
//
// Escapes are decoded before the regex sees them, so a pattern, its complement and its length all speak of
// the string's value.
#pragma once

#include "terminals/algebra.hpp"

namespace maskahead {

enum class Spelling : u8 { Text, Json, JsonPlainAscii, JsonPlain };

enum class Phase : u8 {
  Dead,
  Open,       // before the opening quote
  Boundary,   // between characters
  Utf8,       // `left` bytes short of a character from `value` on, whose encoding has `size` bytes
  Backslash,  // after a backslash
  Hex,        // `left` bytes short of a \u escape from `value` on
  LowHex,     // the same, in the second escape of a surrogate pair
  SkipUtf8,   // `left` bytes short of a character that makes no difference: `regex` is what follows it
  SkipHex,    // the same, with digits
  End,        // after the closing quote
};

struct StateKey {
  const Regex* regex = nullptr;
  u32 value = 0;  // the character, or pair of surrogates, with zeros for what has not been read yet
  Phase phase = Phase::Dead;
  Spelling spelling = Spelling::Text;
  u8 left = 0, size = 0;  // bytes of the character: still to come, and in all
  bool operator==(const StateKey&) const = default;
};

// The characters that a spelling can write with a vocabulary's bytes, by way of writing them.
struct Alphabet {
  const Regex *raw, *short_escaped, *hex_escaped, *escaped, *all, *wide;
};
using Alphabets = std::array<Alphabet, 4>;  // by spelling

Alphabets make_alphabets(const ByteSet& loose_bytes, std::span<const u32> whole_chars, Algebra algebra);

// For the keys of one spelling.
class Decoder {
 public:
  Decoder(Algebra& algebra, const Alphabet& alphabet) : algebra_(algebra), alphabet_(alphabet) {}

  // The first and last byte that could come next.
  static std::pair<u8, u8> candidate_bytes(Phase phase);
  // In Phase::Dead if the byte cannot come. A key in any other phase may still prove to have no end.
  StateKey after_byte(const StateKey& from, u8 byte);
  // A regex with the lengths of what is left, counting a character that has begun.
  const Regex* rest_of(const StateKey& key);

 private:
  StateKey after_boundary(const StateKey& from, u8 byte);
  StateKey after_hex(const StateKey& from, u8 byte);
  StateKey after_char(const StateKey& from, u32 code, const Regex* allowed);
  StateKey within_char(const StateKey& partial, u32 block_size, const Regex* allowed, Phase skip);

  Algebra& algebra_;
  const Alphabet& alphabet_;
};

}  // namespace maskahead
