#pragma once

#include <functional>

#include "core/plan.hpp"
#include "core/sharing.hpp"

namespace ferrule::tensorrt {

/// An execution context: shapes and bare addresses by binding, turned into checked tensors at each run.
class Session {
 public:
  /// Gives memory for an output of this shape, on the run's stream. `bytes` is never 0. `current` is the address that
  /// was set, or null.
  using Allocator = std::function<void*(const Shape& shape, std::size_t bytes, void* current, Stream stream)>;

  explicit Session(std::shared_ptr<const Plan> plan);

  const Plan& plan() const { return *plan_; }
  int profile() const { return profile_; }
  void select_profile(int profile);
  /// If it throws, so does every run until that input is given a shape that it takes.
  void set_shape(int index, const Shape& shape);
  /// An extent that is not yet known is -1.
  Shape shape(int index);
  /// The inputs whose shapes are still open.
  std::vector<int> open_inputs() const;
  void set_address(int index, void* address);
  void* address(int index) const;
  /// Takes the addresses of this profile's bindings from an array of `count`.
  void set_addresses(void* const* addresses, std::size_t count);
  void set_allocator(int index, Allocator allocator);

  /// Starts a run of `batch` items, which only an implicit batch needs.
  void enqueue(std::optional<std::int64_t> batch, Stream stream);
  void synchronise() { context_.synchronise(); }
  /// Records a `cudaEvent_t` behind what has been enqueued.
  void record(void* event, Stream stream) const;
  /// Runs the last inputs again, a step at a time.
  std::vector<StepTime> profile_steps() { return context_.profile(inputs_); }
  /// Runs the last inputs again, and gives the milliseconds by the device's clock.
  double time();
  /// The last run's tensor for a binding, in the caller's memory.
  const Tensor& tensor(int index) const { return slots_[slot_index(index)].tensor; }

 private:
  /// Converts an input whose buffer differs from the model in type or in the order of its axes.
  struct Adapter {
    Context context;
    DType dtype;
    Tensor result;
  };
  struct Slot {
    Shape shape;
    void* address = nullptr;
    bool is_used = true;
    std::optional<Error> fault;
    std::optional<Adapter> adapter;
    Allocator allocator;
    /// For the batch that was resolved last, batch axis included.
    Shape full_shape;
    Tensor tensor;
    Claims shape_claims;
    Claims address_claims;
  };

  std::size_t slot_index(int index) const;
  void check_shape(const Binding& input, const Shape& shape) const;
  std::int64_t checked_batch(std::optional<std::int64_t> batch) const;
  void redeem_claims();
  void resolve(std::int64_t batch);
  const Tensor& bind(std::size_t slot);
  void bind_input(std::size_t slot, Stream stream);
  static void allocate(Slot& slot, const TensorType& type, Stream stream);
  void run_with_open_outputs(Stream stream);

  std::shared_ptr<const Plan> plan_;
  Context context_;
  std::vector<Slot> slots_;
  int profile_ = 0;
  /// The batch that the slots' full shapes are for; 0 after a shape has changed.
  std::int64_t resolved_batch_ = 0;
  bool has_open_outputs_ = false;
  Tensors inputs_;
  Tensors outputs_;
};

}  // namespace ferrule::tensorrt
