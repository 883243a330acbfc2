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
    const std::size_t size = std::min<std::size_t>(size_of(constant.type().dtype), 2);
    weight_bytes += constant.type().shape.count() * static_cast<std::int64_t>(size);
  }
  check_memory(weight_bytes, 0);
}

Precision Runtime::precision() const {
  return backend_->traits().memory == Memory::host ? Precision::fp32 : blueprint_.precision;
}

void Runtime::settle(const Types& types, int effort, const ProgressCallback& progress) {
  Stage stage;
  Graph planned = cut_stage(specialise_types(blueprint_.graph, types, blueprint_.new_batch()), stage);
  PlanHandle packed;
  if (effort > 0 && !planned.outputs().empty()) {
    // Timing takes the arena's memory, so the limit is checked on an untuned plan first.
    if (options_.memory_limit > 0) finish({}, planned);
    packed = tune(planned, *backend_, precision(), effort, blueprint_.tunings[backend_->traits().target], progress);
  }
  settled_ = finish(std::move(stage), std::move(planned));
  settled_key_ = first_key(types);
  if (effort == 0) note_untuned(*settled_);
}

StageHandle Runtime::stage(const StageRequest& request, const std::string& key) const {
  if (StageHandle found = find(key)) return found;
  const std::vector<Fact> facts = facts_of(request);
  if (request.previous != nullptr && request.previous->next) {
    const Graph& rest = request.previous->next->rest;
    return find_or_plan(key, [&] { return specialise(rest, facts); });
  }
  Types types;
  for (const Fact& fact : facts) types.push_back(fact.type);
  blueprint_.rules.check(types);
  StageHandle stage = find_or_plan(key, [&] { return specialise(blueprint_.graph, facts, blueprint_.new_batch()); });
  note_untuned(*stage);
  return stage;
}

StageHandle Runtime::first_stage(const Types& types) const {
  StageHandle stage =
      find_or_plan(first_key(types), [&] { return specialise_types(blueprint_.graph, types, blueprint_.new_batch()); });
  note_untuned(*stage);
  return stage;
}

StageHandle Runtime::find(const std::string& key) const {
  if (key == settled_key_) return settled_;
  const std::scoped_lock lock(mutex_);
  const auto found = stages_.find(key);
  if (found == stages_.end()) return nullptr;
  found->second.last_use = ++clock_;
  return found->second.stage;
}

StageHandle Runtime::find_or_plan(const std::string& key, const std::function<Graph()>& specialised) const {
  const std::scoped_lock planning(planning_);
  if (StageHandle found = find(key)) return found;
  Stage stage;
  Graph planned = cut_stage(specialised(), stage);
  StageHandle made = finish(std::move(stage), std::move(planned));

  StageHandle evicted;  // freeing device memory may wait, so it is released after the lock
  const std::scoped_lock lock(mutex_);
  if (stages_.size() >= most_stages) {
    const auto oldest = std::ranges::min_element(stages_, {}, [](const auto& entry) { return entry.second.last_use; });
    evicted = std::move(oldest->second.stage);
    stages_.erase(oldest);
  }
  stages_.emplace(key, Slot{made, ++clock_});
  return made;
}

StageHandle Runtime::finish(Stage stage, Graph planned) const {
  static const Tuning untuned;
  stage.serial = ++serial_;
  if (!planned.outputs().empty()) {
    const auto tuning = blueprint_.tunings.find(backend_->traits().target);
    stage.plan = make_plan(std::move(planned), *backend_, precision(),
                           tuning != blueprint_.tunings.end() ? tuning->second : untuned);
    check_memory(stage.plan->weight_bytes, stage.plan->arena_bytes);
  }
  return std::make_shared<const Stage>(std::move(stage));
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
  if (!stage.plan || stage.plan->untuned_steps == 0 || !options_.log || has_noted_untuned_.exchange(true)) return;
  options_.log(Severity::note,
               join("the engine is not tuned for these input shapes on ", backend_->traits().target,
                    "; `ferrule build ENGINE --shape SHAPE -o ENGINE` would retune it, and may make it faster"));
}

}  // namespace ferrule
