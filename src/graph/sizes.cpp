#include "graph/sizes.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"
#include "base/hash.hpp"

namespace ferrule {
namespace {

std::size_t symbol_of(Size size) { return static_cast<std::size_t>(-2 - size.value); }

void read_arguments(const Partial& arguments, std::span<const std::int64_t> values, Integers& numbers) {
  numbers.clear();
  for (const Size argument : arguments) numbers.push_back(value_of(argument, values));
}

bool is_trivial(std::int64_t number, Sizes::Kind kind) {
  if (kind == Sizes::Kind::real) return number == 0;
  return kind == Sizes::Kind::fixed || (number <= 1 && (kind == Sizes::Kind::extent || number >= -1));
}

}  // namespace

Size Sizes::add_symbol(std::int64_t example, Kind kind) {
  symbols_.push_back({.is_real = kind == Kind::real});
  examples_.push_back(example);
  return {false, -1 - std::ssize(symbols_)};
}

Size Sizes::symbol_for(std::int64_t example, Kind kind) {
  if (is_trivial(example, kind)) return {true, example};
  const auto [found, is_new] = by_example_.try_emplace(example);
  if (is_new) found->second = add_symbol(example, kind).value;
  return current({false, found->second});
}

Size Sizes::add_input(std::int64_t example, Kind kind) {
  FERRULE_ASSERT(equations_.empty());
  return inputs_.emplace_back(symbol_for(example, kind));
}

Sizes::Trial Sizes::try_changed(const Equation& equation, Change change, std::size_t results) const {
  Trial trial;
  for (const Size argument : equation.arguments) {
    const std::int64_t number = value_of(argument, examples_);
    // Each symbol is nudged by an odd step of its own, and a real one by a fraction.
    const auto is_same = [&](Size other) { return !other.known && other.value == argument.value; };
    const std::int64_t step = 1 + 2 * (std::ranges::find_if(equation.arguments, is_same) - equation.arguments.begin());
    const auto changed = [&](auto x, auto by) { return change == Change::nudged ? x + by : x == 0 ? x + 1 : 2 * x; };
    if (argument.known) {
      trial.arguments.push_back(number);
    } else if (symbols_[symbol_of(argument)].is_real) {
      trial.arguments.push_back(
          std::bit_cast<std::int64_t>(changed(std::bit_cast<double>(number), 0.7 * static_cast<double>(step))));
    } else {
      trial.arguments.push_back(number > INT32_MAX || number < INT32_MIN ? number / 2 : changed(number, step));
    }
  }
  try {
    equation.formula(trial.arguments, trial.results);
    if (trial.results.size() == results) return trial;
  } catch (const Exception&) {  // NOLINT(bugprone-empty-catch): the formula has no results there
  }
  return {};
}

/// A constant or an argument if it seems to stay one, and else a new symbol.
Size Sizes::result_of_arithmetic(const Equation& equation, std::int64_t example, std::size_t index, Kind kind,
                                 const Trial& doubled, const Trial& nudged) {
  if (doubled.results.empty()) return add_symbol(example, kind);
  // Symbols that follow from one another, as an area does from a side, cannot be nudged together.
  const auto first = std::ranges::find(equation.arguments, false, &Size::known);
  const auto is_another = [&](Size argument) { return !argument.known && argument.value != first->value; };
  const bool trusts_nudge = !nudged.results.empty() && std::ranges::none_of(equation.arguments, is_another);
  if (doubled.results[index] == example && (!trusts_nudge || nudged.results[index] == example)) return {true, example};
  for (std::size_t i = 0; i < equation.arguments.size(); ++i) {
    const Size argument = equation.arguments[i];
    if (!argument.known && value_of(argument, examples_) == example && doubled.results[index] == doubled.arguments[i] &&
        (nudged.results.empty() || nudged.results[index] == nudged.arguments[i]))
      return argument;
  }
  return add_symbol(example, kind);
}

Partial Sizes::derive(const Partial& arguments, Formula formula, Kind kind, std::uint64_t key) {
  Equation equation{.formula = std::move(formula)};
  for (const Size argument : arguments) {
    const Size size = equation.arguments.emplace_back(current(argument));
    if (key != 0) key = hash_combine(key + (size.known ? 1 : 0), static_cast<std::uint64_t>(size.value));
  }
  if (const auto found = by_key_.find(key); found != by_key_.end()) return equations_[found->second].results;

  Integers numbers;
  Integers results;
  read_arguments(equation.arguments, examples_, numbers);
  equation.formula(numbers, results);
  const bool is_closed = std::ranges::all_of(equation.arguments, &Size::known);
  const bool is_fixed = is_closed || kind == Kind::fixed;
  const bool is_arithmetic = !is_fixed && kind != Kind::extent;
  const Trial doubled = is_fixed ? Trial{numbers, results} : try_changed(equation, Change::doubled, results.size());
  const Trial nudged = is_arithmetic ? try_changed(equation, Change::nudged, results.size()) : Trial{};
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (is_arithmetic) {
      equation.results.push_back(result_of_arithmetic(equation, results[i], i, kind, doubled, nudged));
      continue;
    }
    const auto is_among_arguments = [&](bool known) {
      return std::ranges::any_of(equation.arguments, [&](Size argument) {
        return argument.known == known && value_of(argument, examples_) == results[i];
      });
    };
    const bool stays = (!doubled.results.empty() && doubled.results[i] == results[i]) ||
                       (is_among_arguments(true) && !is_among_arguments(false));
    equation.results.push_back(symbol_for(results[i], stays ? Kind::fixed : kind));
  }
  if (is_closed) return equation.results;
  if (key != 0) by_key_[key] = equations_.size();
  return equations_.emplace_back(std::move(equation)).results;
}

