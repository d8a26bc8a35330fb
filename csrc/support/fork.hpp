// Surviving fork(). All work without the GIL holds a gate, and fork() shuts it, so a child never inherits
// a held lock or a half-filled row.
#pragma once

#include <pthread.h>

#include <shared_mutex>

#include "support/counts.hpp"

namespace maskahead {

struct ForkGuard {
  std::shared_mutex* gate = new std::shared_mutex;
  u32 num_forks = 0;
};

// Never destroyed: threads may still be running when the process exits. The bindings make the first call,
// with the GIL held, so that no fork() can come in between.
inline ForkGuard& fork_guard() {
  static ForkGuard& guard = *[] {
    pthread_atfork([] { fork_guard().gate->lock(); }, [] { fork_guard().gate->unlock(); },
                   [] { fork_guard() = {new std::shared_mutex, fork_guard().num_forks + 1}; });
    return new ForkGuard;
  }();
  return guard;
}

}  // namespace maskahead
