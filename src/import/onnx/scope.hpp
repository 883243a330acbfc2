// Walking a graph's nodes, and knowing what its names stand for.
#pragma once

#include <map>
#include <tuple>
#include <unordered_map>

#include "import/expansion.hpp"
#include "import/onnx/layer.hpp"
#include "import/onnx/sequence.hpp"

namespace ferrule::onnx {

/// What all the graphs and functions of one file share.
struct File {
  const ModelProto& proto;
  TensorReader tensors;
  /// By domain, name and overload.
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const FunctionProto*> functions;
  /// Nodes, initialisers and elements of sequences so far, those of every call of a function included.
  std::int64_t lowered = 0;
  ExpansionForecast forecast;
};

/// For `File::forecast`.
std::uint64_t kind_of(const NodeProto& node);

/// Values that are held in a wider type than their own.
using NarrowTypes = std::map<ValueId, const ElementType*>;

/// The names of the main graph, of a subgraph, or of one call of a function.
class Scope {
 public:
  Scope(File& file, Model& model);

  Model& model() const { return *model_; }
  TensorReader& tensors() const { return file_->tensors; }
  NarrowTypes& narrow_types() const { return notes_->narrow_types; }
  /// For some integer values, a quicker way to the same numbers as float32.
  std::map<ValueId, ValueId>& as_floats() const { return notes_->as_floats; }
  /// Null unless `value` stands for a sequence.
  const Sequence* sequence(ValueId value) const;
  /// Gives the value that stands for it: a Placeholder, so that whatever knows nothing of sequences refuses it.
  ValueId add_sequence(const Origin& origin, Sequence sequence);
  std::int64_t opset(std::string_view domain) const;
  /// Throws once the work of the whole import passes its limit.
  void count_layers(std::int64_t count);
  /// The attribute itself, or the caller's that it refers to. Null if the caller has none.
  const AttributeProto* resolve(const AttributeProto& attribute) const;

  /// An empty scope for a subgraph, which is lowered into `model`: this scope's, or one of its own.
  Scope nested(Model& model) const;
  void define(std::string_view name, ValueId value);
  /// Lowers the initialisers and nodes, and gives the outputs. Inputs and captures must be defined.
  ValueIds run(const GraphProto& graph);

 private:
  /// What is known of one graph's values beyond their types.
  struct Notes {
    NarrowTypes narrow_types;
    std::map<ValueId, ValueId> as_floats;
    std::map<ValueId, Sequence> sequences;
  };

  ValueId lookup(std::string_view name);

  void add_initialiser(const InitialiserProto& initialiser);
  ValueIds lower(const NodeProto& node);
  ValueIds call(const FunctionProto& function, const NodeProto& node, const ValueIds& inputs, const Origin& origin);

  File* file_;
  Model* model_;
  std::shared_ptr<Notes> notes_;
  const Opsets* opsets_;
  std::map<std::string_view, const AttributeProto*> arguments_;
  std::unordered_map<std::string_view, ValueId> values_;
  /// Inside a function, the name of the node that calls it and a slash.
  std::string prefix_;
  int depth_ = 0;
};

}  // namespace ferrule::onnx
