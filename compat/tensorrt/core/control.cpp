// Loops and conditionals. TensorRT marks only their boundaries; the body is whatever depends on their inputs.
#include <algorithm>

#include "core/lowering.hpp"

namespace ferrule::tensorrt {
namespace {

constexpr double last_value = 0;
constexpr double reversed = 2;

Value single(Network& network, const std::string& operation, const Values& inputs, LayerAttributes attributes = {}) {
  return network.add(operation, inputs, {.attributes = std::move(attributes)})[0];
}

Value list(Network& network, const Integers& values) { return network.constant(integer_vector(values)); }

Value scalar_of(Network& network, const Value& value) { return single(network, "Reshape", {value, list(network, {})}); }

/// From the rows of each trip to what a loop output asks for: reversed or not, padded to `length`, and along `axis`.
Value arranged(Network& network, Value rows, const Value& length, bool is_reversed, std::int64_t axis) {
  const int rank = network.type(rows).shape.rank();
  if (is_reversed) {
    rows = single(network, "Slice",
                  {rows, list(network, {-1}), list(network, {INT64_MIN}), list(network, {0}), list(network, {-1})});
  }
  if (length) {
    const Value wide = single(network, "Cast", {length}, {{"to", onnx_type(DType::i64)}});
    const Value missing = single(network, "Sub", {wide, single(network, "Shape", {rows}, {{"end", 1}})});
    const Value amounts = single(network, "Concat", {list(network, {0}), missing}, {{"axis", 0}});
    // Reshaping to these changes nothing, and tells the shape before the trips are counted.
    const Value extents = single(
        network, "Concat",
        {single(network, "Reshape", {wide, list(network, {1})}), single(network, "Shape", {rows}, {{"start", 1}})},
        {{"axis", 0}});
    rows = single(network, "Pad", {rows, amounts, {}, list(network, {0})});
    rows = single(network, "Reshape", {rows, extents}, {{"allowzero", 1}});
  }
  return axis == 0 ? rows : single(network, "Transpose", {rows}, {{"perm", moving(rank, 0, axis)}});
}

}  // namespace

std::vector<int> Definition::members(int group, std::string_view kind) {
  std::vector<int> found;
  for (int index = 0; index < layer_count(); ++index) {
    if (layer(index).group == group && layer(index).kind == kind) found.push_back(index);
  }
  return found;
}

int Definition::trip_limit(int group, std::string_view kind) {
  const Reals wanted{static_cast<double>(enumerator_number("TripLimit", kind))};
  for (const int member : members(group, "trip_limit")) {
    if (numbers(member, "kind") == wanted) return layer(member).inputs[0];
  }
  return -1;
}

/// A loop's next carried values and then its stacks, or a conditional's pairs of outputs.
std::vector<int> Definition::results_of(int group) {
  std::vector<int> results;
  for (const int member : members(group, "recurrence")) {
    if (layer(member).inputs.size() < 2) {
      refuse(ErrorCode::invalid_model, text("the recurrence ", in_quotes(layer(member).name), " has no next value"),
             "give it one with setInput(1, tensor)");
    }
    results.push_back(layer(member).inputs[1]);
  }
  for (const int member : members(group, "loop_output")) {
    if (numbers(member, "kind") != Reals{last_value}) results.push_back(layer(member).inputs[0]);
  }
  for (const int member : members(group, "conditional_output"))
    results.insert(results.end(), layer(member).inputs.begin(), layer(member).inputs.end());
  return results;
}

std::map<int, bool> Definition::insides(int group, const std::vector<int>& roots) {
  std::map<int, bool> is_inside;
  const auto is_done = [&](int each) { return is_inside.contains(each); };
  for (const int root : roots) {
    walk(root, is_done, [&](int next) {
      const DefinedLayer* writer = tensor(next).layer >= 0 ? &layer(tensor(next).layer) : nullptr;
      const bool is_entry = writer != nullptr && writer->group == group && !writer->kind.ends_with("_output");
      is_inside[next] = is_entry || std::ranges::any_of(needs(next), [&](int needed) { return is_inside[needed]; });
    });
  }
  return is_inside;
}

const std::vector<int>& Definition::captures(int group) {
  if (const auto known = captures_.find(group); known != captures_.end()) {
    if (known->second) return *known->second;
    captures_.clear();
    refuse(ErrorCode::invalid_model, "a loop or a conditional reads its own output", "carry it with a recurrence");
  }
  std::vector<int> roots = results_of(group);
  if (const int condition = trip_limit(group, "WHILE"); condition >= 0) roots.push_back(condition);
  captures_[group] = std::nullopt;
  std::map<int, bool> is_inside = insides(group, roots);
  std::set<int> read(roots.begin(), roots.end());
  for (const auto& [index, inside] : is_inside) {
    if (!inside) continue;
    const DefinedLayer& writer = layer(tensor(index).layer);
    if (writer.group == group && writer.kind == "recurrence") continue;
    for (const int needed : needs(index)) read.insert(needed);
  }
  std::erase_if(read, [&](int index) { return is_inside[index]; });
  return captures_[group].emplace(read.begin(), read.end());
}

Values Definition::values_in(Scope& scope, const std::vector<int>& tensors) {
  Values values;
  for (const int index : tensors) values.push_back(index >= 0 ? lowered(scope, index) : Value());
  return values;
}

Definition::Scope Definition::enter(const Network& body, int group, std::span<const Value> captured) {
  Scope scope{body};
  for (std::size_t i = 0; i < captured.size(); ++i) scope.values[captures(group)[i]] = captured[i];
  return scope;
}

Values Definition::loop_body(int group, Network& body, const Values& inputs) {
  const std::vector<int> recurrences = members(group, "recurrence");
  const auto at_trip = [&](const Value& trip, std::span<const Value> carried) {
    Scope scope = enter(body, group, std::span(inputs).subspan(2 + recurrences.size()));
    scope.trips[group] = trip;
    for (std::size_t i = 0; i < recurrences.size(); ++i) scope.values[layer(recurrences[i]).outputs[0]] = carried[i];
    return scope;
  };
  Scope scope = at_trip(inputs[0], std::span(inputs).subspan(2));
  Values results = values_in(scope, results_of(group));
  Value goes_on = inputs[1];
  // TensorRT tests the condition before a trip, so the body works it out for the next one.
  if (const int condition = trip_limit(group, "WHILE"); condition >= 0) {
    Value trip = single(body, "Add", {inputs[0], scalar_of(body, list(body, {1}))});
    for (const int iterator : members(group, "iterator")) {
      const auto source = scope.values.find(layer(iterator).inputs[0]);
      if (source == scope.values.end()) continue;
      const Value axis = list(body, {static_cast<std::int64_t>(numbers(iterator, "axis").at(0))});
      const Value extent = single(body, "Gather", {single(body, "Shape", {source->second}), axis});
      trip = single(body, "Min", {trip, scalar_of(body, single(body, "Sub", {extent, list(body, {1})}))});
    }
    Scope next = at_trip(trip, results);
    goes_on = scalar_of(body, lowered(next, condition));
  }
  results.insert(results.begin(), goes_on);
  return results;
}

void Definition::lower_loop(Scope& scope, int group) {
  const Values limits = values_in(scope, {trip_limit(group, "COUNT"), trip_limit(group, "WHILE")});
  if (!limits[0] && !limits[1]) refuse(ErrorCode::invalid_model, "the loop has no end", "give it a trip limit");
  std::vector<int> carried;
  Values initial;
  for (const int member : members(group, "recurrence")) {
    carried.push_back(layer(member).outputs[0]);
    initial.push_back(lowered(scope, layer(member).inputs[0]));
  }
  const Values results =
      scope.network.add_loop(limits[0], limits[1], initial, values_in(scope, captures(group)),
                             [&](Network& body, const Values& inputs) { return loop_body(group, body, inputs); });
  std::size_t next_stack = carried.size();
  for (const int member : members(group, "loop_output")) {
    const DefinedLayer& output = layer(member);
    const double kind = numbers(member, "kind").at(0);
    const auto position = static_cast<std::size_t>(std::ranges::find(carried, output.inputs[0]) - carried.begin());
    if (kind == last_value && position == carried.size()) {
      refuse(ErrorCode::invalid_model, text("the last value ", in_quotes(output.name), " is not a recurrence's"),
             "give it the output of one of this loop's recurrences");
    }
    const Value length = output.inputs.size() > 1 ? lowered(scope, output.inputs[1]) : Value();
    const auto axis = static_cast<std::int64_t>(numbers(member, "axis").at(0));
    const Value value = kind == last_value
                            ? results[position]
                            : arranged(scope.network, results.at(next_stack++), length, kind == reversed, axis);
    scope.values[output.outputs[0]] = value;
  }
}

void Definition::lower_conditional(Scope& scope, int group) {
  const std::vector<int> conditions = members(group, "condition");
  if (conditions.empty()) refuse(ErrorCode::invalid_model, "the conditional has no condition", "call setCondition");
  const std::vector<int> outputs = members(group, "conditional_output");
  const auto branch = [&](std::size_t side) {
    return [&, side](Network& body, const Values& inputs) {
      Scope inner = enter(body, group, inputs);
      Values results;
      for (const int member : outputs) results.push_back(lowered(inner, layer(member).inputs[side]));
      return results;
    };
  };
  const Value condition = lowered(scope, layer(conditions.back()).inputs[0]);
  const Values results = scope.network.add_if(condition, values_in(scope, captures(group)), branch(0), branch(1));
  for (std::size_t i = 0; i < outputs.size(); ++i) scope.values[layer(outputs[i]).outputs[0]] = results[i];
}

void Definition::check_outputs_are_outside_loops() {
  for (int group = 0; group < groups_; ++group) {
    if (!members(group, "condition").empty()) continue;
    std::map<int, bool> is_inside = insides(group, outputs_);
    for (const int output : outputs_) {
      if (!is_inside[output]) continue;
      refuse(ErrorCode::invalid_model, text("output ", in_quotes(tensor(output).name), " lies inside a loop"),
             "take it out of the loop with addLoopOutput");
    }
  }
}

}  // namespace ferrule::tensorrt
