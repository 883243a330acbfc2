#include "backends/cuda/runtime/driver.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "base/fail.hpp"
#include "base/fork.hpp"

namespace ferrule::cuda {
namespace {

/// One more than the fork depth of the process that started CUDA, or is starting it. 0 if none has.
std::atomic<unsigned> starter = 0;

bool is_forked_child() { return starter != 0 && starter != fork_depth() + 1; }

struct Opened {
  Driver calls;
  /// Why it cannot be used, if it cannot.
  std::optional<Error> error;
};

std::string describe(const Driver& calls, Result result) {
  const char* name = nullptr;
  const char* text = nullptr;
  calls.error_name(result, &name);
  calls.error_text(result, &text);
  return name != nullptr && text != nullptr ? join(text, " (", name, ")") : join("CUDA error ", result);
}

Opened open_driver() {
  starter = fork_depth() + 1;
  Opened opened;
  Driver& calls = opened.calls;
  const auto refuse = [&](std::string message, std::string hint) {
    opened.error = Error{.code = ErrorCode::no_device, .message = std::move(message), .hint = std::move(hint)};
    starter = 0;
    return opened;
  };
  const char* chosen = secure_getenv("FERRULE_CUDA_DRIVER");
  const char* name = chosen != nullptr ? chosen : "libcuda.so.1";
  void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return refuse(join("there is no NVIDIA driver (", name, " was not found)"),
                  "install NVIDIA's driver (in a container, start it with --gpus all), or use --device cpu");
  }
  const char* missing = nullptr;
#define FERRULE_OPEN(member, symbol, ...) \
  calls.member = reinterpret_cast<decltype(calls.member)>(dlsym(library, #symbol));
#define FERRULE_REQUIRE(member, symbol, ...) missing = calls.member == nullptr ? #symbol : missing;
  FERRULE_DRIVER_CALLS(FERRULE_OPEN)
  FERRULE_NEWER_DRIVER_CALLS(FERRULE_OPEN)
  FERRULE_DRIVER_CALLS(FERRULE_REQUIRE)
#undef FERRULE_OPEN
#undef FERRULE_REQUIRE
  constexpr int oldest = 10020;
  if (missing != nullptr || calls.version(&calls.cuda_version) != 0 || calls.cuda_version < oldest) {
    return refuse(missing != nullptr ? join("the NVIDIA driver is too old: it lacks ", missing)
                                     : join("the NVIDIA driver is too old: it is for CUDA ", calls.cuda_version / 1000,
                                            ".", calls.cuda_version % 1000 / 10),
                  "install a driver for CUDA 10.2 or later (release 440 or later), or use --device cpu");
  }
  if (const Result result = calls.init(0); result != 0) {
    return refuse(result == cu::error_no_device ? "the NVIDIA driver finds no GPU"
                                                : join("the NVIDIA driver does not start: ", describe(calls, result)),
                  "check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu");
  }
  // The exit handler and the threads that call the driver cannot be withdrawn, so this library must stay loaded.
  if (Dl_info self; dladdr(&starter, &self) != 0) dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
  return opened;
}

}  // namespace

const Driver& driver() {
  // This comes first, since a child would wait for ever for a thread of its parent that was opening the driver.
  if (is_forked_child()) {
    fail(ErrorCode::no_device, "this process was forked after CUDA had started, and CUDA does not survive that",
         "fork before the first GPU engine is made, or start workers by spawning");
  }
  // Never destroyed, as engines may outlive every static object.
  static const Opened& opened = *new Opened(open_driver());
  if (opened.error) throw Exception(*opened.error);
  return opened.calls;
}

void guard_exit_of_children() {
  [[maybe_unused]] static const int registered = [] {
    const auto leave = [](int status, void* /*unused*/) {
      if (!is_forked_child()) return;
      std::fflush(nullptr);
      _exit(status);
    };
    return on_exit(leave, nullptr);
  }();
}

void check(Result result, const char* action) {
  if (result == 0) return;
  const std::string message = join("the GPU could not ", action, ": ", describe(driver(), result));
  if (result == cu::error_out_of_memory)
    fail(ErrorCode::out_of_memory, message, "use a smaller batch, or free GPU memory");
  fail(ErrorCode::device_failure, message,
       "check that the CUDA context, stream and buffers given to Ferrule are still alive; after a fault in any kernel, "
       "CUDA needs a new process");
}

}  // namespace ferrule::cuda
