#include "plan/open_plan.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"

namespace ferrule {
namespace {

void append(Integers& key, const Shape& shape) {
  key.push_back(shape.rank());
  key.insert(key.end(), shape.begin(), shape.end());
}

bool is_open(const ViewStep& step) { return has_symbols(step.argument) || has_symbols(step.starts); }

/// Whether kernels take the constant's elements as settings, where they would otherwise only pack them.
bool is_setting(const Step& step, std::size_t index) {
  constexpr std::int64_t shortest_weights = 5;
  const TensorType& type = step.operand(index).constant.type();
  return step.op.is_shape_input(index) || !is_float(type.dtype) || type.shape.count() < shortest_weights;
}

}  // namespace

/// Copying a plan, and freeing the copy, would take as long as the rest of binding.
struct OpenPlan::Spares {
  static constexpr std::size_t most = 2;

  Mutex mutex;
  std::array<std::unique_ptr<Plan>, most> plans;

  std::unique_ptr<Plan> take() {
    const std::scoped_lock lock(mutex);
    const auto found = std::ranges::find_if(plans, [](const auto& plan) { return plan != nullptr; });
    return found != plans.end() ? std::move(*found) : nullptr;
  }
  void offer(std::unique_ptr<Plan>& plan) {
    const std::scoped_lock lock(mutex);
    if (const auto room = std::ranges::find(plans, std::unique_ptr<Plan>()); room != plans.end())
      *room = std::move(plan);
  }
};

class OpenPlan::Builder {
 public:
  Builder(OpenPlan& plan, const Draft& draft) : plan_(plan), draft_(draft) {}

  void add_step(const DraftStep& drafted, std::size_t index) {
    const Step& step = plan_.example_->steps[index];
    Integers key;
    bool varies = false;
    bool has_weights = false;
    for (std::size_t i = 0; i < drafted.operands.size(); ++i) {
      const Operand& operand = step.operand(i);
      const std::optional<std::size_t> view = add_view(drafted.operands[i].view, operand);
      const Partial& elements = drafted.operands[i].elements;
      if (view) plan_.views_[*view].uses.emplace_back(index, i);
      if (!elements.empty()) plan_.constants_.push_back({index, i, elements});
      varies = varies || view || !elements.empty();
      const bool is_weights = operand.constant && !is_setting(step, i);
      has_weights = has_weights || is_weights;
      key.insert(key.end(), {view ? static_cast<std::int64_t>(*view) : -1, operand.layout.offset,
                             static_cast<std::int64_t>(operand.model_dtype), operand.buffer == Operand::no_buffer,
                             is_weights ? 0 : static_cast<std::int64_t>(operand.constant.id()), std::ssize(elements)});
      for (const Size element : elements) key.insert(key.end(), {element.known, element.value});
    }
    if (!varies) return;
    const auto [group, is_new] = groups_.try_emplace({step.signature(), std::move(key)}, plan_.groups_.size());
    if (is_new) plan_.groups_.emplace_back(has_weights, step.kernel->is_reference());
    plan_.groups_[group->second].add_step(index);
  }

 private:
  /// Nothing for a view that is the same at all sizes.
  std::optional<std::size_t> add_view(const View& view, const Operand& operand) {
    if (view.storage < 0) return std::nullopt;
    const Storage& storage = draft_.storages[view.storage];
    if (!has_symbols(storage.extents) && std::ranges::none_of(view.path, is_open)) return std::nullopt;
    Integers key{static_cast<std::int64_t>(storage.root.dtype), storage.alignment};
    append(key, storage.extents);
    append(key, storage.root.strides);
    const auto [root, is_new_root] = roots_.try_emplace(key, plan_.roots_.size());
    if (is_new_root) plan_.roots_.push_back({storage.root, storage.extents, storage.alignment});
    std::vector<int>& buffers = plan_.roots_[root->second].buffers;
    if (std::ranges::count(buffers, operand.buffer) == 0) buffers.push_back(operand.buffer);

    for (const ViewStep& step : view.path) {
      key.push_back(static_cast<std::int64_t>(step.kind));
      for (const Shape* list : {&step.argument, &step.starts, &step.steps}) append(key, *list);
    }
    const auto [found, is_new] = views_.try_emplace(std::move(key), plan_.views_.size());
    if (is_new) plan_.views_.push_back({root->second, view.path, operand.shape().count() == 0});
    return found->second;
  }

