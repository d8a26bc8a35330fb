// Integers, and counts that may be unbounded.
//
// Counts saturate one below kUnbounded, so a huge finite count never passes for an infinite one.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <stdexcept>

namespace maskahead {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;

inline constexpr u32 kUnbounded = 0xFFFFFFFF;

constexpr u32 saturate(u64 count) { return static_cast<u32>(std::min<u64>(count, kUnbounded - 1)); }
constexpr u32 plus(u32 a, u32 b) {
  return a == kUnbounded || b == kUnbounded ? kUnbounded : saturate(u64{a} + b);
}
constexpr u32 times(u32 a, u32 b) {
  if (a == 0 || b == 0) return 0;
  return a == kUnbounded || b == kUnbounded ? kUnbounded : saturate(u64{a} * b);
}
constexpr u32 minus(u32 a, u32 b) { return a == kUnbounded ? a : a - std::min(a, b); }

// The work for one question went past Limits.max_states.
struct LimitError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace maskahead
