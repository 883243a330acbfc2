// IRuntime, ICudaEngine and IExecutionContext.
#include "core/session.hpp"
#include "library/objects.hpp"

namespace ferrule::tensorrt {
namespace {

struct RuntimeObject final : nv::IRuntime {
  using Face = nv::IRuntime;
  Reporter reporter;
};

struct EngineObject final : nv::ICudaEngine {
  using Face = nv::ICudaEngine;
  EngineObject(std::shared_ptr<Plan> shared, Reporter to) : plan(std::move(shared)), reporter(std::move(to)) {}

  int find(int index, const char* name) const { return name != nullptr ? plan->index_of(name) : index; }
  const Binding& binding(int index, const char* name) const { return plan->binding(find(index, name)); }

  std::shared_ptr<Plan> plan;
  Reporter reporter;
};

struct ContextObject final : nv::IExecutionContext {
  using Face = nv::IExecutionContext;
  explicit ContextObject(const EngineObject& owner)
      : engine(owner.plan, owner.reporter), session(owner.plan), reporter(owner.reporter) {}

  int find(const char* name) const { return engine.plan->index_of(text_or_empty(name)); }
  void bind(void* const* bindings) {
    session.set_addresses(bindings, static_cast<std::size_t>(engine.plan->binding_count()));
  }

  void run(std::optional<std::int64_t> batch, Stream stream, const cudaEvent_t* consumed, bool waits) {
    session.enqueue(batch, stream);
    if (consumed != nullptr) session.record(*consumed, stream);
    if (waits || profiler != nullptr) session.synchronise();
    if (profiler == nullptr) return;
    for (const StepTime& time : session.profile_steps()) {
      profiler->reportLayerTime(time.step.name.c_str(), static_cast<float>(time.milliseconds));
    }
  }

  /// Its own handle, since the program may free the engine first.
  EngineObject engine;
  Session session;
  Reporter reporter;
  nv::IProfiler* profiler = nullptr;
  Turns turns;
};

/// `attempt` for a context, whose calls take turns.
template <class Result, class Body>
Result in_turn(const nv::IExecutionContext* face, const char* call, Result fallback, const Body& body) noexcept {
  return attempt<ContextObject, Result>(face, call, fallback, [&](ContextObject& self) {
    const std::scoped_lock turn(self.turns);
    return body(self);
  });
}

template <class Body>
bool in_turn(const nv::IExecutionContext* face, const char* call, const Body& body) noexcept {
  return in_turn(face, call, false, [&](ContextObject& self) { return body(self), true; });
}

}  // namespace

nv::ICudaEngine* make_engine(std::shared_ptr<Plan> plan, Reporter reporter) {
  return new EngineObject(std::move(plan), std::move(reporter));
}

}  // namespace ferrule::tensorrt

namespace nvinfer1 {

using namespace ferrule::tensorrt;
using detail::Extents;

IRuntime* createInferRuntime(ILogger& logger) noexcept {
  auto* const runtime = new RuntimeObject;
  runtime->reporter = Reporter(maybe_null(&logger));
  return runtime;
}

ICudaEngine* IRuntime::deserializeCudaEngine(const void* blob, std::size_t size, IPluginFactory* /*factory*/) noexcept {
  return attempt<RuntimeObject, ICudaEngine*>(this, __func__, nullptr, [&](auto& self) {
    const std::string_view bytes(static_cast<const char*>(blob), blob != nullptr ? size : 0);
    if (const std::string earlier = Reporter::last_failure(); bytes.empty() && !earlier.empty()) {
      refuse(ferrule::ErrorCode::wrong_format, "the engine has no bytes", text("mend this earlier failure: ", earlier));
    }
    return make_engine(Plan::load(bytes, default_device(), self.reporter.log()), self.reporter);
  });
}

IHostMemory* ICudaEngine::serialize() const noexcept {
  if (maybe_null(this) == nullptr) Reporter::exit_for_null(__func__);
  return attempt<EngineObject, IHostMemory*>(
      this, __func__, nullptr, [](auto& self) { return make_host_memory(self.plan->engine().save_bytes()); });
}

IExecutionContext* ICudaEngine::createExecutionContext() const noexcept {
  if (maybe_null(this) == nullptr) Reporter::exit_for_null(__func__);
  return attempt<EngineObject, IExecutionContext*>(this, __func__, nullptr,
                                                   [](auto& self) { return new ContextObject(self); });
}

int32_t ICudaEngine::getNbBindings() const noexcept {
  return attempt<EngineObject>(this, __func__, 0, [](auto& self) { return self.plan->binding_count(); });
}

int32_t ICudaEngine::getNbIOTensors() const noexcept {
  return attempt<EngineObject>(this, __func__, 0,
                               [](auto& self) { return static_cast<int>(self.plan->bindings().size()); });
}

int32_t ICudaEngine::getBindingIndex(const char* name) const noexcept {
  return attempt<EngineObject>(this, __func__, -1,
                               [&](auto& self) { return self.plan->index_of(text_or_empty(name)); });
}

const char* ICudaEngine::getBindingName(int32_t index) const noexcept {
  return attempt<EngineObject>(this, __func__, "", [&](auto& self) { return self.plan->binding_name(index).c_str(); });
}

int32_t ICudaEngine::getMaxBatchSize() const noexcept {
  return attempt<EngineObject>(this, __func__, 0, [](auto& self) {
    return static_cast<int>(std::max<int64_t>(self.plan->interface().max_batch, 1));
  });
}

bool ICudaEngine::hasImplicitBatchDimension() const noexcept {
  return attempt<EngineObject>(this, __func__, false, [](auto& self) { return self.plan->is_implicit(); });
}

int32_t ICudaEngine::getNbOptimizationProfiles() const noexcept {
  return attempt<EngineObject>(this, __func__, 0, [](auto& self) { return self.plan->profile_count(); });
}

int32_t ICudaEngine::getNbLayers() const noexcept {
  return attempt<EngineObject>(this, __func__, 0,
                               [](auto& self) { return static_cast<int>(self.plan->engine().info().layers); });
}

TensorIOMode ICudaEngine::mode(int32_t index, const char* name) const noexcept {
  return attempt<EngineObject>(this, "a binding query", TensorIOMode::kNONE, [&](auto& self) {
    return self.binding(index, name).is_input ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT;
  });
}

DataType ICudaEngine::type(int32_t index, const char* name) const noexcept {
  return attempt<EngineObject>(this, "a binding query", DataType::kFLOAT,
                               [&](auto& self) { return to_data_type(self.binding(index, name).type.dtype); });
}

Extents ICudaEngine::shape(int32_t index, const char* name) const noexcept {
  return attempt<EngineObject>(this, "a binding query", no_extents,
                               [&](auto& self) { return to_extents(self.binding(index, name).type.shape); });
}

Extents ICudaEngine::profileShape(int32_t index, const char* name, int32_t profile,
                                  OptProfileSelector select) const noexcept {
  return attempt<EngineObject>(this, "a profile query", no_extents, [&](auto& self) {
    return to_extents(self.plan->profile_shape(self.find(index, name), profile, static_cast<int>(select)));
  });
}

bool IExecutionContext::execute(int32_t batchSize, void* const* bindings) noexcept {
  return in_turn(this, __func__, [&](auto& self) { self.bind(bindings), self.run(batchSize, nullptr, nullptr, true); });
}

bool IExecutionContext::executeV2(void* const* bindings) noexcept {
  return in_turn(this, __func__, [&](auto& self) { self.bind(bindings), self.run({}, nullptr, nullptr, true); });
}

bool IExecutionContext::enqueue(int32_t batchSize, void* const* bindings, cudaStream_t stream,
                                cudaEvent_t* inputConsumed) noexcept {
  return in_turn(this, __func__,
                 [&](auto& self) { self.bind(bindings), self.run(batchSize, stream, inputConsumed, false); });
}

bool IExecutionContext::enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* inputConsumed) noexcept {
  return in_turn(this, __func__, [&](auto& self) { self.bind(bindings), self.run({}, stream, inputConsumed, false); });
}

