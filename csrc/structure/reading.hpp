// Reading JSON by value, inside arrays whose items must differ.
//
// A reading is how far the text of the outermost such array has come. It never changes, so items and
// histories share it. A rival is a part of an earlier item that the value being written could still turn out
// to equal. Once a value has no rival it never gets one again, because the grammar lets no key come twice.
//
// The text must be JSON, with one spelling for each string. Numbers are equal if they round to one float,
// unless both are integers in digits alone, which are read exactly. Values are compared by 64-bit hashes, so
// two that differ could be taken for equal, and never the other way round.
#pragma once

#include <optional>
#include <string_view>

#include "support/bitset.hpp"
#include "support/hashing.hpp"

namespace maskahead {

// Of an array, and of the `[` and the commas that the grammar has for it.
enum class Unique : u8 {
  No,
  Scarce,  // the values for its items may run out
  Ample,
};

struct Container;

struct Reading {
  enum class Phase : u8 { Between, AfterComma, String, Escape, Number, Word };

  const Container* in;              // the innermost that is open
  const Reading* before = nullptr;  // in a scalar or a key, the reading without its last `byte`
  u64 hash = 0;                     // equal for readings with the same future
  Phase phase = Phase::Between;
  u8 byte = 0;
  bool has_rival = false;
};

inline bool is_json_space(u8 byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }

// `after`, whose last byte was a `[`, with that array unique. It is null outside all such arrays.
const Reading* with_unique_array(const Reading* after, Unique unique, Arena& arena);
// Null if the byte closes the outermost array, and nothing if it makes an item equal to an earlier one.
std::optional<const Reading*> read_byte(const Reading& from, u8 byte, Arena& arena);
// Whether a grammar that can go on from here can surely do so without a repeat.
bool is_safe(const Reading* reading);
// Holds each byte after which there may still be a rival, or a repeat.
ByteSet rival_bytes(const Reading& reading);
inline bool in_scalar(const Reading& reading) { return reading.phase > Reading::Phase::AfterComma; }
inline bool in_string(const Reading& reading) {
  return reading.phase == Reading::Phase::String || reading.phase == Reading::Phase::Escape;
}

}  // namespace maskahead
