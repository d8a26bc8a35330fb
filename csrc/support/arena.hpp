// Bump allocation of objects that need no destructor. The owner serializes writers.
//
// Everything cached lives in an arena and never moves, so a pointer is an identity. Readers take no
// lock: an object is complete before a release store publishes it, and is never changed afterwards
// except through its atomic members.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "support/counts.hpp"

namespace maskahead {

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
    if (values.size() == 0) return std::span<T>();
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
    assert(size <= room_);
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

// This thread's buffers for one kind of work, which is not reentrant. Out of line, or the compiler would look
// up the thread's storage again at every use.
template <class Buffers>
[[gnu::noinline]] Buffers& scratch() {
  thread_local Buffers buffers;
  return buffers;
}

}  // namespace maskahead
