// Hashes, and the two hash sets that the core uses: one that interns objects, and one for a single walk.
#pragma once

#include <array>
#include <bit>
#include <utility>

#include "support/arena.hpp"

namespace maskahead {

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

// For a whole mask. Four lanes keep the multiplier busy.
inline u64 hash_words(std::span<const u32> words) {
  std::array<u64, 4> lanes{};
  for (; words.size() >= 8; words = words.subspan(8)) {
    for (std::size_t i = 0; i < 4; ++i) {
      lanes[i] =
          (std::rotl(lanes[i], 29) ^ (u64{words[2 * i + 1]} << 32 | words[2 * i])) * 0x9E3779B97F4A7C15;
    }
  }
  return hash_range(hash_range(0, lanes), words);
}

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
        if (const u64 old = slot.load(std::memory_order_relaxed)) put(*grown, pointer(old));
      }
      slots_.store(slots = grown, std::memory_order_release);
    }
    put(*slots, item);
    return item;
  }

 private:
  using Slots = std::span<std::atomic<u64>>;
  // An item's alignment frees three bits for part of its hash: most collisions then cost no cache miss.
  static constexpr u64 kTag = 7;

  static T* pointer(u64 slot) { return reinterpret_cast<T*>(static_cast<std::uintptr_t>(slot & ~kTag)); }
  static void put(const Slots& slots, T* item) {
    assert(!(hash_word(item) & kTag));
    u64 i = item->hash;
    while (slots[i & (slots.size() - 1)].load(std::memory_order_relaxed)) ++i;
    slots[i & (slots.size() - 1)].store(hash_word(item) | item->hash >> 61, std::memory_order_release);
  }

  std::atomic<const Slots*> slots_ = nullptr;
  std::size_t size_ = 0;
};

// The pairs that one walk has been to. Mostly a handful, which a scan finds fastest.
class Visited {
 public:
  // `object` is not null.
  bool insert(const void* object, const void* detail = nullptr) {
    const Key key{object, detail};
    if (size_ < few_.size()) {
      if (std::find(few_.begin(), few_.begin() + size_, key) != few_.begin() + size_) return false;
      return few_[size_++] = key, true;
    }
    if (2 * size_ >= many_.size()) grow();
    Key& slot = slot_for(key);
    return !slot.object && (slot = key, ++size_, true);
  }

 private:
  struct Key {
    const void* object;
    const void* detail;
    bool operator==(const Key&) const = default;
  };

  Key& slot_for(const Key& key) {
    for (u64 i = hash_of(key.object, key.detail);; ++i) {
      if (Key& slot = many_[i & (many_.size() - 1)]; !slot.object || slot == key) return slot;
    }
  }
  void grow() {
    const std::vector<Key> old =
        std::exchange(many_, std::vector<Key>(many_.empty() ? 64 : 4 * many_.size()));
    for (const Key& key : old.empty() ? std::span<const Key>(few_) : old) {
      if (key.object) slot_for(key) = key;
    }
  }

  std::array<Key, 16> few_;
  std::size_t size_ = 0;
  std::vector<Key> many_;
};

}  // namespace maskahead
