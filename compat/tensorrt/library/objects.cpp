#include "library/objects.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace ferrule::tensorrt {

struct Reporter::Slot {
  WorkMutex mutex;
  nv::ILogger* logger = nullptr;
};

struct Reporter::Recording {
  Recording() = default;
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() { set(nullptr); }

  void set(nv::IErrorRecorder* next) {
    if (next != nullptr) next->incRefCount();
    if (recorder != nullptr) recorder->decRefCount();
    recorder = next;
  }

  nv::IErrorRecorder* recorder = nullptr;
};

namespace {

using Severity = nv::ILogger::Severity;

struct Process {
  Mutex mutex;
  std::map<nv::ILogger*, std::shared_ptr<Reporter::Slot>> loggers;
  nv::ILogger* last_logger = nullptr;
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

nv::ErrorCode recorded_code(ErrorCode code) {
  if (code == ErrorCode::internal) return nv::ErrorCode::kINTERNAL_ERROR;
  if (code == ErrorCode::unsupported) return nv::ErrorCode::kUNSUPPORTED_STATE;
  if (code == ErrorCode::out_of_memory) return nv::ErrorCode::kFAILED_ALLOCATION;
  if (code == ErrorCode::no_device) return nv::ErrorCode::kFAILED_INITIALIZATION;
  if (code == ErrorCode::device_failure) return nv::ErrorCode::kFAILED_EXECUTION;
  return code == ErrorCode::cancelled ? nv::ErrorCode::kUNSPECIFIED_ERROR : nv::ErrorCode::kINVALID_ARGUMENT;
}

struct HostMemoryObject final : nv::IHostMemory {
  explicit HostMemoryObject(std::string content) : bytes(std::move(content)) {}

  void* virtualData() const override { return data(); }
  std::size_t virtualSize() const override { return size(); }
  nv::DataType virtualType() const override { return type(); }
  void virtualDestroy() override { destroy(); }

