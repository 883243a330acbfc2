#include "backends/cuda/courier.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cuda/runtime/parallel.hpp"
#include "backends/cuda/runtime/pointer_check.hpp"

namespace ferrule::cuda {
namespace {

constexpr std::size_t tray_bytes = std::size_t{1} << 20;

/// What goes on each tray, so that all the threads carry as many.
std::size_t load_of(std::size_t bytes, std::size_t threads) {
  constexpr std::size_t page = 4096;
  const std::size_t loads = (bytes - 1) / (threads * tray_bytes) * threads + threads;
  return (bytes - 1) / (loads * page) * page + page;
}

}  // namespace

std::size_t Courier::hire(const Tensor& tensor) {
  // Waking a thread can cost as much as copying a tray.
  const std::size_t threads = std::min(tensor.byte_count() / tray_bytes, most_driver_threads);
  if (threads < 4 || is_known_to_cuda(tensor.data())) return 0;
  while (trays_.size() < 2 * threads)
    trays_.push_back({device_->allocate_pinned(tray_bytes), device_->make_event(false)});
  return threads;
}

void Courier::share(std::size_t threads, Handle stream, const std::function<void(std::size_t, Handle)>& work) {
  const auto work_on = [&](Handle shared) {
    on_driver_threads(threads, [&](std::size_t thread) {
      const Device::Scope scope(*device_);
      work(thread, shared);
    });
  };
  if (stream != per_thread_stream()) return work_on(stream);
  if (!handover_) {
    side_stream_ = device_->make_stream(false);
    handover_ = device_->make_event(false);
  }
  const auto hand_over = [&](Handle from, Handle to) {
    check(driver().record_event(handover_.get(), from), "order a copy");
    check(driver().stream_waits(to, handover_.get(), 0), "order a copy");
  };
  hand_over(stream, side_stream_.get());
  work_on(side_stream_.get());
  hand_over(side_stream_.get(), stream);
}

void Courier::send(const Tensor& source, void* target, Handle stream) {
  const Driver& calls = driver();
  const std::size_t bytes = source.byte_count();
  const std::size_t threads = hire(source);
  if (threads == 0) return check(calls.copy(target, source.data(), bytes, stream), "copy an input");
  const std::size_t load = load_of(bytes, threads);
  share(threads, stream, [&](std::size_t thread, Handle shared) {
    for (std::size_t part = thread; part * load < bytes; part += threads) {
      const Tray& tray = trays_[part % (2 * threads)];
      const std::size_t first = part * load;
      const std::size_t length = std::min(load, bytes - first);
      check(calls.wait_for_event(tray.event.get()), "copy an input");
      std::memcpy(tray.memory.get(), static_cast<const char*>(source.data()) + first, length);
      check(calls.copy(static_cast<char*>(target) + first, tray.memory.get(), length, shared), "copy an input");
      check(calls.record_event(tray.event.get(), shared), "copy an input");
    }
  });
}

void Courier::fetch(const void* source, const Tensor& target, Handle stream) {
  const Driver& calls = driver();
  const std::size_t bytes = target.byte_count();
  const std::size_t threads = hire(target);
  if (threads == 0) return check(calls.copy(target.data(), source, bytes, stream), "finish the run");
  const std::size_t load = load_of(bytes, threads);
  const auto length = [&](std::size_t part) { return std::min(load, bytes - part * load); };
  const auto order = [&](std::size_t part, Handle shared) {
    if (part * load >= bytes) return;
    const Tray& tray = trays_[part % (2 * threads)];
    check(calls.copy(tray.memory.get(), static_cast<const char*>(source) + part * load, length(part), shared),
          "finish the run");
    check(calls.record_event(tray.event.get(), shared), "finish the run");
  };
  share(threads, stream, [&](std::size_t thread, Handle shared) {
    order(thread, shared);
    for (std::size_t part = thread; part * load < bytes; part += threads) {
      order(part + threads, shared);
      const Tray& tray = trays_[part % (2 * threads)];
      check(calls.wait_for_event(tray.event.get()), "finish the run");
      std::memcpy(static_cast<char*>(target.data()) + part * load, tray.memory.get(), length(part));
    }
  });
}

}  // namespace ferrule::cuda
