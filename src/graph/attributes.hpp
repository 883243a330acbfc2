#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/elements.hpp"

namespace ferrule {

class Graph;

/// A graph that a node owns. It sees nothing outside itself: what it captures, the node passes as inputs.
using Subgraph = std::shared_ptr<const Graph>;

struct Attribute {
  using Data = std::variant<std::int64_t, double, std::string, Integers, Reals, Subgraph>;
  std::string name;
  Data data;
};
using Attributes = std::vector<Attribute>;

/// Visits an operator's fields, to save them or to restore them. Printing, hashing and the engine file all come
/// from that one list, so its names and choices are part of the file format. A field absent from a file keeps
/// its default, which lets an operator gain fields.
class Fields {
 public:
  enum class Direction { save, restore };
  Fields(Attributes& attributes, Direction direction) : attributes_(attributes), direction_(direction) {}

  void operator()(std::string_view name, std::int64_t& field);
  void operator()(std::string_view name, bool& field);
  void operator()(std::string_view name, double& field);
  void operator()(std::string_view name, std::string& field);
  void operator()(std::string_view name, Integers& field);
  void operator()(std::string_view name, Reals& field);
  void operator()(std::string_view name, Subgraph& field);
  void operator()(std::string_view name, DType& field);
  /// An enumeration goes by name; `choices` names its values from 0.
  template <class Enum>
  void operator()(std::string_view name, Enum& field, std::span<const std::string_view> choices) {
    field = static_cast<Enum>(choose(name, static_cast<std::size_t>(field), choices));
  }
  template <class Enum>
  void operator()(std::string_view name, Enum& field, std::initializer_list<std::string_view> choices) {
    (*this)(name, field, std::span(choices.begin(), choices.size()));
  }

 private:
  template <class T>
  void visit(std::string_view name, T& field);
  std::size_t choose(std::string_view name, std::size_t index, std::span<const std::string_view> choices);

  Attributes& attributes_;
  Direction direction_;
};

/// Such as `axis=1 mode=max`, with every digit of each number.
std::string to_string(const Attributes& attributes);

}  // namespace ferrule
