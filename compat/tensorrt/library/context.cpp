// IExecutionContext.
#include <algorithm>

#include "core/session.hpp"
#include "library/objects.hpp"

namespace ferrule::tensorrt {
namespace {

struct ContextObject final : nv::IExecutionContext {
  explicit ContextObject(const EngineObject& owner) : engine(owner.plan), session(owner.plan) {
    engine.common->reporter = owner.common->reporter;
  }

  int find(const char* name) const { return engine.plan->index_of(name != nullptr ? name : ""); }
  void bind(void* const* bindings) {
    session.set_addresses(bindings, static_cast<std::size_t>(engine.plan->binding_count()));
  }

  void report() {
    session.synchronise();
    for (const StepTime& time : session.profile_steps())
      profiler->reportLayerTime(time.step.name.c_str(), static_cast<float>(time.milliseconds));
  }

  void run(std::optional<std::int64_t> batch, Stream stream, const cudaEvent_t* consumed, bool waits) {
    session.enqueue(batch, stream);
    if (consumed != nullptr && *consumed != nullptr) session.record(*consumed, stream);
    if (waits) session.synchronise();
    if (profiler != nullptr && (waits || getEnqueueEmitsProfile())) report();
  }

  /// Its own handle, since the program may free the engine first.
  EngineObject engine;
  Session session;
  nv::IProfiler* profiler = nullptr;
  cudaEvent_t input_consumed = nullptr;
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

Shapes shapes_in(const nv::IExecutionContext* context) {
  if (context == nullptr) return {};
  return in_turn(context, "the inspector", Shapes(),
                 [](auto& self) { return self.session.inner_shapes(self.engine.getMaxBatchSize()); });
}

}  // namespace ferrule::tensorrt

namespace nvinfer1 {

using namespace ferrule::tensorrt;
using detail::Extents;

IExecutionContext* ICudaEngine::createExecutionContext(ExecutionContextAllocationStrategy) const noexcept {
  if (maybe_null(this) == nullptr) Reporter::exit_for_null(__func__);
  return attempt<EngineObject, IExecutionContext*>(
      this, __func__, nullptr, [&](auto& self) { return make<ContextObject>(common->reporter, self); });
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
  return in_turn(this, __func__, [&](auto& self) { self.run({}, stream, &self.input_consumed, false); });
}

bool IExecutionContext::setShape(int32_t index, const char* name, const Extents& shape) noexcept {
  return in_turn(this, "setting a shape",
                 [&](auto& self) { self.session.set_shape(self.engine.find(index, name), to_shape(shape)); });
}

Extents IExecutionContext::shape(int32_t index, const char* name) const noexcept {
  return in_turn(this, "a shape query", no_extents,
                 [&](auto& self) { return to_extents(self.session.shape(self.engine.find(index, name))); });
}

bool IExecutionContext::setInputShapeBinding(int32_t index, const int32_t* values) noexcept {
  return in_turn(this, __func__, [&](auto& self) {
    const Binding& input = self.engine.binding(index, nullptr);
    self.session.set_values(
        index, Integers(values, values + (values != nullptr && input.is_shape ? input.type.shape.count() : 0)));
  });
}

bool IExecutionContext::getShapeBinding(int32_t index, int32_t* values) const noexcept {
  return values != nullptr &&
         in_turn(this, __func__, [&](auto& self) { std::ranges::copy(self.session.values(index), values); });
}

bool IExecutionContext::allInputDimensionsSpecified() const noexcept {
  return in_turn(this, __func__, false, [](auto& self) {
    return std::ranges::all_of(self.session.open_inputs(),
                               [&](int index) { return self.session.shape(index).is_concrete(); });
  });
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
  return in_turn<int64_t>(this, __func__, -1, [&](auto& self) { return self.session.most_bytes(self.find(name)); });
}

bool IExecutionContext::setTensorAddress(const char* name, void* data) noexcept {
  return in_turn(this, __func__, [&](auto& self) { self.session.set_address(self.find(name), data); });
}

void* IExecutionContext::getOutputTensorAddress(const char* name) const noexcept {
  return in_turn<void*>(this, __func__, nullptr, [&](auto& self) { return self.session.address(self.find(name)); });
}

bool IExecutionContext::setOutputAllocator(const char* name, IOutputAllocator* allocator) noexcept {
  return in_turn(this, __func__, [&](auto& self) {
    const auto allocate = [allocator, own = text_or_empty(name)](const ferrule::Shape& shape, std::size_t bytes,
                                                                 void* current, ferrule::Stream stream) {
      void* const memory =
          allocator->reallocateOutputAsync(own.c_str(), current, bytes, 256, static_cast<cudaStream_t>(stream));
      allocator->ferruleNotify(own.c_str(), to_extents(shape));
      return memory;
    };
    self.session.set_allocator(self.find(name), allocator != nullptr ? allocate : Session::Allocator());
    keep(name, -1, reinterpret_cast<std::intptr_t>(allocator));
  });
}

bool IExecutionContext::setInputConsumedEvent(cudaEvent_t event) noexcept {
  return in_turn(this, __func__, [&](auto& self) { self.input_consumed = event; });
}

cudaEvent_t IExecutionContext::getInputConsumedEvent() const noexcept {
  return in_turn<cudaEvent_t>(this, __func__, nullptr, [](auto& self) { return self.input_consumed; });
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

bool IExecutionContext::reportToProfiler() const noexcept {
  return getProfiler() != nullptr && in_turn(this, __func__, [](auto& self) { self.report(); });
}

const ICudaEngine& IExecutionContext::getEngine() const noexcept {
  return *attempt<ContextObject, ICudaEngine*>(this, __func__, nullptr, [](auto& self) { return &self.engine; });
}

}  // namespace nvinfer1
