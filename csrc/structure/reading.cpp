#include "structure/reading.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string>

#include "support/long_work.hpp"

namespace maskahead {
namespace {

using Phase = Reading::Phase;

struct Value;

struct Entry {
  const Entry* before;
  std::string_view key;  // with its quotes; empty in an array
  const Value* value;
};

struct Value {
  u8 kind;                  // its first byte, and '0' for any number
  bool is_rounded = false;  // it holds a number that is too large for a float to tell from the next integer
  u64 hash = 0, integers = 0;  // with its numbers as floats, and of the digits of those that are that large
  std::string_view text = {};
  double number = 0, mantissa = 0;
  std::span<const Entry> entries = {};

  bool operator==(const Value& other) const {
    return hash == other.hash && (is_rounded || other.is_rounded || integers == other.integers);
  }
  const Value* find(std::string_view key, std::size_t index) const {
    if (kind == '[') return index < entries.size() ? entries[index].value : nullptr;
    const auto found = std::ranges::find(entries, key, &Entry::key);
    return found == entries.end() ? nullptr : found->value;
  }
};

}  // namespace

struct Container {
  const Container* parent;
  u8 kind;
  Unique unique = Unique::No;
  bool has_rival = false;  // as a whole, in an array further out
  u32 size = 0;
  const Entry* last = nullptr;
  std::string_view key = {};  // of the value that comes now
  u64 sum = 0, hash = 0;      // of its entries, in any order if they have keys; and of all that is open

  bool wants_key() const { return kind == '{' && key.empty(); }
};

namespace {

// A number, or the beginning of one, as 0.digits times a power of ten.
struct Numeral {
  explicit Numeral(std::string_view text) : negative(text.starts_with('-')) {
    const std::size_t mark = std::min(text.find_first_of("eE"), text.size());
    has_exponent = mark < text.size();
    for (const char c : text.substr(negative, mark - negative)) {
      has_point |= c == '.';
      if (c == '.') continue;
      if (c != '0' || !digits.empty()) digits += c;
      power -= has_point;
    }
    power += static_cast<long>(digits.size());
    if (has_exponent)
      power += std::clamp(std::atol(std::string(text.substr(mark + 1)).c_str()), -9999L, 9999L);
  }

  // Without a point, which would depend on the locale.
  static double scaled(const std::string& digits, long power) {
    const long exponent = power - static_cast<long>(digits.size());
    return std::strtod(("0" + digits + "e" + std::to_string(exponent)).c_str(), nullptr);
  }
  double value() const { return digits.empty() ? 0 : (negative ? -1 : 1) * scaled(digits, power); }
  double mantissa() const { return scaled(digits.substr(0, 20), 0); }

  bool negative, has_point = false, has_exponent = false;
  std::string digits;
  long power = 0;
};

// The numbers that a numeral could still become, and a few more.
class Reach {
 public:
  explicit Reach(std::string_view text) : numeral_(text), low_(numeral_.mantissa()), high_(low_) {
    if (!numeral_.has_exponent) high_ += std::pow(10.0, -static_cast<double>(numeral_.digits.size()));
  }

  bool has(const Value& other) const {
    constexpr double kRounding = 1e-15;
    if (other.kind != '0') return false;
    if (other.number == 0) return numeral_.digits.empty();
    if (numeral_.negative != (other.number < 0)) return false;
    if (numeral_.digits.empty() || !std::isnormal(other.number)) return true;
    return std::ranges::any_of(std::array{0.1, 1.0, 10.0}, [&](double scale) {
      return low_ - kRounding <= scale * other.mantissa && scale * other.mantissa <= high_ + kRounding;
    });
  }

