// The objects behind the interface's pointers, and how their methods turn exceptions into log lines.
#pragma once

#include "NvInfer.h"
#include "core/definition.hpp"

namespace ferrule::tensorrt {

namespace nv = nvinfer1;

/// Speaks to a program's error recorder, or to its logger for as long as that lives, and then to standard error.
class Reporter {
 public:
  Reporter() = default;
  explicit Reporter(nv::ILogger* logger);

  /// For an object that this one's makes. It starts with the same recorder, and may be given another.
  Reporter inherited() const;
  /// It holds for every copy.
  void set_recorder(nv::IErrorRecorder* recorder);
  nv::IErrorRecorder* recorder() const;
  nv::ILogger* logger() const;
  Log log() const;
  /// Reports the exception in flight, and keeps it as the reason why an object may be null.
  void report_failure() const noexcept;
  /// Logs that `call` was made on a null object, and why that may be.
  static void report_null(const char* call) noexcept;
  [[noreturn]] static void exit_for_null(const char* call) noexcept;
  static std::string last_failure();

  struct Slot;
  struct Recording;

 private:
  Reporter without_recorder() const;
  void say(nv::ILogger::Severity severity, const std::string& message) const noexcept;

  std::shared_ptr<Slot> slot_;
  std::shared_ptr<Recording> recording_;
};

struct NetworkState;

}  // namespace ferrule::tensorrt

struct nvinfer1::detail::Object::Common {
  ferrule::tensorrt::Reporter reporter;
  std::map<std::pair<std::string, std::int64_t>, std::int64_t> numbers;
  std::map<std::string, std::string> texts;
  /// Of a network and its parts: the network, and the position of this tensor, layer or group.
  ferrule::tensorrt::NetworkState* network = nullptr;
  int index = -1;
};

namespace ferrule::tensorrt {

/// Compilers assume that `this` and references are not null, and would delete a plain test.
template <class T>
T* maybe_null(const T* address) {
  const T* volatile hidden = address;
  return const_cast<T*>(hidden);
}

/// Runs `body` on the object behind `face`, which is one of its base classes. A failure gives `fallback`.
template <class Self, class Result, class Body>
Result attempt(const nv::detail::Object* face, const char* call, Result fallback, const Body& body) noexcept {
  auto* const self = static_cast<Self*>(maybe_null(face));
  if (self == nullptr) {
    Reporter::report_null(call);
    return fallback;
  }
  try {
    return body(*self);
  } catch (const std::exception&) {
    face->common->reporter.report_failure();
    return fallback;
  }
}

/// The same for a body with no result. False if it fails.
template <class Self, class Body>
bool attempt(const nv::detail::Object* face, const char* call, const Body& body) noexcept {
  return attempt<Self>(face, call, false, [&](Self& self) { return body(self), true; });
}

/// A new object that reports as its maker does.
template <class Made, class... Arguments>
Made* make(const Reporter& maker, Arguments&&... arguments) {
  auto* const made = new Made(std::forward<Arguments>(arguments)...);
  made->common->reporter = maker.inherited();
  return made;
}

/// A null argument's text is empty.
inline std::string text_or_empty(const char* chars) { return chars != nullptr ? chars : ""; }

inline constexpr nv::detail::Extents no_extents{-1, {}};
nv::detail::Extents to_extents(const Shape& shape);
Shape to_shape(const nv::detail::Extents& extents);
inline nv::DataType to_data_type(DType dtype) { return static_cast<nv::DataType>(data_type_number(dtype)); }
inline DType to_dtype(nv::DataType type) { return dtype_numbered(static_cast<int>(type)); }
nv::Weights to_weights(const Tensor& tensor);
/// Empty for null.
DeviceAllocator to_allocator(nv::IGpuAllocator* allocator);

nv::IHostMemory* make_host_memory(std::string bytes);

/// A shape tensor's values in both widths, for as long as the program may point at them.
class ShapeValues {
 public:
  const Integers& wide(const Integers& values);
  const std::int32_t* narrow(const Integers& values);

 private:
  Mutex mutex_;
  std::map<Integers, std::vector<std::int32_t>> all_;
};

struct EngineObject final : nv::ICudaEngine {
  explicit EngineObject(std::shared_ptr<Plan> shared) : plan(std::move(shared)) {}

  int find(int index, const char* name) const { return name != nullptr ? plan->index_of(name) : index; }
  const Binding& binding(int index, const char* name) const { return plan->binding(find(index, name)); }

  std::shared_ptr<Plan> plan;
  ShapeValues values;
};

/// The shapes that a context's inputs have now, as its engine sees them.
Shapes shapes_in(const nv::IExecutionContext* context);

/// What a network's handles and its parser share, so that they can be freed in any order.
struct NetworkState {
  NetworkState(Definition::Traits traits, Reporter to) : reporter(std::move(to)), definition(traits, reporter.log()) {}

  /// Makes `part` stand for the tensor, layer or group at `index`.
  void attach(const nv::detail::Object& part, int index);
  nv::ITensor* handle_of(int tensor);
  nv::ILayer* layer_handle(int layer);
  /// -1 for a tensor that is null or of another network.
  int index_of(const nv::ITensor* tensor) const;
  std::vector<int> indices_of(nv::ITensor* const* list, int count) const;

  Reporter reporter;
  Definition definition;
  std::map<int, std::unique_ptr<nv::detail::Object>> tensors;
  std::map<int, std::unique_ptr<nv::ILayer>> layers;
  std::vector<std::unique_ptr<nv::detail::LayerOwner>> groups;
};

struct NetworkObject final : nv::INetworkDefinition {
  NetworkObject(Definition::Traits traits, std::uint32_t flags, const Reporter& builder);

  std::shared_ptr<NetworkState> state;
};

/// Throws if the network is null.
const std::shared_ptr<NetworkState>& state_of(const nv::INetworkDefinition* network);

/// `attempt` for a network or one of its parts. `body` takes the network, and the part's position.
template <class Result, class Body>
Result in_network(const nv::detail::Object* part, const char* call, Result fallback, const Body& body) noexcept {
  return attempt<nv::detail::Object>(part, call, fallback, [&](const nv::detail::Object& self) -> Result {
    return body(*self.common->network, self.common->index);
  });
}

/// The same for a change, whose failure dooms the network.
bool change_network(const nv::detail::Object* part, const char* call,
                    const std::function<void(NetworkState&, int)>& change) noexcept;

}  // namespace ferrule::tensorrt
