// Lowers the sites of a Structure into graphs.
#pragma once

#include <memory>

#include "import/builder.hpp"
#include "import/expansion.hpp"
#include "import/tensorflow/operators.hpp"
#include "import/tensorflow/structure.hpp"

namespace ferrule::tensorflow {

/// What lasts for one import.
struct Session {
  const Structure& structure;
  const ImportOptions& options;
  Model& model;
  /// Null for an unknown operator.
  const OperatorRow* (*find)(std::string_view op);
  std::size_t input_count = 0;
  /// The file lists no values for its weights.
  bool is_stripped = false;
  std::size_t work = 0;
  ExpansionForecast forecast;

  /// Counts one visit to a site. Branches and conditions are lowered more than once, and nesting multiplies that.
  void spend();
};

/// A TensorArray or a TensorList.
struct List {
  /// The elements, stacked. Absent until one is written.
  ValueId elements = ValueId::none;
  /// Instead, the elements joined along their first axis, when those extents may differ.
  ValueId joined = ValueId::none;
  /// The length that it was made with, as an int64 vector of one.
  ValueId size = ValueId::none;
  /// As declared; it may be unranked.
  TensorType element;
  /// The extents of an element, where the file computes them.
  ValueId element_shape = ValueId::none;
  /// Whether a write past its end lengthens it.
  bool grows = false;
};

/// A graph under construction: the model's, a branch or a loop's body.
class Sheet {
 public:
  explicit Sheet(Model& model) : builder_(model) {}
  explicit Sheet(Sheet* outer);

  Builder& builder() { return builder_; }
  /// The value that stands here for `value` of the outer sheet.
  ValueId capture(ValueId value);
  /// The outer values that have become inputs, in order.
  const ValueIds& captured() const { return captured_; }

  /// Lists travel as values that mean nothing else.
  ValueId add_list(const List& list);
  /// Null for a tensor.
  const List* list(ValueId value) const;

  /// Marks random numbers, and what leads to a suppression, for `finish`.
  void note_random(ValueId value) { random_.push_back(value); }
  void note_boxes(ValueId value) { boxes_.push_back(value); }
  /// Keeps in FP32 what would go wrong in 16 bits.
  void finish();
  /// Ends a sheet that has an outer one. What could not be lowered is added to `faults`, as outer Placeholders.
  Subgraph close(const ValueIds& outputs, ValueIds& faults);

 private:
  std::unique_ptr<Model> own_;
  Builder builder_;
  Sheet* outer_ = nullptr;
  std::map<ValueId, ValueId> captures_;
  ValueIds captured_;
  std::map<ValueId, List> lists_;
  ValueIds random_;
  ValueIds boxes_;
};

/// One lowering of a region. It may share its sheet with the scope around it.
class Scope {
 public:
  Scope(Session& session, Sheet& sheet) : session_(session), sheet_(sheet) {}
  Scope(Scope& outer, Sheet& sheet, std::size_t region)
      : session_(outer.session_), sheet_(sheet), outer_(&outer), region_(region) {}

  Session& session() const { return session_; }
  const Structure& structure() const { return session_.structure; }
  Sheet& sheet() const { return sheet_; }
  Builder& builder() const { return sheet_.builder(); }

  void bind(std::size_t node, ValueIds values) { values_[node] = std::move(values); }
  /// Empty if the site has not been lowered here.
  const ValueIds& outputs(std::size_t node) const;
  /// The value of an edge that has been lowered, here or further out.
  ValueId value(Edge edge);
  /// Lowers what `edges` need of this region, and gives their values.
  ValueIds demand(const Edges& edges);
  /// Lowers all that lies outside every condition and loop, and names the model's tensors.
  void lower_model();

  /// The sites at or below `region` that `edges` depend on, in order. It passes over those for which `stop` holds.
  std::vector<std::size_t> ancestors(const Edges& edges, std::size_t region,
                                     const std::function<bool(std::size_t)>& stop = {}) const;

 private:
  /// `nodes` are of this region, in order, and all that they need is among them or lowered.
  void lower(const std::vector<std::size_t>& nodes);
  void lower_site(std::size_t node);

  Session& session_;
  Sheet& sheet_;
  Scope* outer_ = nullptr;
  std::size_t region_ = 0;
  std::unordered_map<std::size_t, ValueIds> values_;
};

/// Each gives one value for each site of the group.
ValueIds lower_merges(Scope& scope, std::span<const std::size_t> merges);
ValueIds lower_exits(Scope& scope, std::span<const std::size_t> exits);

}  // namespace ferrule::tensorflow
