#include "streams.hpp"

#include "arrays.hpp"
#include "backends/cuda/runtime/capture.hpp"
#include "backends/cuda/runtime/pointer_check.hpp"

namespace ferrule::python {

using cuda::check;
using cuda::Device;
using cuda::driver;

Event::Event(std::shared_ptr<Device> device, Stream stream)
    : device_(std::move(device)), event_(device_->make_event(false)) {
  const Device::Scope scope(*device_);
  check(driver().record_event(event_.get(), stream), "order two streams");
}

void Event::precede(Stream stream) const {
  const Device::Scope scope(*device_);
  check(driver().stream_waits(stream, event_.get(), 0), "order two streams");
}

void Event::wait() const {
  const Device::Scope scope(*device_);
  check(driver().wait_for_event(event_.get()), "finish the run");
}

bool Event::has_passed() const {
  const Device::Scope scope(*device_);
  return driver().query_event(event_.get()) != cuda::cu::error_not_ready;
}

bool is_capturing(const Device& device, Stream stream) {
  const Device::Scope scope(device);
  return cuda::capture_of(stream).has_value();
}

bool is_pinned(const Device& device, const Tensor& tensor) {
  if (tensor.memory() != Memory::host || tensor.count() == 0) return false;
  const Device::Scope scope(device);
  return cuda::is_known_to_cuda(tensor.data());
}

void Loans::add(Event end, nb::object arrays, std::vector<Tensor> tensors) {
  loans_.push_back({std::move(end), std::move(arrays), std::move(tensors)});
}

void Loans::return_finished() {
  while (!loans_.empty() && loans_.front().end.has_passed()) {
    // Freeing an array runs Python code, which may come back here.
    const Loan finished = std::move(loans_.front());
    loans_.pop_front();
  }
}

nb::object to_device_array(const Tensor& tensor, int gpu, const std::optional<Event>& ready) {
  return call(nb::module_::import_("ferrule._frameworks").attr("DeviceArray"), to_dlpack(tensor, gpu),
              reinterpret_cast<std::uintptr_t>(tensor.data()), to_python(tensor.shape()),
              to_python(to_string(tensor.dtype())), ready ? nb::cast(*ready, nb::rv_policy::copy) : nb::none());
}

void bind_streams(nb::module_& module) {
  nb::class_<Event>(module, "Event")
      .def("precede", [](const Event& event, nb::handle stream) { event.precede(pointer_of(stream)); })
      .def("wait", [](const Event& event) { unlocked([&] { event.wait(); }); });
}

}  // namespace ferrule::python
