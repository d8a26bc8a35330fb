// When the GIL is let go.
//
// A call keeps it until the core announces long work. A thread never waits for the GIL while it holds one of
// the core's locks or the gate that fork() shuts, so neither can deadlock with it.
#pragma once

#include <Python.h>

#include <chrono>
#include <thread>

#include "support/fork.hpp"
#include "support/long_work.hpp"

namespace maskahead {

inline void take_back_gil(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    // Python ends a daemon thread at exit by unwinding it, which would abort the process from here.
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

// For a wait. `work` must not throw, and takes the gate itself where it needs it.
template <class Work>
void without_gil(Work work) {
  PyThreadState* state = PyEval_SaveThread();
  work();
  take_back_gil(state);
}

// `work` must touch no Python object.
template <class Work>
auto releasing_gil_if_long(Work work) {
  struct Releaser final : LongWorkListener {
    void on_long_work() override {
      // The caller may hold a lock that others want inside the gate, so it keeps the GIL rather than wait.
      if (fork_guard().gate->try_lock_shared()) state = PyEval_SaveThread();
    }
    ~Releaser() {
      if (!state) return;
      fork_guard().gate->unlock_shared();
      take_back_gil(state);
    }
    PyThreadState* state = nullptr;
  } releaser;
  return work();
}

}  // namespace maskahead