  std::string bytes;
};

}  // namespace

Reporter::Reporter(nv::ILogger* logger) : recording_(std::make_shared<Recording>()) {
  if (logger == nullptr) return;
  const std::scoped_lock lock(process().mutex);
  std::shared_ptr<Slot>& slot = process().loggers[logger];
  if (!slot) (slot = std::make_shared<Slot>())->logger = logger;
  slot_ = slot;
  process().last_logger = logger;
}

Reporter Reporter::without_recorder() const {
  Reporter copy;
  copy.slot_ = slot_;
  return copy;
}

Reporter Reporter::inherited() const {
  Reporter heir = without_recorder();
  heir.set_recorder(recorder());
  return heir;
}

void Reporter::set_recorder(nv::IErrorRecorder* next) {
  if (!recording_) recording_ = std::make_shared<Recording>();
  recording_->set(next);
}

nv::IErrorRecorder* Reporter::recorder() const { return recording_ ? recording_->recorder : nullptr; }
nv::ILogger* Reporter::logger() const { return slot_ ? slot_->logger : nullptr; }

void Reporter::say(Severity severity, const std::string& message) const noexcept {
  if (slot_) {
    const std::scoped_lock lock(slot_->mutex);
    if (slot_->logger != nullptr) return slot_->logger->log(severity, message.c_str());
  }
  if (severity <= Severity::kERROR) std::fprintf(stderr, "%s\n", message.c_str());
}

Log Reporter::log() const {
  return [self = without_recorder()](ferrule::Severity severity, std::string_view line) {
    self.say(severity == ferrule::Severity::warning ? Severity::kWARNING : Severity::kINFO, std::string(line));
  };
}

void Reporter::report_failure() const noexcept {
  const Error error = current_error();
  const std::string message = to_string(error);
  if (recorder() != nullptr) {
    recorder()->reportError(recorded_code(error.code), message.c_str());
  } else {
    say(Severity::kERROR, message);
  }
  const std::scoped_lock lock(process().mutex);
  process().last_failure = message;
  process().last_reporter = without_recorder();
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

nv::Weights to_weights(const Tensor& tensor) {
  return tensor ? nv::Weights{to_data_type(tensor.dtype()), tensor.data(), tensor.count()} : nv::Weights{};
}

DeviceAllocator to_allocator(nv::IGpuAllocator* allocator) {
  constexpr std::uint64_t alignment = 256;
  if (allocator == nullptr) return {};
  return [allocator](std::size_t bytes) -> std::shared_ptr<void> {
    void* const memory = allocator->allocate(bytes, alignment, 0);
    if (memory == nullptr) return nullptr;
    return {memory, [allocator](void* owned) { allocator->deallocate(owned); }};
  };
}

nv::IHostMemory* make_host_memory(std::string bytes) { return new HostMemoryObject(std::move(bytes)); }

const Integers& ShapeValues::wide(const Integers& values) {
  const std::scoped_lock lock(mutex_);
  return all_.try_emplace(values, values.begin(), values.end()).first->first;
}

const std::int32_t* ShapeValues::narrow(const Integers& values) {
  const std::scoped_lock lock(mutex_);
  return all_.try_emplace(values, values.begin(), values.end()).first->second.data();
}

}  // namespace ferrule::tensorrt

namespace nvinfer1::detail {

using namespace ferrule::tensorrt;

void forgetLogger(ILogger* logger) noexcept {
  std::unique_lock lock(process().mutex);
  const auto entry = process().loggers.extract(logger);
  if (process().last_logger == logger) process().last_logger = nullptr;
  lock.unlock();
  if (entry.empty()) return;
  const std::scoped_lock slot_lock(entry.mapped()->mutex);
  entry.mapped()->logger = nullptr;
}

ILogger* lastLogger() noexcept {
  const std::scoped_lock lock(process().mutex);
  return process().last_logger;
}

void* bytesOf(const Object* memory) noexcept {
  return attempt<HostMemoryObject, void*>(memory, "data", nullptr, [](auto& self) { return self.bytes.data(); });
}

std::size_t lengthOf(const Object* memory) noexcept {
  return attempt<HostMemoryObject, std::size_t>(memory, "size", 0, [](auto& self) { return self.bytes.size(); });
}

Object::Object() : common(new Common) {}
Object::~Object() { delete common; }
void Object::destroy() noexcept { delete maybe_null(this); }

void Object::setErrorRecorder(IErrorRecorder* recorder) noexcept {
  attempt<Object>(this, __func__, [&](Object&) { common->reporter.set_recorder(recorder); });
}

IErrorRecorder* Object::getErrorRecorder() const noexcept {
  return attempt<Object, IErrorRecorder*>(this, __func__, nullptr,
                                          [&](Object&) { return common->reporter.recorder(); });
}

ILogger* Object::getLogger() const noexcept {
  return attempt<Object, ILogger*>(this, __func__, nullptr, [&](Object&) { return common->reporter.logger(); });
}

bool Object::keep(const char* name, int64_t index, int64_t value) noexcept {
  return attempt<Object>(this, "a setter", [&](Object&) { common->numbers[{text_or_empty(name), index}] = value; });
}

int64_t Object::kept(const char* name, int64_t index, int64_t otherwise) const noexcept {
  return attempt<Object>(this, "a getter", otherwise, [&](Object&) {
    const auto found = common->numbers.find({text_or_empty(name), index});
    return found != common->numbers.end() ? found->second : otherwise;
  });
}

bool Object::keepText(const char* name, const char* chars) noexcept {
  return attempt<Object>(this, "a setter", [&](Object&) { common->texts[name] = text_or_empty(chars); });
}

const char* Object::keptText(const char* name, const char* otherwise) const noexcept {
  return attempt<Object>(this, "a getter", otherwise, [&](Object&) {
    return common->texts.contains(name) ? common->texts.at(name).c_str() : otherwise;
  });
}

bool Object::ignore(const char* call, const char* consequence) const noexcept {
  return attempt<Object>(this, call, [&](Object&) {
    common->reporter.log()(ferrule::Severity::warning, text(call, " has no effect in Ferrule: ", consequence));
  });
}

bool Object::refuse(const char* call, const char* remedy) const noexcept {
  const auto fail = [&] {
    ferrule::tensorrt::refuse(ferrule::ErrorCode::unsupported, text("Ferrule cannot honour ", call), remedy);
  };
  return attempt<Object>(
      this, call, [&](Object&) { common->network != nullptr ? common->network->definition.dooming(fail) : fail(); });
}

}  // namespace nvinfer1::detail
