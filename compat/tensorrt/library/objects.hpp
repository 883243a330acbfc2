// The objects behind the interface's pointers, and how their methods turn exceptions into log lines.
#pragma once

#include "NvInfer.h"
#include "core/definition.hpp"

namespace ferrule::tensorrt {

namespace nv = nvinfer1;

/// Speaks to a program's logger for as long as that lives. After that, errors go to standard error.
class Reporter {
 public:
  Reporter() = default;
  explicit Reporter(nv::ILogger* logger);

  Log log() const;
  /// Logs the exception in flight, and keeps it as the reason why an object may be null.
  void report_failure() const noexcept;
  /// Logs that `call` was made on a null object, and why that may be.
  static void report_null(const char* call) noexcept;
  [[noreturn]] static void exit_for_null(const char* call) noexcept;
  static std::string last_failure();

  struct Slot;

 private:
  void say(nv::ILogger::Severity severity, const std::string& message) const noexcept;

  std::shared_ptr<Slot> slot_;
};

/// Compilers assume that `this` and references are not null, and would delete a plain test.
template <class T>
T* maybe_null(const T* address) {
  const T* volatile hidden = address;
  return const_cast<T*>(hidden);
}

/// Runs `body` on the object behind `face`, whose `Face` is its base class. A failure gives `fallback`.
template <class Self, class Result, class Body>
Result attempt(const typename Self::Face* face, const char* call, Result fallback, const Body& body) noexcept {
  auto* const self = static_cast<Self*>(maybe_null(face));
  if (self == nullptr) {
    Reporter::report_null(call);
    return fallback;
  }
  try {
    return body(*self);
  } catch (const std::exception&) {
    self->reporter.report_failure();
    return fallback;
  }
}

/// The same for a body with no result. False if it fails.
template <class Self, class Body>
bool attempt(const typename Self::Face* face, const char* call, const Body& body) noexcept {
  return attempt<Self>(face, call, false, [&](Self& self) { return body(self), true; });
}

/// A null argument's text is empty.
inline std::string text_or_empty(const char* chars) { return chars != nullptr ? chars : ""; }

inline constexpr nv::detail::Extents no_extents{-1, {}};
nv::detail::Extents to_extents(const Shape& shape);
Shape to_shape(const nv::detail::Extents& extents);
nv::DataType to_data_type(DType dtype);
DType to_dtype(nv::DataType type);

nv::IHostMemory* make_host_memory(std::string bytes);
nv::ICudaEngine* make_engine(std::shared_ptr<Plan> plan, Reporter reporter);

/// What a network's handles and its parser share, so that they can be freed in any order.
struct NetworkState : std::enable_shared_from_this<NetworkState> {
  struct TensorHandle final : nv::ITensor {
    using Face = nv::ITensor;
    NetworkState* network = nullptr;
    int index = -1;
    Reporter reporter;
  };

  NetworkState(Definition::Batch batch, bool narrows_int64, const Reporter& to)
      : reporter(to), definition(batch, narrows_int64, to.log()) {}

  nv::ITensor* handle_of(int tensor);
  /// -1 for a tensor that is null or of another network.
  int index_of(const nv::ITensor* tensor) const;
  std::vector<int> indices_of(nv::ITensor* const* list, int count) const;

  Reporter reporter;
  Definition definition;
  std::map<int, TensorHandle> tensors;
  std::map<int, std::unique_ptr<nv::ILayer>> layers;
};

struct NetworkObject final : nv::INetworkDefinition {
  using Face = nv::INetworkDefinition;
  using Face::attach;

  explicit NetworkObject(std::shared_ptr<NetworkState> shared) : state(std::move(shared)), reporter(state->reporter) {}

  std::shared_ptr<NetworkState> state;
  Reporter reporter;
};

/// Throws if the network is null.
const std::shared_ptr<NetworkState>& state_of(const nv::INetworkDefinition* network);

}  // namespace ferrule::tensorrt
