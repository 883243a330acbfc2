#include "backends/cuda/runtime/driver_context.hpp"

#include "base/fail.hpp"

namespace ferrule::cuda {

DriverContext::DriverContext(Handle handle) : handle_(handle) {
  const Driver& calls = driver();
  const RelaxedCapture relaxed;
  const bool pushed = enter();
  const Result result = calls.allocate(&witness_, 1);
  std::uint64_t id = 0;
  if (result == 0 && calls.pointer_attribute(&id, cu::pointer_attribute_buffer_id, witness_) == 0) witness_id_ = id;
  if (Handle popped = nullptr; pushed) calls.pop_context(&popped);
  check(result, "allocate memory");
}

DriverContext::~DriverContext() {
  release(witness_, [](Handle witness) { return driver().free(witness); });
}

bool DriverContext::is_gone() const {
  if (!witness_id_) return false;
  std::uint64_t id = 0;
  const Result result = driver().pointer_attribute(&id, cu::pointer_attribute_buffer_id, witness_);
  return result == 0 ? id != *witness_id_ : result == cu::error_invalid_value;
}

bool DriverContext::enter() const {
  if (is_gone()) {
    fail(ErrorCode::device_failure, "the CUDA context that the engine was made in has been destroyed or reset",
         "keep that context alive for as long as the engine runs, or load the engine again");
  }
  Handle current = nullptr;
  if (driver().current_context(&current) == 0 && current == handle_) return false;
  check(driver().push_context(handle_), "make the engine's context current");
  return true;
}

void DriverContext::release(Handle object, Result (*destroy)(Handle)) const noexcept {
  try {
    const RelaxedCapture relaxed;
    if (is_gone() || driver().push_context(handle_) != 0) return;
    destroy(object);
    Handle popped = nullptr;
    driver().pop_context(&popped);
  } catch (...) {  // NOLINT(bugprone-empty-catch): a forked child owns nothing
  }
}

}  // namespace ferrule::cuda
