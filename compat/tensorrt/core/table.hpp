// The tables of NvInferEnums.h and NvInferLayerTable.h as data, for the lowering and for Python.
#pragma once

#include <set>
#include <span>

#include "core/support.hpp"

namespace ferrule::tensorrt {

using Names = std::set<std::string, std::less<>>;

/// Without the `k`.
struct Enumerator {
  std::string name;
  int number = 0;
};

std::vector<std::string> enumeration_names();
/// As release `era` numbers them.
std::vector<Enumerator> enumerators(std::string_view enumeration, int era = 8);
int enumerator_number(std::string_view enumeration, std::string_view name, int era = 8);
/// Throws if there is none with that number.
std::string enumerator_name(std::string_view enumeration, std::int64_t number);
/// The enumerators whose bits are set.
Names flag_names(std::string_view enumeration, std::uint32_t mask, int era);

struct Property {
  /// As in Python.
  std::string_view name;
  std::string_view type;
  /// Its default, or the position of the input that it stands for if its type is `ITensor`.
  std::string_view initial;
};

struct LayerClass {
  std::string_view name;
  std::string_view kind;
  /// In LayerType, with the `k`.
  std::string_view type;
  std::vector<Property> properties;

  /// Null if there is none. `key` may be a parameter's name.
  const Property* find(std::string_view key) const;
};

std::span<const LayerClass> layer_classes();
const LayerClass& class_of(std::string_view kind);
/// The name under which a property's value is kept.
std::string_view stored_key(const Property& property);

struct Parameter {
  std::string name;
  std::string type;
  /// Its default as C++ spells it, or empty.
  std::string initial;
};

/// A method that adds a layer.
struct AddCall {
  /// `network`, `loop` or `conditional`.
  std::string_view owner;
  /// As in Python.
  std::string_view name;
  std::string_view kind;
  std::vector<Parameter> parameters;
};

std::span<const AddCall> add_calls();

}  // namespace ferrule::tensorrt
