// Jumping over forced text: the tokens that `Matcher.forced_tokens()` gives, found without the GIL.
//
// Only the tokenizer can cut text into tokens, and only Python can call it. So a jump is in two halves, and
// the cuts that came back between them are remembered.
#pragma once

#include <optional>
#include <unordered_map>

#include "runtime/matcher.hpp"

namespace maskahead {

// Text that must come next, and as much of the text before it as could change how it is cut.
struct Forced {
  std::string context, text;
};

// Nothing, if no token can come of it however it is cut.
std::optional<Forced> find_forced(Matcher& matcher);
// Accepts and returns the tokens of `cut` that no longer token could replace. `cut` spells a prefix of
// `text`.
std::vector<u32> jump(Matcher& matcher, std::string_view text, std::span<const u32> cut);

class Cuts {
 public:
  std::optional<std::vector<u32>> find(const Forced& forced);
  void add(const Forced& forced, const std::vector<u32>& cut);

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::vector<u32>> cuts_;
  std::size_t num_bytes_ = 0;
};

}  // namespace maskahead
