// A mutex for holds that are nearly always far shorter than a sleep. A thread never sleeps on it unannounced.
#pragma once

#include <mutex>

#include "support/long_work.hpp"

namespace maskahead {

class Lock {
 public:
  void lock() {
    for (int tries = 0; tries < 200; ++tries) {
      if (mutex_.try_lock()) return;
    }
    announce_long_work();
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

// On a cache line of its own, away from what readers use.
class alignas(64) CacheLock : public Lock {};

}  // namespace maskahead
