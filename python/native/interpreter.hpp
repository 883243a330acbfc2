// Giving up and taking the interpreter lock. When Python exits, it ends a daemon thread that asks for the lock by
// unwinding its stack, which C++ does not survive. These stop such a thread for good instead.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>

namespace ferrule::python {

namespace nb = nanobind;

/// Makes the process's exit wait for work that is under way without the lock, since it destroys static objects.
void guard_exit();

/// Stops the thread if Python unwinds through it. C++ exceptions pass.
class ExitBarrier {
 public:
  ExitBarrier() = default;
  ExitBarrier(const ExitBarrier&) = delete;
  ExitBarrier& operator=(const ExitBarrier&) = delete;
  ~ExitBarrier();
  void pass() { has_passed_ = true; }

 private:
  int exceptions_ = std::uncaught_exceptions();
  bool has_passed_ = false;
};

/// Calls Python code, which may hand the lock to another thread.
template <class Function, class... Arguments>
nb::object call(const Function& function, const Arguments&... arguments) {
  ExitBarrier barrier;
  nb::object result = function(arguments...);
  barrier.pass();
  return result;
}

/// Gives up the lock for its lifetime.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();
};

/// Holds the lock for its lifetime, for a callback of the library.
class Locked {
 public:
  Locked();
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked();

 private:
  bool was_unlocked_;
  PyGILState_STATE state_{};
};

/// Runs `body` without the lock.
template <class Body>
auto unlocked(const Body& body) {
  const Unlocked released;
  return body();
}

}  // namespace ferrule::python
