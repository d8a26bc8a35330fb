// The spans of one text, as a trie that is built while it is used (Giegerich, Kurtz and Stoye, 1999).
//
// A node stands for the places at which the characters read so far occur. Those are a range of one array,
// which is sorted by the next character when the node is first left. So a text costs time and room linear in
// its length before its first character is read, and only what is walked after that.
#pragma once

#include "support/arena.hpp"
#include "support/code_reader.hpp"
#include "terminals/regex.hpp"

namespace maskahead {

struct SpannedText {
  std::span<const u32> chars;
  std::span<const u32> to_end;  // for each place, the characters up to where a span may end, or kUnbounded
  const Regex* blank;           // the characters that may stand for a space,
  u32 max_blanks;               // and how many of them
};

struct Spans {
  const SpannedText* text;
  std::span<u32> starts;
  u32 depth;   // the characters read so far, which are the same from each of `starts`
  u32 code;    // the last of them
  u32 to_end;  // characters to the nearest end of a span. Every node has one
  bool is_sorted = false;
  std::span<Spans> children = {};
};

// Null if the text has no span that `alphabet` can spell. For both, the caller serializes uses of the arena.
Spans* read_spans(CodeReader& reader, const Regex* blank, const Regex* alphabet, Arena& arena);
// In the order of their characters.
std::span<Spans> children_of(Spans& node, Arena& arena);

}  // namespace maskahead
