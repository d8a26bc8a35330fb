// Telling the caller that a call has turned out to be long.
//
// Most calls take a microsecond, and a thread that lets go of Python's GIL can wait milliseconds to get it
// back. Whether a call is one of the few long ones only shows deep inside it, at a cache miss or in a search
// that goes on. So that code says so, and whoever made the call may listen. No result depends on any of this.
#pragma once

#include <cstddef>
#include <utility>

namespace maskahead {

// Listens, for as long as it lives, to the calls that its own thread makes.
class LongWorkListener {
 public:
  LongWorkListener() { current_ = this; }
  LongWorkListener(const LongWorkListener&) = delete;

 protected:
  ~LongWorkListener() { current_ = nullptr; }

 private:
  friend void announce_long_work();
  // Called at most once, perhaps with some of the core's locks held.
  virtual void on_long_work() = 0;

  static inline thread_local LongWorkListener* current_ = nullptr;
};

// For work or a wait of more than some tens of microseconds.
inline void announce_long_work() {
  if (LongWorkListener* listener = std::exchange(LongWorkListener::current_, nullptr))
    listener->on_long_work();
}

// Adds up the steps of one piece of work, and announces it when they come to `long_at`.
class Effort {
 public:
  explicit Effort(std::ptrdiff_t long_at) : left_(long_at) {}
  void add(std::size_t num_steps) {
    if (left_ > 0 && (left_ -= static_cast<std::ptrdiff_t>(num_steps)) <= 0) announce_long_work();
  }

 private:
  std::ptrdiff_t left_;
};

}  // namespace maskahead
