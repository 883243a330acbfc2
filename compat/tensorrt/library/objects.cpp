#include "library/objects.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace ferrule::tensorrt {

struct Reporter::Slot {
  WorkMutex mutex;
  nv::ILogger* logger = nullptr;
};

namespace {

using Severity = nv::ILogger::Severity;

struct Process {
  Mutex mutex;
  std::map<nv::ILogger*, std::shared_ptr<Reporter::Slot>> loggers;
  std::string last_failure;
  Reporter last_reporter;
};

/// Never destroyed, since loggers and engines with static storage may go later.
Process& process() {
  static auto* const instance = new Process;
  return *instance;
}

std::pair<Reporter, std::string> explain_null(const char* call) {
  const std::scoped_lock lock(process().mutex);
  const std::string& reason = process().last_failure;
  return {process().last_reporter,
          text(call, " was called on a null object", reason.empty() ? "" : ", after this failure:\n", reason)};
}

struct HostMemoryObject final : nv::IHostMemory {
  using Face = nv::IHostMemory;
  std::string bytes;
  Reporter reporter;
};

constexpr auto data_types = std::to_array<std::pair<nv::DataType, DType>>({
    {nv::DataType::kFLOAT, DType::f32},
    {nv::DataType::kHALF, DType::f16},
    {nv::DataType::kINT8, DType::i8},
    {nv::DataType::kINT32, DType::i32},
    {nv::DataType::kBOOL, DType::boolean},
    {nv::DataType::kUINT8, DType::u8},
    {nv::DataType::kBF16, DType::bf16},
    {nv::DataType::kINT64, DType::i64},
});

}  // namespace

Reporter::Reporter(nv::ILogger* logger) {
  if (logger == nullptr) return;
  const std::scoped_lock lock(process().mutex);
  std::shared_ptr<Slot>& slot = process().loggers[logger];
  if (!slot) (slot = std::make_shared<Slot>())->logger = logger;
  slot_ = slot;
}

void Reporter::say(Severity severity, const std::string& message) const noexcept {
  if (slot_) {
    const std::scoped_lock lock(slot_->mutex);
    if (slot_->logger != nullptr) return slot_->logger->log(severity, message.c_str());
  }
  if (severity <= Severity::kERROR) std::fprintf(stderr, "%s\n", message.c_str());
}

Log Reporter::log() const {
  return [*this](ferrule::Severity severity, std::string_view line) {
    say(severity == ferrule::Severity::warning ? Severity::kWARNING : Severity::kINFO, std::string(line));
  };
}

void Reporter::report_failure() const noexcept {
  const std::string message = to_string(current_error());
  say(Severity::kERROR, message);
  const std::scoped_lock lock(process().mutex);
  process().last_failure = message;
  process().last_reporter = *this;
}

std::string Reporter::last_failure() {
  const std::scoped_lock lock(process().mutex);
  return process().last_failure;
}

void Reporter::report_null(const char* call) noexcept {
  const auto [reporter, message] = explain_null(call);
  reporter.say(Severity::kERROR, message);
}

void Reporter::exit_for_null(const char* call) noexcept {
  report_null(call);
  // The program's logger may be silent, and a process should not end without a word.
  std::fprintf(stderr, "%s\nEnding the program, which has no engine.\n", explain_null(call).second.c_str());
  std::exit(1);
}

nv::detail::Extents to_extents(const Shape& shape) {
  nv::detail::Extents extents{shape.has_rank() ? shape.rank() : -1, {}};
  std::ranges::copy(shape, std::begin(extents.d));
  return extents;
}

Shape to_shape(const nv::detail::Extents& extents) {
  if (extents.nbDims >= 0 && extents.nbDims <= Shape::max_rank) {
    return Shape(std::span(extents.d).first(static_cast<std::size_t>(extents.nbDims)));
  }
  refuse(ErrorCode::invalid_shape, text("a Dims has nbDims ", extents.nbDims), "set it to a number from 0 to 8");
}

nv::DataType to_data_type(DType dtype) {
  for (const auto& [theirs, ours] : data_types) {
    if (ours == dtype) return theirs;
  }
  refuse(ErrorCode::invalid_type, text("TensorRT's interface has no name for ", dtype),
         "choose another type with the tensor's setType");
}

DType to_dtype(nv::DataType type) {
  for (const auto& [theirs, ours] : data_types) {
    if (theirs == type) return ours;
  }
  refuse(ErrorCode::invalid_type, text("Ferrule has no DataType ", static_cast<int>(type)), "use kFLOAT or kHALF");
}

nv::IHostMemory* make_host_memory(std::string bytes) {
  auto* const memory = new HostMemoryObject;
  memory->bytes = std::move(bytes);
  return memory;
}

}  // namespace ferrule::tensorrt

namespace nvinfer1 {

using namespace ferrule::tensorrt;

void detail::forgetLogger(ILogger* logger) noexcept {
  std::unique_lock lock(process().mutex);
  const auto entry = process().loggers.extract(logger);
  lock.unlock();
  if (entry.empty()) return;
  const std::scoped_lock slot_lock(entry.mapped()->mutex);
  entry.mapped()->logger = nullptr;
}

detail::Object::~Object() = default;
void detail::Object::destroy() noexcept { delete maybe_null(this); }

void* IHostMemory::data() const noexcept {
  return attempt<HostMemoryObject, void*>(this, __func__, nullptr, [](auto& self) { return self.bytes.data(); });
}

std::size_t IHostMemory::size() const noexcept {
  return attempt<HostMemoryObject, std::size_t>(this, __func__, 0, [](auto& self) { return self.bytes.size(); });
}

}  // namespace nvinfer1
