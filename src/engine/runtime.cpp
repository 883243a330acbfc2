#include "engine/runtime.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "passes/passes.hpp"

namespace ferrule {
namespace {

void append_bytes(std::string& key, const void* data, std::size_t size) {
  if (size > 0) key.append(static_cast<const char*>(data), size);
}

void start_key(std::string& key, std::uint64_t previous) {
  key.clear();
  append_bytes(key, &previous, sizeof previous);
}

void append_input(std::string& key, const TensorType& type, bool is_folded) {
  key += static_cast<char>(type.dtype);
  key += static_cast<char>(type.shape.rank() * 2 + (is_folded ? 1 : 0));
  append_bytes(key, type.shape.begin(), type.shape.rank() * sizeof(std::int64_t));
}

std::string first_key(const Types& types) {
  std::string key;
  start_key(key, 0);
  for (const TensorType& type : types) append_input(key, type, false);
  return key;
}

/// Where planning compiles nothing, extents of 1 other than counts get a stage of their own, in which fewer steps vary.
void append_pattern(std::string& pattern, const TensorType& type, bool is_folded, bool marks_ones) {
  pattern += static_cast<char>(type.dtype);
  pattern += static_cast<char>(type.shape.rank() * 2 + (is_folded ? 1 : 0));
  for (const std::int64_t extent : type.shape) pattern += extent == 1 && marks_ones ? '1' : '?';
}

std::vector<Fact> facts_of(const StageRequest& request) {
  std::vector<Fact> facts;
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    const Tensor& input = request.inputs[i];
    facts.push_back({.type = input.type()});
    if (request.folds(i)) facts.back().constant = Constant(host_copy(input));
  }
  return facts;
}

}  // namespace

Tensor host_copy(const Tensor& tensor) {
  Tensor dense = tensor.as(tensor.dtype());
  if (dense.data() != tensor.data()) return dense;
  Tensor copy = uninitialised_tensor(tensor.type());
  copy_elements(tensor, copy);
  return copy;
}

void StageRequest::write_key(std::string& key) const {
  start_key(key, previous != nullptr ? previous->serial : 0);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    append_input(key, inputs[i].type(), folds(i));
    if (folds(i)) append_bytes(key, inputs[i].data(), inputs[i].byte_count());
  }
}

Integers StageRequest::numbers() const {
  Integers numbers;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    numbers.insert(numbers.end(), inputs[i].shape().begin(), inputs[i].shape().end());
    if (folds(i)) append_sizes(inputs[i], numbers);
  }
  return numbers;
}

Runtime::Runtime(Blueprint blueprint, std::shared_ptr<Backend> backend, const LoadOptions& options)
    : blueprint_(std::move(blueprint)),
      backend_(std::move(backend)),
      options_(options),
      deciding_(deciding_inputs(blueprint_.graph)) {
  std::int64_t weight_bytes = 0;
  for (std::size_t i = 0; i < blueprint_.graph.value_capacity(); ++i) {
    const Constant& constant = blueprint_.graph.constant(static_cast<ValueId>(i));
    if (!constant) continue;
    // A lower bound, which refuses a hopeless engine before anything is packed.
    weight_bytes += constant.type().shape.count() * std::min(traits_of(constant.type().dtype).bits, 16) / 8;
  }
  check_memory(weight_bytes, 0);
  usual_key_ = first_key(blueprint_.rules.resolve({}, blueprint_.built_for));
}

Precision Runtime::precision() const {
  const Backend::Traits& device = backend_->traits();
  const Precision wanted = blueprint_.precision;
  if (wanted == Precision::bf16) return device.computes_bf16 ? wanted : Precision::fp32;
  if (device.memory == Memory::host) return Precision::fp32;
  return wanted == Precision::int8 || wanted == Precision::fp8 ? Precision::fp16 : wanted;
}

const Tuning& Runtime::tuning() const {
  static const Tuning untuned;
  const auto found = blueprint_.tunings.find(backend_->traits().target);
  return found != blueprint_.tunings.end() ? found->second : untuned;
}