void Sizes::fix(Size size) {
  if (current(size).known) return;
  symbols_[symbol_of(size)].is_fixed = true;
}

Size Sizes::current(Size size) const {
  return !size.known && symbols_[symbol_of(size)].is_fixed ? Size{true, examples_[symbol_of(size)]} : size;
}

bool Sizes::assign(const Partial& sizes, std::span<const std::int64_t> numbers, Integers& values) const {
  if (sizes.size() != numbers.size()) return false;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (!sizes[i].known && symbol_of(sizes[i]) == values.size()) {
      values.push_back(symbols_[values.size()].is_fixed ? examples_[values.size()] : numbers[i]);
    }
    if (value_of(sizes[i], values) != numbers[i]) return false;
  }
  return true;
}

bool Sizes::evaluate(std::span<const std::int64_t> inputs, Integers& values) const {
  values.clear();
  if (!assign(inputs_, inputs, values)) return false;
  Integers numbers;
  Integers results;
  try {
    return std::ranges::all_of(equations_, [&](const Equation& equation) {
      read_arguments(equation.arguments, values, numbers);
      results.clear();
      equation.formula(numbers, results);
      return assign(equation.results, results, values);
    });
  } catch (const Exception&) {
    // Planning for these inputs will meet the same fault, and can name its node.
    return false;
  }
}

Shape value_of(Shape extents, std::span<const std::int64_t> values) {
  for (int axis = 0; axis < extents.rank(); ++axis) {
    if (extents[axis] < unknown_extent) extents[axis] = value_of(Size{false, extents[axis]}, values);
  }
  return extents;
}

Tensor value_of(const TensorType& type, const Partial& elements, std::span<const std::int64_t> values) {
  Integers numbers;
  read_arguments(elements, values, numbers);
  return tensor_of_sizes(type, numbers);
}

void append_sizes(const Tensor& tensor, Integers& numbers) {
  if (is_float(tensor.dtype())) {
    for (const double real : read_reals(tensor)) numbers.push_back(std::bit_cast<std::int64_t>(real));
  } else {
    for (const std::int64_t integer : read_integers(tensor)) numbers.push_back(integer);
  }
}

Tensor tensor_of_sizes(const TensorType& type, std::span<const std::int64_t> numbers) {
  if (!is_float(type.dtype)) return integer_tensor(type, numbers);
  Reals reals;
  for (const std::int64_t number : numbers) reals.push_back(std::bit_cast<double>(number));
  return real_tensor(type, reals);
}

Partial sizes_of(const Shape& extents) {
  Partial sizes;
  for (const std::int64_t extent : extents) sizes.push_back({extent >= unknown_extent, extent});
  return sizes;
}

Shape extents_of(const Partial& sizes) {
  Shape extents;
  for (const Size size : sizes) extents.push_back(size.value);
  return extents;
}

bool has_symbols(const Shape& extents) {
  return std::ranges::any_of(extents, [](std::int64_t extent) { return extent < unknown_extent; });
}

}  // namespace ferrule
