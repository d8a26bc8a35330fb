// Reads the 32-bit words that grammars/ir/program.py writes. No input makes it read out of bounds.
#pragma once

#include <cstring>
#include <string_view>

#include "support/counts.hpp"

namespace maskahead {

class CodeReader {
 public:
  explicit CodeReader(std::string_view bytes) : bytes_(bytes) {}

  bool done() const { return bytes_.empty(); }
  u32 next() {
    require(bytes_.size() >= 4);
    u32 word;
    std::memcpy(&word, bytes_.data(), 4);
    bytes_.remove_prefix(4);
    return word;
  }
  u32 below(std::size_t bound) {
    const u32 word = next();
    require(word < bound);
    return word;
  }
  // The length of a list that follows.
  u32 count() { return below(bytes_.size() / 4); }
  static void require(bool holds) {
    if (!holds) throw std::invalid_argument("the grammar's program is malformed");
  }

 private:
  std::string_view bytes_;
};

}  // namespace maskahead