void Runtime::settle(const Types& types, int effort, const ProgressCallback& progress) {
  const Graph specialised = specialise_types(blueprint_.graph, types, blueprint_.new_batch());
  PlanHandle packed;
  OpenStage cut;
  if (const Graph planned = effort > 0 ? cut_stage(specialised, cut) : Graph(); !planned.outputs().empty()) {
    // Timing takes the arena's memory, so the limit is checked on an untuned plan first.
    if (options_.memory_limit > 0) plan_stage(specialised);
    packed = tune(planned, *backend_, precision(), effort, blueprint_.tunings[backend_->traits().target], progress);
  }
  settled_ = example_of(plan_stage(specialised));
  usual_key_ = first_key(types);
  if (effort == 0) note_untuned(*settled_);
}

StageHandle Runtime::stage(const StageRequest& request, const std::string& key) const {
  if (settled_ && key == usual_key_) return settled_;
  if (StageHandle found = cache_.find(key)) return found;
  if (request.previous != nullptr && request.previous->next) {
    if (open_stages(pattern_of(request)).empty()) plan_for_any_counts(*request.previous);
    return later_stage(request, key);
  }
  Types types;
  for (const Tensor& input : request.inputs) types.push_back(input.type());
  blueprint_.check_inputs(types);
  const auto specialised = [&] {
    return (key == usual_key_ ? specialise : specialise_open)(blueprint_.graph, facts_of(request),
                                                              blueprint_.new_batch());
  };
  StageHandle stage = find_or_plan(request, key, specialised);
  note_untuned(*stage);
  return stage;
}

StageHandle Runtime::later_stage(const StageRequest& request, const std::string& key) const {
  return find_or_plan(request, key, [&] { return specialise_open(request.previous->next->rest, facts_of(request)); });
}

std::string Runtime::pattern_of(const StageRequest& request) const {
  std::string pattern;
  start_key(pattern, request.previous != nullptr ? request.previous->serial : 0);
  const bool marks_ones =
      !backend_->traits().compiles && (request.previous == nullptr || request.previous->starts_body());
  for (std::size_t i = 0; i < request.inputs.size(); ++i)
    append_pattern(pattern, request.inputs[i].type(), request.folds(i), marks_ones);
  return pattern;
}

std::string Runtime::pattern_of(const Types& types) const {
  std::string pattern;
  start_key(pattern, 0);
  for (const TensorType& type : types) append_pattern(pattern, type, false, !backend_->traits().compiles);
  return pattern;
}

StageHandle Runtime::first_stage(const Types& types) const {
  // Only the types of tensors that are not folded are read.
  std::vector<Tensor> inputs;
  for (const TensorType& type : types) inputs.push_back(Tensor::wrap(&inputs, type));
  const std::vector<bool> none(types.size());
  return stage({nullptr, inputs, &none}, first_key(types));
}

std::optional<Types> Runtime::known_outputs(const Types& types) const {
  if (!are_concrete(types)) return std::nullopt;
  for (const OpenStageHandle& open : open_stages(pattern_of(types))) {
    if (open->next || !open->plans) continue;
    if (const std::optional<Integers> values = values_for(*open, types)) return open->plans->outputs(*values);
  }
  return std::nullopt;
}

std::vector<OpenStageHandle> Runtime::open_stages(const std::string& pattern) const {
  std::vector<OpenStageHandle> stages;
  for (const auto& [own, stage] : ready_) {
    if (own == pattern) stages.push_back(stage);
  }
  std::ranges::move(cache_.find_open(pattern), std::back_inserter(stages));
  return stages;
}

StageHandle Runtime::bind(const OpenStageHandle& open, const Integers& numbers) const {
  Stage stage{open};
  if (!open->sizes->evaluate(numbers, stage.sizes)) return nullptr;
  if (open->plans) {
    const std::shared_ptr<Plan> plan = open->plans->bind(stage.sizes, *backend_);
    if (!plan) return nullptr;
    check_memory(plan->weight_bytes, plan->arena_bytes);
    const std::int64_t limit = options_.memory_limit;
    plan->spare_bytes = limit > 0 ? (limit - plan->weight_bytes - plan->arena_bytes) / 4 : std::int64_t{1} << 30;
    prepare(*plan, *backend_);
    stage.plan = plan;
  }
  return std::make_shared<const Stage>(std::move(stage));
}

StageHandle Runtime::bind_any(const std::string& pattern, const Integers& numbers, std::uint64_t after) const {
  for (const OpenStageHandle& open : open_stages(pattern)) {
    StageHandle stage = open->serial > after ? bind(open, numbers) : nullptr;
    if (!stage) continue;
    cache_.touch(*open);
    return stage;
  }
  return nullptr;
}

