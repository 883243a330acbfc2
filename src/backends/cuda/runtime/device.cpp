#include "backends/cuda/runtime/device.hpp"

#include <malloc.h>

#include <algorithm>

#include "backends/cuda/runtime/compiler.hpp"
#include "backends/cuda/runtime/kernel_store.hpp"
#include "backends/cuda/runtime/parallel.hpp"
#include "backends/cuda/runtime/target.hpp"
#include "base/fail.hpp"

namespace ferrule::cuda {
namespace {

int attribute_of(int device, int attribute) {
  int value = 0;
  check(driver().device_attribute(&value, attribute, device), "report its properties");
  return value;
}

/// The device whose primary context this is, among those that are not initialised.
std::optional<int> owner_of_inactive(Handle context, int count) {
  const Driver& calls = driver();
  for (int device = 0; device < count; ++device) {
    unsigned flags = 0;
    int is_active = 0;
    Handle primary = nullptr;
    if (calls.primary_context_state(device, &flags, &is_active) != 0 || is_active != 0 ||
        calls.retain_primary_context(&primary, device) != 0)
      continue;
    if (primary == context) return device;
    calls.release_primary_context(device);
  }
  return std::nullopt;
}

struct Current {
  int device = 0;
  /// Null if there is none that works.
  Handle context = nullptr;
};

/// Before CUDA 12, and after a reset, cudaSetDevice leaves a primary context current that is not initialised.
Current current_of_thread(int count) {
  const Driver& calls = driver();
  Current current;
  if (calls.current_context(&current.context) != 0 || current.context == nullptr) return {};
  if (calls.context_device(&current.device) != 0) return {owner_of_inactive(current.context, count).value_or(0)};
  std::size_t free = 0;
  std::size_t total = 0;
  return calls.memory_info(&free, &total) == 0 ? current : Current{current.device};
}

}  // namespace

Source& Source::define(std::string_view name, std::string_view value) {
  prelude.append("#define ").append(name).append(" ").append(value).append("\n");
  return *this;
}

Source& Source::define(std::string_view name, std::int64_t value) { return define(name, std::to_string(value)); }

Device::Device(std::optional<int> ordinal, Allocator allocator) : allocator_(std::move(allocator)) {
  const Driver& calls = driver();
  const RelaxedCapture relaxed;
  int count = 0;
  check(calls.device_count(&count), "be counted");
  auto [current, context] = current_of_thread(count);
  properties_.ordinal = ordinal.value_or(current);
  if (properties_.ordinal < 0 || properties_.ordinal >= count) {
    fail(ErrorCode::no_device, join("there is no GPU cuda:", properties_.ordinal, "; the driver finds ", count),
         count > 0 ? join("use cuda:0 to cuda:", count - 1)
                   : "check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu");
  }
  int device = 0;
  check(calls.device(&device, properties_.ordinal), "be opened");
  std::array<char, 256> name{};
  check(calls.device_name(name.data(), static_cast<int>(name.size()) - 1, device), "report its name");
  properties_.name = name.data();
  properties_.architecture = attribute_of(device, cu::device_attribute_compute_capability_major) * 10 +
                             attribute_of(device, cu::device_attribute_compute_capability_minor);
  properties_.multiprocessors = attribute_of(device, cu::device_attribute_multiprocessor_count);
  properties_.l2_bytes = attribute_of(device, cu::device_attribute_l2_cache_size);
  properties_.shared_bytes =
      std::max(48 << 10, attribute_of(device, cu::device_attribute_max_shared_memory_per_block_optin));
  properties_.cuda_version = calls.cuda_version;
  if (properties_.architecture < 50) {
    fail(ErrorCode::no_device,
         join("the ", properties_.name, " (sm_", properties_.architecture, ") is older than sm_50"),
         "use --device cpu");
  }
  choose_target(properties_);
  // The primary context is kept for the life of the process, as CUDA's runtime keeps it: making it takes a second.
  if (context == nullptr || current != device) check(calls.retain_primary_context(&context, device), "make a context");
  context_ = std::make_shared<DriverContext>(context);
}

Device::Scope::Scope(const Device& device) : pushed_(device.context_->enter()) {}

Device::Scope::~Scope() {  // NOLINT(bugprone-exception-escape): the constructor has shown that there is a driver
  Handle popped = nullptr;
  if (pushed_) driver().pop_context(&popped);
}

std::shared_ptr<void> Device::own(Handle handle, Result (*release)(Handle)) {
  return {handle, [context = context_, release](Handle owned) { context->release(owned, release); }};
}

ModuleHandle Device::module(Source source) {
  driver();  // refuses a forked child, which may have inherited the lock
  const std::lock_guard lock(mutex_);
  std::weak_ptr<Module>& known = modules_[source.file + source.prelude];
  ModuleHandle module = known.lock();
  if (!module) {
    known = module = std::make_shared<Module>();
    module->source = std::move(source);
  }
  return module;
}

void Device::load(std::span<const ModuleHandle> modules) {
  driver();  // refuses a forked child, which may have inherited the lock
  const std::lock_guard lock(loading_);
  std::vector<ModuleHandle> wanted;
  for (const ModuleHandle& module : modules) {
    if (module->function == nullptr && std::ranges::find(wanted, module) == wanted.end()) wanted.push_back(module);
  }
  std::vector<std::string> images(wanted.size());
  std::vector<std::uint64_t> keys(wanted.size());
  on_driver_threads(wanted.size(), [&](std::size_t index) {
    keys[index] = compilation_key(wanted[index]->source, properties_);
    images[index] = find_stored_kernel(keys[index]).value_or("");
  });
  std::vector<std::size_t> missing;
  for (std::size_t index = 0; index < images.size(); ++index) {
    if (images[index].empty()) missing.push_back(index);
  }
  on_all_cores(missing.size(), [&](std::size_t number) {
    const std::size_t index = missing[number];
    images[index] = compile(wanted[index]->source, properties_).image;
    store_kernel(keys[index], images[index]);
  });
  on_driver_threads(wanted.size(), [&](std::size_t index) {
    Module& module = *wanted[index];
    const Scope scope(*this);
    Handle handle = nullptr;
    check(driver().load_module(&handle, images[index].c_str()), "load a kernel");
    module.loaded = own(handle, driver().unload_module);
    check(driver().module_function(&handle, module.loaded.get(), "run"), "find a kernel");
    module.function = handle;
  });
  if (!wanted.empty()) guard_exit_of_children();
  if (missing.empty()) return;
  trim_kernel_store();
#ifdef __GLIBC__
  // Each thread that compiled leaves tens of MiB free in a heap of its own.
  malloc_trim(0);
#endif
}

/// Unlike the driver, a pool gives memory out again at once, so the GPU finishes its work before the memory goes back.
std::shared_ptr<void> Device::borrow(std::size_t bytes) {
  using Loan = std::array<std::shared_ptr<void>, 2>;
  const std::shared_ptr<void> memory = allocator_(std::max<std::size_t>(bytes, 1));
  if (!memory || reinterpret_cast<std::uintptr_t>(memory.get()) % 256 != 0) {
    fail(ErrorCode::out_of_memory, join("the program's allocator gave no aligned memory for ", format_bytes(bytes)),
         "let it give GPU memory at a multiple of 256 bytes");
  }
  const auto wait = [](Handle /*memory*/) { return driver().wait_for_context(); };
  return {std::make_shared<Loan>(Loan{memory, own(memory.get(), wait)}), memory.get()};
}

std::shared_ptr<void> Device::allocate(std::size_t bytes) {
  const Scope scope(*this);
  if (allocator_) return borrow(bytes);
  void* address = nullptr;
  const Result result = driver().allocate(&address, std::max<std::size_t>(bytes, 1));
  if (std::size_t free = 0, total = 0; result == cu::error_out_of_memory && driver().memory_info(&free, &total) == 0) {
    fail(ErrorCode::out_of_memory,
         join("cannot allocate ", format_bytes(bytes), " on the ", properties_.name, ", which has ", format_bytes(free),
              " free of ", format_bytes(total)),
         "use a smaller batch or input size, or --precision fp16, or free GPU memory");
  }
  check(result, "allocate memory");
  return own(address, driver().free);
}

std::shared_ptr<void> Device::allocate_pinned(std::size_t bytes) {
  const Scope scope(*this);
  void* address = nullptr;
  check(driver().allocate_host(&address, bytes, cu::memhostalloc_devicemap), "pin host memory");
  return own(address, driver().free_host);
}

std::shared_ptr<void> Device::upload(const void* data, std::size_t bytes) {
  std::shared_ptr<void> memory = allocate(bytes);
  copy(data, memory.get(), bytes);
  return memory;
}

void Device::copy(const void* source, void* target, std::size_t bytes) {
  if (bytes == 0) return;
  const Scope scope(*this);
  // The legacy stream would disturb a capture on another thread.
  check(driver().copy(target, source, bytes, per_thread_stream()), "copy memory");
  check(driver().wait_for_stream(per_thread_stream()), "copy memory");
}

std::shared_ptr<void> Device::make_stream(bool follows_default, int urgency) {
  const Scope scope(*this);
  Handle stream = nullptr;
  check(driver().create_stream(&stream, follows_default ? 0 : cu::stream_non_blocking, -urgency), "make a stream");
  return own(stream, driver().destroy_stream);
}

std::shared_ptr<void> Device::make_event(bool timed) {
  const Scope scope(*this);
  Handle event = nullptr;
  check(driver().create_event(&event, timed ? 0 : cu::event_disable_timing), "make an event");
  return own(event, driver().destroy_event);
}

}  // namespace ferrule::cuda