 private:
  Numeral numeral_;
  double low_, high_;
};

std::string text_of(const Reading& reading) {
  std::string text;
  for (const Reading* each = &reading; each; each = each->before) text += static_cast<char>(each->byte);
  std::ranges::reverse(text);
  return text;
}

std::string_view kept(const std::string& text, Arena& arena) {
  return {arena.copy(text, 1).data(), text.size()};
}

bool begins_like(const Container& open, const Value& other) {
  if (other.kind != open.kind || other.entries.size() < open.size) return false;
  u32 index = open.size;
  for (const Entry* entry = open.last; entry; entry = entry->before) {
    const Value* theirs = other.find(entry->key, --index);
    if (!theirs || !(*theirs == *entry->value)) return false;
  }
  return true;
}

// Calls `test` with each rival of `innermost` itself, until that returns true.
template <class Test>
bool any_rival_of(const Container& innermost, Test test) {
  auto& path = scratch<std::vector<const Container*>>();
  path.clear();
  Effort effort(1024);
  for (const Container* open = &innermost; open->parent && open->has_rival; open = open->parent) {
    path.push_back(open);
    if (open->parent->unique == Unique::No) continue;
    for (const Entry* item = open->parent->last; item; item = item->before, effort.add(1)) {
      const Value* other = item->value;
      for (std::size_t i = path.size(); other && i-- > 0;) {
        other = !begins_like(*path[i], *other) ? nullptr
                : i                            ? other->find(path[i]->key, path[i]->size)
                                               : other;
      }
      if (other && test(*other)) return true;
    }
  }
  return false;
}

// The same for the value that comes now in `open`.
template <class Test>
bool any_rival_in(const Container& open, Test test) {
  for (const Entry* item = open.last; item && open.unique != Unique::No; item = item->before) {
    if (test(*item->value)) return true;
  }
  return any_rival_of(open, [&](const Value& other) {
    const Value* inner = other.find(open.key, open.size);
    return inner && test(*inner);
  });
}

// The same for the text of the key or the scalar that comes now.
template <class Test>
bool any_rival_text(const Container& open, Test test) {
  if (!open.wants_key()) return any_rival_in(open, [&](const Value& other) { return test(other.text); });
  return any_rival_of(
      open, [&](const Value& other) { return std::ranges::any_of(other.entries, test, &Entry::key); });
}

const Reading* between(Container open, Arena& arena) {
  open.has_rival =
      any_rival_of(open, [&](const Value& other) { return open.key.empty() || other.find(open.key, 0); });
  open.hash =
      hash_range(hash_of(open.parent ? open.parent->hash : 0, open.kind, open.unique, open.sum), open.key);
  return arena.make<Reading>(
      Reading{.in = arena.make<Container>(open), .hash = open.hash, .has_rival = open.has_rival});
}

// Null for a repeat.
const Reading* after_value(Container open, const Value& value, bool has_rival, Arena& arena) {
  for (const Entry* item = open.last; item && has_rival && open.unique != Unique::No; item = item->before) {
    if (*item->value == value) return nullptr;
  }
  open.last = arena.make<Entry>(open.last, open.key, arena.make<Value>(value));
  open.sum += hash_range(hash_of(open.kind == '[' ? open.size : 0, value.hash, 1), open.key);
  ++open.size, open.key = {};
  return between(open, arena);
}

const Reading* after_scalar(const Reading& last, Arena& arena) {
  Container open = *last.in;
  const std::string_view text = kept(text_of(last), arena);
  if (open.wants_key()) return open.key = text, between(open, arena);
  Value value{.kind = static_cast<u8>(text[0]), .hash = hash_range(0, text), .text = text};
  if (last.phase == Phase::Number) {
    const Numeral numeral(text);
    value.kind = '0', value.number = numeral.value(), value.mantissa = numeral.mantissa();
    if (std::abs(value.number) >= 0x1p53) {
      value.is_rounded = numeral.has_point || numeral.has_exponent, value.integers = value.hash;
    }
    value.hash = hash_of('0', std::bit_cast<u64>(value.number), 1);
  }
  return after_value(open, value, last.has_rival, arena);
}

const Reading* after_container(const Container& closed, Arena& arena) {
  Value value{.kind = closed.kind, .hash = hash_of(closed.kind, closed.sum, 1)};
  const auto entries = arena.array<Entry>(closed.size);
  u32 index = closed.size;
  for (const Entry* entry = closed.last; entry; entry = entry->before) {
    entries[--index] = *entry;
    value.is_rounded |= entry->value->is_rounded;
    value.integers += hash_range(hash_of(closed.kind == '[' ? index : 0, entry->value->integers), entry->key);
  }
  value.entries = entries;
  return after_value(*closed.parent, value, closed.has_rival, arena);
}

// One more byte of a key or a scalar, or its first.
const Reading* one_more(const Reading& from, Phase phase, u8 byte, Arena& arena) {
  Reading next{from.in,       in_scalar(from) ? &from : nullptr, hash_of(from.hash, byte), phase, byte,
               from.has_rival};
  if (next.has_rival && phase == Phase::Number) {
    const std::string text = text_of(next);
    const Reach reach(text);
    next.has_rival = any_rival_in(*from.in, [&](const Value& other) { return reach.has(other); });
    // Past the digits that a float has, countless numerals are one number.
    if (const Numeral numeral(text);
        numeral.digits.size() > 15 && numeral.has_point && !numeral.has_exponent) {
      const double most = Numeral::scaled(numeral.digits + std::string(64, '9'), numeral.power);
      if (most == std::abs(numeral.value()))
        next.hash = hash_of(from.in->hash, std::bit_cast<u64>(numeral.value()));
    }
  } else if (next.has_rival) {
    const std::string text = text_of(next);
    next.has_rival =
        any_rival_text(*from.in, [&](std::string_view other) { return other.starts_with(text); });
  }
  return arena.make<Reading>(next);
}

std::optional<const Reading*> unless_repeat(const Reading* reading) {
  return reading ? std::optional(reading) : std::nullopt;
}

std::optional<const Reading*> read_outside_scalars(const Reading& from, u8 byte, Arena& arena) {
  const Container& open = *from.in;
  if (is_json_space(byte) || byte == ':') return &from;
  switch (byte) {
    case ',':
      return arena.make<Reading>(&open, nullptr, hash_of(from.hash, byte), Phase::AfterComma, u8{0},
                                 from.has_rival || open.unique != Unique::No);
    case '[':
    case '{': return between({.parent = &open, .kind = byte, .has_rival = from.has_rival}, arena);
    case ']':
    case '}': return open.parent ? unless_repeat(after_container(open, arena)) : nullptr;
    case '"': return one_more(from, Phase::String, byte, arena);
    default: return one_more(from, byte <= '9' ? Phase::Number : Phase::Word, byte, arena);
  }
}

}  // namespace

const Reading* with_unique_array(const Reading* after, Unique unique, Arena& arena) {
  Container open = after ? *after->in : Container{.parent = nullptr, .kind = '['};
  open.unique = unique;
  return between(open, arena);
}

std::optional<const Reading*> read_byte(const Reading& from, u8 byte, Arena& arena) {
  switch (from.phase) {
    case Phase::Escape: return one_more(from, Phase::String, byte, arena);
    case Phase::String: {
      const Reading* next = one_more(from, byte == '\\' ? Phase::Escape : Phase::String, byte, arena);
      return unless_repeat(byte == '"' ? after_scalar(*next, arena) : next);
    }
    case Phase::Word: {  // only the last letter of true, false or null is an e, or repeats the one before
      const Reading* next = one_more(from, Phase::Word, byte, arena);
      return unless_repeat(byte == 'e' || byte == from.byte ? after_scalar(*next, arena) : next);
    }
    case Phase::Number: {
      if (!is_json_space(byte) && byte != ',' && byte != ']' && byte != '}') {
        return one_more(from, Phase::Number, byte, arena);
      }
      const Reading* after = after_scalar(from, arena);
      return after ? read_outside_scalars(*after, byte, arena) : std::nullopt;
    }
    default: return read_outside_scalars(from, byte, arena);
  }
}

bool is_safe(const Reading* reading) {
  if (!reading || !reading->has_rival) return true;
  return reading->phase == Phase::AfterComma && reading->in->unique == Unique::Ample;
}

ByteSet rival_bytes(const Reading& reading) {
  ByteSet bytes;
  if (!in_string(reading)) return bytes.words.fill(~u64{0}), bytes;
  const std::string text = text_of(reading);
  any_rival_text(*reading.in, [&](std::string_view other) {
    if (other.size() > text.size() && other.starts_with(text)) bytes.add(static_cast<u8>(other[text.size()]));
    return false;
  });
  return bytes;
}

}  // namespace maskahead