StageHandle Runtime::find_or_plan(const StageRequest& request, const std::string& key,
                                  const Specialise& specialised) const {
  const std::string pattern = pattern_of(request);
  const Integers numbers = request.numbers();
  const bool is_usual = key == usual_key_;
  const std::uint64_t tried = serial_;
  StageHandle stage = is_usual ? nullptr : bind_any(pattern, numbers, 0);
  // A plan that is not kept is bound again to the next sizes, which is quicker than making one.
  if (stage && cache_.recurs(key)) keep(key, stage);
  if (stage) return stage;

  const std::scoped_lock planning(planning_);
  if (StageHandle found = cache_.find(key)) return found;
  // The last that had a serial number may not have been in the cache yet.
  if (!is_usual && tried > 0) stage = bind_any(pattern, numbers, tried - 1);
  if (stage) return keep(key, stage), stage;
  const std::shared_ptr<OpenStage> open = plan_stage(specialised());
  const bool is_first = key.starts_with(first_key({}));
  if (open->plans && is_first && !tuning().empty()) {
    for (const Types& types : named_types()) {
      if (pattern_of(types) == pattern) add_size_class(*open, types, {});
    }
  }
  if (open->sizes && backend_->traits().compiles && !tuning().empty()) probe(*open, request);
  if (open->plans) backend_->prepare(open->plans->kernels());
  // Its kernels are chosen as they would be if this request were not the first.
  if (open->sizes) stage = bind(open, numbers);
  if (stage) cache_.add_open(pattern, open);
  if (!stage) stage = example_of(open);
  keep(key, stage);
  return stage;
}

std::shared_ptr<OpenStage> Runtime::plan_stage(Graph specialised) const {
  auto stage = std::make_shared<OpenStage>(OpenStage{.sizes = specialised.sizes(), .serial = ++serial_});
  Graph planned = cut_stage(std::move(specialised), *stage);
  if (stage->next) {
    for (auto& [node, bodies] : stage->next->bodies) {
      for (Body& body : bodies) body.start->serial = ++serial_;
    }
  }
  if (planned.outputs().empty()) return stage;
  if (stage->sizes && !stage->sizes->examples().empty()) {
    stage->plans = make_open_plan(std::move(planned), *backend_, precision(), tuning());
    stage->example = stage->plans->example();
  } else {
    stage->sizes = nullptr;
    stage->example = make_plan(std::move(planned), *backend_, precision(), tuning());
  }
  // What other stages hold is no reason to refuse this one.
  const Plan& plan = *stage->example;
  if (options_.memory_limit > 0 && plan.weight_bytes > options_.memory_limit - plan.arena_bytes) cache_.shrink_to(0);
  check_memory(options_.memory_limit > 0 ? backend_->weights().bytes() : 0, plan.arena_bytes);
  return stage;
}

void Runtime::keep(const std::string& key, const StageHandle& stage) const {
  constexpr std::int64_t most_bytes = std::int64_t{64} << 20;
  cache_.add(key, stage);
  const std::int64_t used = stage->plan ? stage->plan->weight_bytes + stage->plan->arena_bytes : 0;
  cache_.shrink_to(options_.memory_limit > 0 ? std::min(most_bytes, options_.memory_limit - used) : most_bytes);
}

void Runtime::check_memory(std::int64_t weight_bytes, std::int64_t arena_bytes) const {
  if (options_.memory_limit <= 0 || weight_bytes <= options_.memory_limit - arena_bytes) return;
  fail(ErrorCode::limit_exceeded,
       join("the engine needs at least ", format_bytes(weight_bytes), " of weights",
            arena_bytes > 0 ? join(" and ", format_bytes(arena_bytes), " of working memory") : "",
            ", and the memory limit is ", format_bytes(options_.memory_limit)),
       "raise the limit, or use a smaller batch or input size");
}

void Runtime::note_untuned(const Stage& stage) const {
  const bool is_ready = std::ranges::any_of(ready_, [&](const auto& one) { return one.second == stage.open; });
  const PlanHandle& plan = is_ready ? stage.plan : stage.open->example;
  if (!plan || plan->untuned_steps == 0 || !options_.log || has_noted_untuned_.exchange(true)) return;
  options_.log(Severity::note,
               join("the engine is not tuned for these input shapes on ", backend_->traits().target,
                    "; `ferrule build ENGINE --shape SHAPE -o ENGINE` would retune it, and may make it faster"));
}

}  // namespace ferrule
