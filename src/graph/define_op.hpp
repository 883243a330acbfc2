// For the one source file that defines an operator.
#pragma once

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "graph/op.hpp"

namespace ferrule {

bool register_op(const OpInfo& info) noexcept;

template <class T>
constexpr OpInfo describe_op() {
  OpInfo info{.name = T::name, .shape_inputs = 0, .accepts_unranked = false};
  if constexpr (requires { T::shape_inputs; }) info.shape_inputs = T::shape_inputs;
  if constexpr (requires { T::accepts_unranked; }) info.accepts_unranked = T::accepts_unranked;
  info.clone = [](const void* op) -> std::shared_ptr<void> {
    return op != nullptr ? std::make_shared<T>(*static_cast<const T*>(op)) : std::make_shared<T>();
  };
  info.fields = []([[maybe_unused]] void* op, [[maybe_unused]] Fields& fields) {
    if constexpr (requires(T& self) { self.fields(fields); }) static_cast<T*>(op)->fields(fields);
  };
  info.infer = [](const void* op, const Facts& in) -> Types { return static_cast<const T*>(op)->infer(in); };
  info.evaluate = [](const void* op, const Arguments& in, Results out) {
    static_cast<const T*>(op)->evaluate(in, out);
  };
  info.propagate = []([[maybe_unused]] const void* op, [[maybe_unused]] const Facts& in) -> std::optional<Partial> {
    if constexpr (requires { &T::propagate; }) return static_cast<const T*>(op)->propagate(in);
    return std::nullopt;
  };
  return info;
}

}  // namespace ferrule

/// For an operator that only a plan holds, and that no engine file may name. Use it in namespace `ferrule`.
#define FERRULE_DEFINE_PLAN_OP(Type)                    \
  template <>                                           \
  const OpInfo& op_info<Type>() {                       \
    static constexpr OpInfo info = describe_op<Type>(); \
    return info;                                        \
  }

/// For an operator that engine files hold. Use it in namespace `ferrule`, before any other use of it as an Op.
#define FERRULE_DEFINE_OP(Type) \
  FERRULE_DEFINE_PLAN_OP(Type)  \
  [[maybe_unused]] static const bool registered_##Type = register_op(op_info<Type>());
