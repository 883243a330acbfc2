// The operator interface. An operator is a plain struct with
//
//   static constexpr std::string_view name;
//   void fields(Fields& field);                          // if it has any
//   Types infer(const Facts& in) const;                  // validates too; extents may be unknown
//   void evaluate(const Arguments& in, Results out) const;   // the reference; `infer` has accepted these inputs
//
// and, where they apply,
//
//   static constexpr std::uint32_t shape_inputs;         // bit i: the values of input i decide an output's shape
//   static constexpr bool accepts_unranked = true;       // see below
//   std::optional<Partial> propagate(const Facts& in) const;  // what is known of output 0's elements
//
// If an input has no rank, `infer` is not called, and the one output is unranked with input 0's element type.
// An operator for which that is wrong sets `accepts_unranked`. Its source file ends with FERRULE_DEFINE_OP.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "graph/attributes.hpp"
#include "graph/facts.hpp"

namespace ferrule {

/// An operator type's functions, with the type erased.
struct OpInfo {
  std::string_view name;
  std::uint32_t shape_inputs;
  bool accepts_unranked;
  std::shared_ptr<void> (*clone)(const void* op_or_null);
  void (*fields)(void* op, Fields&);
  Types (*infer)(const void* op, const Facts&);
  void (*evaluate)(const void* op, const Arguments&, Results);
  std::optional<Partial> (*propagate)(const void* op, const Facts&);
};

template <class T>
const OpInfo& op_info();

template <class T>
concept Operator = requires(const T& op, const Facts& facts) { op.infer(facts), T::name; };

/// An immutable operator of any type, with its attributes.
class Op {
 public:
  Op() = default;
  template <Operator T>
  Op(const T& op) : info_(&op_info<T>()), op_(info_->clone(&op)) {}  // NOLINT(google-explicit-constructor)
  /// The operator that `name()` and `attributes()` describe. Throws if there is none.
  static Op restore(std::string_view name, Attributes attributes);

  explicit operator bool() const { return info_ != nullptr; }
  std::string_view name() const { return info_->name; }
  template <class T>
  bool is() const {
    return info_ == &op_info<T>();
  }
  /// Null if it is of another type.
  template <class T>
  const T* as() const {
    return is<T>() ? static_cast<const T*>(op_.get()) : nullptr;
  }

  Attributes attributes() const;
  /// The name and attributes. Equal texts mean equal operators.
  std::string describe() const;
  bool is_shape_input(std::size_t input) const { return input < 32 && (info_->shape_inputs >> input & 1U) != 0; }

  Types infer(const Facts& inputs) const;
  std::optional<Partial> propagate(const Facts& inputs) const { return info_->propagate(op_.get(), inputs); }
  /// Checks the inputs, which are on the host, then allocates the outputs and runs the reference.
  std::vector<Tensor> evaluate(std::span<const Tensor> inputs) const;

 private:
  const OpInfo* info_ = nullptr;
  std::shared_ptr<const void> op_;
};

/// The names that `Op::restore` knows, sorted.
std::vector<std::string> op_names();

}  // namespace ferrule
