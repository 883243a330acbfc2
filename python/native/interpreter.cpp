#include "interpreter.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace ferrule::python {
namespace {

/// The threads that are inside an Unlocked.
std::atomic<int> working = 0;
/// Not null inside one.
thread_local PyThreadState* suspended = nullptr;

void suspend() {
  ++working;
  suspended = PyEval_SaveThread();
}

[[gnu::noinline]] void resume() {
  --working;
  ExitBarrier barrier;
  PyEval_RestoreThread(std::exchange(suspended, nullptr));
  barrier.pass();
}

/// A build stops at its next step. A run cannot be stopped, and a model's loop may have no end, so there is a limit.
void wait_for_working_threads() {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 20s;
  while (working > 0 && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(1ms);
}

}  // namespace

void guard_exit() {
  Py_AtExit(wait_for_working_threads);
  pthread_atfork(nullptr, nullptr, [] { working = suspended != nullptr ? 1 : 0; });
}

ExitBarrier::~ExitBarrier() {
  if (has_passed_ || std::uncaught_exceptions() > exceptions_) return;
  while (true) pause();
}

Unlocked::Unlocked() { suspend(); }
Unlocked::~Unlocked() { resume(); }

Locked::Locked() : was_unlocked_(suspended != nullptr) {
  if (was_unlocked_) {
    resume();
  } else {
    state_ = PyGILState_Ensure();
  }
}

Locked::~Locked() { was_unlocked_ ? suspend() : PyGILState_Release(state_); }

}  // namespace ferrule::python
