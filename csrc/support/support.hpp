// Building blocks that the whole core shares: counts, bit sets, an arena, and an interning table.
//
// Everything cached lives in an arena and never moves, so a pointer is an identity. Readers take no
// lock: an object is complete before a release store publishes it, and is never changed afterwards
// except through its atomic members.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <span>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <unordered_set>
#include <vector>

namespace maskahead {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;

// Counts saturate one below kUnbounded, so a huge finite count never passes for an infinite one.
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

template <class T>
u64 hash_word(T value) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<std::uintptr_t>(value);
  } else {
    return static_cast<u64>(value);
  }
}

template <class... Ts>
u64 hash_of(Ts... values) {
  u64 hash = 0x2545F4914F6CDD1D;
  ((hash = (hash ^ hash_word(values)) * 0x9E3779B97F4A7C15, hash ^= hash >> 32), ...);
  return hash;
}

template <class Range>
u64 hash_range(u64 hash, const Range& values) {
  for (const auto& value : values) hash = hash_of(hash, value);
  return hash;
}

template <std::size_t Words>
struct Bits {
  std::array<u64, Words> words{};

  bool operator==(const Bits&) const = default;
  bool has(unsigned bit) const { return words[bit / 64] >> (bit % 64) & 1; }
  void add(unsigned bit) { words[bit / 64] |= u64{1} << (bit % 64); }
  bool any() const { return *this != Bits{}; }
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

// A mutex for holds that are far shorter than a sleep. On a cache line of its own, away from what readers
// use.
class alignas(64) Lock {
 public:
  void lock() {
    for (int tries = 0; tries < 200; ++tries) {
      if (mutex_.try_lock()) return;
    }
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

// Bump allocation of objects that need no destructor. The owner serializes writers.
class Arena {
 public:
  using Total = std::shared_ptr<std::atomic<std::size_t>>;

  explicit Arena(Total total = nullptr) : total_(std::move(total)) {}
  ~Arena() { leave_total(); }

  template <class T, class... Args>
  T* make(Args&&... args) {
    static_assert(std::is_trivially_destructible_v<T>);
    return new (allocate(sizeof(T), alignof(T))) T{std::forward<Args>(args)...};
  }
  template <class T>
  std::span<T> array(std::size_t size) {
    static_assert(std::is_trivially_destructible_v<T>);
    T* items = static_cast<T*>(allocate(size * sizeof(T), alignof(T)));
    std::uninitialized_value_construct_n(items, size);
    return {items, size};
  }
  template <class Range>
  auto copy(const Range& values, std::size_t alignment = alignof(u64)) {
    using T = std::remove_cvref_t<decltype(*values.begin())>;
    T* items = static_cast<T*>(allocate(values.size() * sizeof(T), alignment));
    std::uninitialized_copy(values.begin(), values.end(), items);
    return std::span<T>(items, values.size());
  }

  std::size_t num_bytes() const { return num_bytes_.load(std::memory_order_relaxed); }
  // Counts memory that the owner holds outside the arena.
  void charge(std::size_t num_bytes) {
    num_bytes_.fetch_add(num_bytes, std::memory_order_relaxed);
    if (total_) total_->fetch_add(num_bytes, std::memory_order_relaxed);
  }
  void leave_total() {
    if (total_) total_->fetch_sub(num_bytes(), std::memory_order_relaxed);
    total_ = nullptr;
  }

 private:
  void* allocate(std::size_t size, std::size_t alignment) {
    if (!std::align(alignment, size, free_, room_)) {
      room_ = std::max(size + alignment, std::clamp<std::size_t>(num_bytes() / 4, 8 << 10, 96 << 10));
      chunks_.emplace_back(new char[room_]);
      charge(room_);
      free_ = chunks_.back().get();
      std::align(alignment, size, free_, room_);
    }
    void* block = free_;
    if (block) free_ = static_cast<char*>(block) + size;
    room_ -= size;
    return block;
  }

  std::vector<std::unique_ptr<char[]>> chunks_;
  void* free_ = nullptr;
  std::size_t room_ = 0;
  std::atomic<std::size_t> num_bytes_ = 0;
  Total total_;
};

// A set of arena objects with a `hash` member. `find` needs no lock; `insert` needs the owner's.
// Outgrown tables stay in the arena, so a reader that still holds one at worst misses.
template <class T>
class InternTable {
 public:
  template <class Equal>
  T* find(u64 hash, Equal equal) const {
    const Slots* slots = slots_.load(std::memory_order_acquire);
    if (!slots) return nullptr;
    for (u64 i = hash;; ++i) {
      const u64 slot = (*slots)[i & (slots->size() - 1)].load(std::memory_order_acquire);
      if (!slot) return nullptr;
      if ((slot ^ hash >> 61) & kTag) continue;
      if (T* item = pointer(slot); item->hash == hash && equal(*item)) return item;
    }
  }

  T* insert(T* item, Arena& arena) {
    const Slots* slots = slots_.load(std::memory_order_relaxed);
    if (!slots || 2 * ++size_ >= slots->size()) {
      const Slots* grown = arena.make<Slots>(arena.array<std::atomic<u64>>(slots ? 4 * slots->size() : 128));
      for (const auto& slot : slots ? *slots : Slots{}) {
        if (const u64 old = slot.load(std::memory_order_relaxed)) place(*grown, pointer(old));
      }
      slots_.store(slots = grown, std::memory_order_release);
    }
    place(*slots, item);
    return item;
  }

 private:
  using Slots = std::span<std::atomic<u64>>;
  // An item's alignment frees three bits for part of its hash: most collisions then cost no cache miss.
  static constexpr u64 kTag = 7;

  static T* pointer(u64 slot) { return reinterpret_cast<T*>(static_cast<std::uintptr_t>(slot & ~kTag)); }
  static void place(const Slots& slots, T* item) {
    u64 i = item->hash;
    while (slots[i & (slots.size() - 1)].load(std::memory_order_relaxed)) ++i;
    slots[i & (slots.size() - 1)].store(hash_word(item) | item->hash >> 61, std::memory_order_release);
  }

  std::atomic<const Slots*> slots_ = nullptr;
  std::size_t size_ = 0;
};

// The pairs that one walk has been to. Nearly always a handful, which a scan finds fastest.
class Visited {
 public:
  bool insert(const void* object, const void* detail = nullptr) {
    const Key key{object, detail};
    if (std::find(few_.begin(), few_.begin() + size_, key) != few_.begin() + size_) return false;
    if (size_ < few_.size()) {
      few_[size_++] = key;
      return true;
    }
    if (!many_) many_ = std::make_unique<std::unordered_set<Key, Hash>>();
    return many_->insert(key).second;
  }

 private:
  struct Key {
    const void* object;
    const void* detail;
    bool operator==(const Key&) const = default;
  };
  struct Hash {
    std::size_t operator()(const Key& key) const { return hash_of(key.object, key.detail); }
  };
  std::array<Key, 40> few_;
  std::size_t size_ = 0;
  std::unique_ptr<std::unordered_set<Key, Hash>> many_;
};

// Reads the 32-bit words that grammars/ir/program.py writes.
class WordReader {
 public:
  explicit WordReader(std::string_view bytes) : bytes_(bytes) {}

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
