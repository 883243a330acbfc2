#pragma once

#include <optional>

#include "backends/cuda/runtime/driver.hpp"

namespace ferrule::cuda {

/// While any thread captures a graph, CUDA by default refuses calls that allocate, free or wait, and spoils that graph.
/// This allows them on this thread: Ferrule's never concern the stream that is capturing.
class RelaxedCapture {
 public:
  RelaxedCapture() : exchange_(driver().exchange_capture_mode) { exchange_(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { exchange_(&mode_); }

 private:
  Result (*exchange_)(int*);
  int mode_ = cu::stream_capture_mode_relaxed;
};

/// A CUDA context, which its owner may destroy or reset before Ferrule has finished with it, as scripts do at exit.
/// The driver would then follow its handles into freed memory. So a byte is allocated in it as a witness: any address
/// is safe to ask about, and no later allocation has the same id.
class DriverContext {
 public:
  explicit DriverContext(Handle handle);
  DriverContext(const DriverContext&) = delete;
  DriverContext& operator=(const DriverContext&) = delete;
  ~DriverContext();

  /// Makes it current. True if it was pushed, and so has to be popped.
  bool enter() const;
  /// Calls `destroy` within the context, unless that is gone.
  void release(Handle object, Result (*destroy)(Handle)) const noexcept;

 private:
  bool is_gone() const;

  Handle handle_;
  void* witness_ = nullptr;
  /// Absent if the driver does not tell.
  std::optional<std::uint64_t> witness_id_;
};

}  // namespace ferrule::cuda