  OpenPlan& plan_;
  const Draft& draft_;
  std::map<Integers, std::size_t> roots_;
  std::map<Integers, std::size_t> views_;
  std::map<std::pair<std::string, Integers>, std::size_t> groups_;
};

OpenPlan::OpenPlan(const Graph& graph, const Draft& draft, PlanHandle example, ArenaOrder order, Backend& backend)
    : example_(std::move(example)), spares_(std::make_shared<Spares>()), order_(std::move(order)) {
  for (const Port& input : graph.inputs()) inputs_.push_back(graph.extents(input.value));
  for (const Port& output : graph.outputs()) outputs_.push_back(graph.extents(output.value));
  Builder builder(*this, draft);
  std::size_t index = 0;
  for (const DraftStep& step : draft.steps) {
    if (!step.elided) builder.add_step(step, index++);
  }
  // Where kernels cost nothing to make, the sizes that happened to come first need have no say in later choices.
  if (!backend.traits().compiles) return;
  add_size_class(*example_);
  for (KernelGroup& group : groups_) group.add_general_kernel(*example_, backend);
}

Types OpenPlan::outputs(std::span<const std::int64_t> values) const {
  Types types = example_->outputs;
  for (std::size_t i = 0; i < types.size(); ++i) types[i].shape = value_of(outputs_[i], values);
  return types;
}

std::shared_ptr<Plan> OpenPlan::blank() const {
  std::unique_ptr<Plan> plan = spares_->take();
  if (!plan) plan = std::make_unique<Plan>(*example_);
  plan->untuned_steps = example_->untuned_steps;
  plan->spare_bytes = 0;
  return {plan.release(), [owner = std::weak_ptr(spares_)](Plan* unused) {
            std::unique_ptr<Plan> spare(unused);
            if (const std::shared_ptr<Spares> spares = owner.lock()) spares->offer(spare);
          }};
}

std::shared_ptr<Plan> OpenPlan::lay_out(std::span<const std::int64_t> values) const {
  std::shared_ptr<Plan> plan = blank();
  for (std::size_t i = 0; i < inputs_.size(); ++i) plan->inputs[i].shape = value_of(inputs_[i], values);
  plan->outputs = outputs(values);

  std::vector<Layout> roots;
  roots.reserve(roots_.size());
  for (const Root& root : roots_) {
    const Layout& layout = roots.emplace_back(resized(root.example, value_of(root.extents, values), root.alignment));
    const std::int64_t bytes = checked_product(span_of(layout), static_cast<std::int64_t>(size_of(layout.dtype)));
    for (const int buffer : root.buffers) plan->buffers[buffer].bytes = bytes;
  }
  for (const OpenView& view : views_) {
    const std::optional<Layout> layout = follow_path(roots[view.root], view.path, values);
    if (!layout || (view.is_empty && layout->shape.count() != 0)) return nullptr;
    for (const auto& [step, operand] : view.uses) plan->steps[step].operand(operand).layout = *layout;
  }
  for (const auto& [step, operand, elements] : constants_) {
    Constant& constant = plan->steps[step].operand(operand).constant;
    constant = Constant(value_of(constant.type(), elements, values));
  }
  return plan;
}

std::shared_ptr<Plan> OpenPlan::finish(std::shared_ptr<Plan> plan, Backend& backend) const {
  for (const Step& step : plan->steps) plan->buffers[step.scratch].bytes = step.kernel->scratch_bytes();
  return order_.place(*plan, backend.traits()) ? std::move(plan) : nullptr;
}

std::shared_ptr<Plan> OpenPlan::bind(std::span<const std::int64_t> values, Backend& backend,
                                     Compiling compiling) const {
  std::shared_ptr<Plan> plan = lay_out(values);
  const auto takes_kernels = [&](const KernelGroup& group) { return group.choose(*plan, backend, compiling); };
  if (!plan || !std::ranges::all_of(groups_, takes_kernels)) return nullptr;
  plan->untuned_steps = 0;
  return finish(std::move(plan), backend);
}

std::shared_ptr<Plan> OpenPlan::bind_tuned(std::span<const std::int64_t> values, Backend& backend,
                                           const Tuning& tuning) const {
  std::shared_ptr<Plan> plan = lay_out(values);
  const auto takes_kernels = [&](const KernelGroup& group) { return group.choose_tuned(*plan, backend, tuning); };
  return plan && std::ranges::all_of(groups_, takes_kernels) ? finish(std::move(plan), backend) : nullptr;
}

void OpenPlan::add_size_class(const Plan& plan) {
  for (KernelGroup& group : groups_) group.add_size_class(plan);
}

std::vector<std::shared_ptr<const Kernel>> OpenPlan::kernels() const {
  std::vector<std::shared_ptr<const Kernel>> all;
  for (const KernelGroup& group : groups_) group.list_kernels(all);
  return all;
}

}  // namespace ferrule
