// Ordering an engine's runs against the streams of other libraries.
#pragma once

#include <deque>

#include "backends/cuda/runtime/device.hpp"
#include "bindings.hpp"

namespace ferrule::python {

/// A point in a stream's work.
class Event {
 public:
  Event(std::shared_ptr<cuda::Device> device, Stream stream);

  /// Later work on `stream` waits for it.
  void precede(Stream stream) const;
  void wait() const;
  bool has_passed() const;

 private:
  std::shared_ptr<cuda::Device> device_;
  std::shared_ptr<void> event_;
};

bool is_capturing(const cuda::Device& device, Stream stream);
/// The GPU reads such memory when it gets to the copy, which may be after the call that asked for it.
bool is_pinned(const cuda::Device& device, const Tensor& tensor);

/// Keeps other libraries' arrays until the GPU has finished with them, since those would use the memory again at once.
class Loans {
 public:
  void add(Event end, nb::object arrays, std::vector<Tensor> tensors);
  void return_finished();

 private:
  struct Loan {
    Event end;
    nb::object arrays;
    std::vector<Tensor> tensors;
  };
  std::deque<Loan> loans_;
};

/// A ferrule.DeviceArray. `ready` is absent for a run that was captured, which has not happened.
nb::object to_device_array(const Tensor& tensor, int gpu, const std::optional<Event>& ready);

}  // namespace ferrule::python
