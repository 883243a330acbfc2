// The messages of onnx.proto, as far as inference needs them. Every view points into the file's bytes.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/elements.hpp"

namespace ferrule::onnx {

using Names = std::vector<std::string_view>;
using Pairs = std::map<std::string_view, std::string_view>;
/// Operator set versions by domain. The standard domain is the empty name.
using Opsets = std::map<std::string_view, std::int64_t>;

/// The deepest that subgraphs and function calls may nest.
inline constexpr int deepest_nesting = 48;
[[noreturn]] void refuse_nesting();

struct GraphProto;

struct AttributeProto {
  std::string_view name;
  /// Inside a function: the caller's attribute that it stands for.
  std::string_view reference;
  std::int64_t type = 0;
  /// A single value is a list of one.
  Integers integers;
  std::vector<float> reals;
  Names texts;
  std::optional<std::string_view> tensor;
  std::optional<std::string_view> sparse_tensor;
  std::shared_ptr<const GraphProto> graph;
};

struct NodeProto {
  std::string_view name;
  std::string_view op_type;
  std::string_view domain;
  std::string_view overload;
  /// An empty name is an optional one that is left out.
  Names inputs;
  Names outputs;
  /// What its subgraphs read from outside themselves, without repeats.
  Names captures;
  std::vector<AttributeProto> attributes;
};

struct ValueProto {
  struct Extent {
    std::int64_t value = -1;
    std::string_view symbol;
  };
  std::string_view name;
  /// What it is if not a tensor, such as `a sequence`.
  std::string_view other_kind;
  std::int64_t element_type = 0;
  std::optional<std::vector<Extent>> shape;
};

struct InitialiserProto {
  std::string_view name;
  /// A TensorProto or a SparseTensorProto.
  std::string_view message;
  bool is_sparse = false;
};

struct GraphProto {
  /// Each after those it reads from, whatever their order in the file.
  std::vector<NodeProto> nodes;
  std::vector<InitialiserProto> initialisers;
  std::vector<ValueProto> inputs;
  std::vector<ValueProto> outputs;
  /// The ranks that the file states for computed values.
  std::map<std::string_view, std::size_t> ranks;
  /// The names that it reads and does not define.
  Names captures;
};

struct FunctionProto {
  std::string_view name;
  std::string_view domain;
  std::string_view overload;
  GraphProto body;
  std::vector<AttributeProto> defaults;
  Opsets opsets;
};

struct ModelProto {
  std::string_view producer;
  std::string_view producer_version;
  Opsets opsets;
  Pairs metadata;
  GraphProto graph;
  std::vector<FunctionProto> functions;
};

ModelProto parse_model(std::string_view bytes);
/// Adds a StringStringEntryProto.
void parse_pair(std::string_view bytes, Pairs& pairs);

}  // namespace ferrule::onnx
