// How one plan comes to serve many input sizes.
//
// A graph is specialised for example sizes, so rules and cost models see plain numbers. Beside that, each number that
// may vary is a symbol: an input's extent, or the result of a formula over earlier symbols. The formulas are the
// operators' own shape rules and references. Whatever the plan takes for granted is a guard.
//
// Extents that are equal in the example share a symbol, which guards that they stay equal. So a rule that compares
// two extents needs no guard of its own. Rules never see the results of shape arithmetic, such as a padding, so each
// of those has a symbol of its own.
#pragma once

#include <functional>
#include <unordered_map>

#include "graph/facts.hpp"

namespace ferrule {

/// A number that is known, or a symbol. A float is the bits of its double.
using Size = PartialElement;

/// Once the planning is done, any thread may call its const functions.
class Sizes {
 public:
  /// Appends its results for these arguments. It throws where there are none, which fails the guards.
  using Formula = std::function<void(std::span<const std::int64_t> arguments, Integers& results)>;
  enum class Kind : std::uint8_t {
    fixed,    ///< guarded to stay as in the example
    extent,   ///< fixed if it is 0 or 1, since plans treat those apart, or if it is not known
    integer,  ///< as an input, fixed if it is -1, 0 or 1
    real,     ///< as an input, fixed if it is 0
  };

  /// The next of the numbers that `evaluate` is given. They all precede the first formula.
  Size add_input(std::int64_t example, Kind kind);
  /// The formula's results. One that does not seem to follow the arguments is guarded to stay as it is.
  /// Formulas with the same arguments and the same `key`, other than 0, are taken for one.
  Partial derive(const Partial& arguments, Formula formula, Kind kind, std::uint64_t key = 0);
  /// Guards that the size stays as in the example.
  void fix(Size size);

  /// `size`, or its number if it has been fixed since.
  Size current(Size size) const;
  /// By symbol.
  const Integers& examples() const { return examples_; }
  /// Gives every symbol its value for these inputs. False if a guard fails.
  bool evaluate(std::span<const std::int64_t> inputs, Integers& values) const;

 private:
  struct Equation {
    Partial arguments;
    Formula formula;
    Partial results;
  };
  enum class Change : std::uint8_t { doubled, nudged };
  /// An equation at other values of its symbols. There are no results if it has none there.
  struct Trial {
    Integers arguments;
    Integers results;
  };
  struct Symbol {
    bool is_real = false;
    bool is_fixed = false;
  };

  Size symbol_for(std::int64_t example, Kind kind);
  Size add_symbol(std::int64_t example, Kind kind);
  Trial try_changed(const Equation& equation, Change change, std::size_t results) const;
  Size result_of_arithmetic(const Equation& equation, std::int64_t example, std::size_t index, Kind kind,
                            const Trial& doubled, const Trial& nudged);
  bool assign(const Partial& sizes, std::span<const std::int64_t> numbers, Integers& values) const;

  Partial inputs_;
  std::vector<Equation> equations_;
  std::vector<Symbol> symbols_;
  Integers examples_;
  std::unordered_map<std::int64_t, std::int64_t> by_example_;
  std::unordered_map<std::uint64_t, std::size_t> by_key_;
};

/// `values` are by symbol.
inline std::int64_t value_of(Size size, std::span<const std::int64_t> values) {
  return size.known ? size.value : values[static_cast<std::size_t>(-2 - size.value)];
}
/// For a shape whose extents below -1 are symbols.
Shape value_of(Shape extents, std::span<const std::int64_t> values);
Tensor value_of(const TensorType& type, const Partial& elements, std::span<const std::int64_t> values);
/// The elements of a host tensor, as sizes hold them.
void append_sizes(const Tensor& tensor, Integers& numbers);
Tensor tensor_of_sizes(const TensorType& type, std::span<const std::int64_t> numbers);
Partial sizes_of(const Shape& extents);
Shape extents_of(const Partial& sizes);
bool has_symbols(const Shape& extents);

}  // namespace ferrule