bool IExecutionContext::enqueueV3(cudaStream_t stream) noexcept {
  return in_turn(this, __func__, [&](auto& self) { self.run({}, stream, nullptr, false); });
}

bool IExecutionContext::setShape(int32_t index, const char* name, const Extents& shape) noexcept {
  return in_turn(this, "setting a shape",
                 [&](auto& self) { self.session.set_shape(self.engine.find(index, name), to_shape(shape)); });
}

Extents IExecutionContext::shape(int32_t index, const char* name) const noexcept {
  return in_turn(this, "a shape query", no_extents,
                 [&](auto& self) { return to_extents(self.session.shape(self.engine.find(index, name))); });
}

int32_t IExecutionContext::inferShapes(int32_t nbMaxNames, const char** names) const noexcept {
  return in_turn(this, __func__, -1, [&](auto& self) {
    int count = 0;
    for (const int index : self.session.open_inputs()) {
      if (names != nullptr && count < nbMaxNames) names[count] = self.engine.getBindingName(index);
      ++count;
    }
    return count;
  });
}

int64_t IExecutionContext::getMaxOutputSize(const char* name) const noexcept {
  return in_turn<int64_t>(this, __func__, -1, [&](auto& self) -> int64_t {
    const Binding& binding = self.engine.binding(-1, name);
    const int64_t count = self.session.shape(self.find(name)).count() * self.engine.getMaxBatchSize();
    return count < 0 ? -1 : count * static_cast<int64_t>(size_of(binding.type.dtype));
  });
}

bool IExecutionContext::setTensorAddress(const char* name, void* data) noexcept {
  return in_turn(this, __func__, [&](auto& self) { self.session.set_address(self.find(name), data); });
}

const void* IExecutionContext::getTensorAddress(const char* name) const noexcept {
  return in_turn<void*>(this, __func__, nullptr, [&](auto& self) { return self.session.address(self.find(name)); });
}

bool IExecutionContext::setOutputAllocator(const char* name, detail::OutputAllocator* allocator) noexcept {
  return in_turn(this, __func__, [&](auto& self) {
    const auto allocate = [allocator, own = text_or_empty(name)](const ferrule::Shape& shape, std::size_t bytes,
                                                                 void* current, ferrule::Stream stream) {
      return allocator->allocateFor(own.c_str(), current, bytes, to_extents(shape), static_cast<cudaStream_t>(stream));
    };
    self.session.set_allocator(self.find(name), allocator != nullptr ? allocate : Session::Allocator());
  });
}

bool IExecutionContext::setOptimizationProfile(int32_t index) noexcept {
  return in_turn(this, __func__, [&](auto& self) { self.session.select_profile(index); });
}

int32_t IExecutionContext::getOptimizationProfile() const noexcept {
  return in_turn(this, __func__, -1, [](auto& self) { return self.session.profile(); });
}

void IExecutionContext::setProfiler(IProfiler* profiler) noexcept {
  in_turn(this, __func__, [&](auto& self) { self.profiler = profiler; });
}

IProfiler* IExecutionContext::getProfiler() const noexcept {
  return in_turn<IProfiler*>(this, __func__, nullptr, [](auto& self) { return self.profiler; });
}

const ICudaEngine& IExecutionContext::getEngine() const noexcept {
  return *attempt<ContextObject, ICudaEngine*>(this, __func__, nullptr, [](auto& self) { return &self.engine; });
}

}  // namespace nvinfer1
