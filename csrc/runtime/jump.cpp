#include "runtime/jump.hpp"

#include <ranges>

namespace maskahead {
namespace {

constexpr std::size_t kContextTokens = 4;  // how far, in tokens, a cut is taken to depend on its neighbours
constexpr std::size_t kMaxCutBytes = 2 << 20;  // the keys of a few thousand schemas

// No tokenizer joins a letter or digit to JSON's punctuation after it, so what came before does not matter.
// That keeps values out of the context, which is what lets a cut be used again.
bool is_break(char before, char after) {
  const char lower = static_cast<char>(before | 0x20);
  const bool is_word = (before >= '0' && before <= '9') || (lower >= 'a' && lower <= 'z');
  return is_word && std::string_view("\",:]}").find(after) != std::string_view::npos;
}

std::string key_of(const Forced& forced) {
  return std::to_string(forced.context.size()) + ':' + forced.context + forced.text;
}

}  // namespace

std::optional<Forced> find_forced(Matcher& matcher) {
  Forced forced{{}, matcher.forced_bytes()};
  const std::string& text = forced.text;
  if (text.empty() || (text.size() <= kContextTokens && matcher.can_span(text, 0))) return std::nullopt;
  const std::vector<u32> before = matcher.last_tokens(kContextTokens);
  for (const u32 token : std::views::reverse(before)) {
    const std::string_view piece = matcher.tokens().text(token);
    if (piece.empty() || is_break(piece.back(), (forced.context.empty() ? text : forced.context)[0])) break;
    forced.context.insert(0, piece);
  }
  return forced;
}

std::vector<u32> jump(Matcher& matcher, std::string_view text, std::span<const u32> cut) {
  std::vector<std::size_t> starts{0};
  for (const u32 token : cut) {
    assert(text.substr(starts.back()).starts_with(matcher.tokens().text(token)));
    starts.push_back(starts.back() + matcher.tokens().text(token).size());
  }
  std::size_t settled = starts[cut.size() - std::min(cut.size(), kContextTokens)];
  while (settled < starts.back() && !matcher.can_span(text, settled)) ++settled;
  std::size_t count = 0;
  while (count < cut.size() && starts[count + 1] <= settled && matcher.accept(cut[count])) ++count;
  return {cut.begin(), cut.begin() + static_cast<std::ptrdiff_t>(count)};
}

std::optional<std::vector<u32>> Cuts::find(const Forced& forced) {
  const std::string key = key_of(forced);
  const std::lock_guard lock(mutex_);
  const auto found = cuts_.find(key);
  return found == cuts_.end() ? std::nullopt : std::optional(found->second);
}

void Cuts::add(const Forced& forced, const std::vector<u32>& cut) {
  std::string key = key_of(forced);
  const std::lock_guard lock(mutex_);
  if (num_bytes_ > kMaxCutBytes) cuts_.clear(), num_bytes_ = 0;
  num_bytes_ += 128 + key.size() + cut.size() * sizeof(u32);
  cuts_.emplace(std::move(key), cut);
}

}  // namespace maskahead
