// Sets of small numbers: of a fixed size by value, and of any size as an array of 32-bit words.
#pragma once

#include <array>
#include <bit>

#include "support/counts.hpp"

namespace maskahead {

template <std::size_t Words>
struct Bits {
  std::array<u64, Words> words{};

  bool operator==(const Bits&) const = default;
  bool has(unsigned bit) const { return words[bit / 64] >> (bit % 64) & 1; }
  void add(unsigned bit) { words[bit / 64] |= u64{1} << (bit % 64); }
  bool any() const { return *this != Bits{}; }
  bool meets(const Bits& other) const {
    u64 shared = 0;
    for (std::size_t i = 0; i < Words; ++i) shared |= words[i] & other.words[i];
    return shared;
  }
  bool within(const Bits& other) const { return (*this & other) == *this; }
  Bits& operator|=(const Bits& other) {
    for (std::size_t i = 0; i < Words; ++i) words[i] |= other.words[i];
    return *this;
  }
  Bits operator|(Bits other) const { return other |= *this; }
  Bits operator&(Bits other) const {
    for (std::size_t i = 0; i < Words; ++i) other.words[i] &= words[i];
    return other;
  }
  Bits without(Bits other) const {
    for (std::size_t i = 0; i < Words; ++i) other.words[i] = words[i] & ~other.words[i];
    return other;
  }
  template <class Visit>
  void for_each(Visit visit) const {
    for (unsigned i = 0; i < Words; ++i) {
      for (u64 rest = words[i]; rest; rest &= rest - 1) {
        visit(static_cast<u8>(i * 64 + std::countr_zero(rest)));
      }
    }
  }
};
using ByteSet = Bits<4>;

inline bool has_bit(const u32* bits, u32 index) { return bits[index / 32] >> (index % 32) & 1; }
inline void set_bit(u32* bits, u32 index) { bits[index / 32] |= u32{1} << (index % 32); }
inline void clear_bit(u32* bits, u32 index) { bits[index / 32] &= ~(u32{1} << (index % 32)); }

}  // namespace maskahead
