#pragma once

#include <functional>
#include <unordered_map>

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
  /// Of a binding, for the greatest implicit batch. -1 if that is not known.
  std::int64_t most_bytes(int index);
  /// Copies the values of a shape input, which then needs no address.
  void set_values(int index, const Integers& values);
  /// Of a shape input or output.
  Integers values(int index);
  /// The inputs whose shapes, or whose values if they are shape tensors, are still open.
  std::vector<int> open_inputs() const;
  /// The shapes of the inputs that have one, as the engine sees them.
  Shapes inner_shapes(std::int64_t batch) const;
  void set_address(int index, void* address);
  void* address(int index) const;
  /// Takes the addresses of this profile's bindings from an array of `count`.
  void set_addresses(void* const* addresses, std::size_t count);
  void set_allocator(int index, Allocator allocator);

  /// Starts a run of `batch` items, which only an implicit batch needs. Without a stream it takes its own.
  void enqueue(std::optional<std::int64_t> batch, std::optional<Stream> stream);
  void synchronise() { context_.synchronise(); }
  /// Records a `cudaEvent_t` behind what has been enqueued.
  void record(void* event, Stream stream) const;
  /// Runs the last inputs again, a step at a time.
  std::vector<StepTime> profile_steps() { return context_.profile(inputs_); }
  /// Runs the last inputs again, and gives the milliseconds by the device's clock.
  double time();
  /// The last run's inputs, as the engine saw them.
  const Tensors& inputs() const { return inputs_; }

 private:
  /// Converts an input whose buffer differs from the model in type or in the order of its axes.
  struct Adapter {
    Context context;
    DType dtype;
    Tensor result;
  };
  struct Slot {
    Shape shape;
    /// An input's greatest shape in the current profile.
    Shape most;
    void* address = nullptr;
    std::optional<Error> fault;
    std::optional<Adapter> adapter;
    Allocator allocator;
    /// For the batch that was resolved last, batch axis included.
    Shape full_shape;
    /// Of the last run, if the shape depends on data.
    std::optional<Shape> actual_shape;
    /// Its entry among the engine's inputs or outputs; null for an input that the engine does not need.
    Tensor* entry = nullptr;
    /// A shape tensor's values, where the session holds them itself.
    Tensor values;
    /// Host buffers that have been checked, each with its size.
    std::vector<std::pair<void*, std::size_t>> checked;
    /// Views of GPU memory, by a hash of the address and the key. Programs go round a few buffers and sizes.
    std::vector<Tensor> recent;
    Claims shape_claims;
    Claims address_claims;
  };
  /// The shapes of the outputs for one key.
  struct Resolution {
    Integers key;
    std::vector<Shape> outputs;
    bool is_open = false;
  };

  std::size_t slot_index(int index) const;
  void check_shape(std::size_t slot, const Shape& shape) const;
  std::int64_t checked_batch(std::optional<std::int64_t> batch) const;
  /// Ends this thread's claims. Throws if one is lost, or if an input's last shape was refused.
  void check_settings();
  void bind_all(std::int64_t batch, std::optional<Stream> stream);
  /// All that the shapes of the outputs depend on.
  void write_key(std::int64_t batch);
  Tensors probe();
  Resolution work_out_outputs(std::int64_t batch);
  void resolve(std::int64_t batch);
  Tensor bind(std::size_t slot, const Shape& shape);
  const Tensor& recall(std::size_t slot);
  void adapt(std::size_t slot, std::optional<Stream> stream);
  void allocate(std::size_t slot, const Shape& shape, std::optional<Stream> stream);
  void run_with_open_outputs(std::optional<Stream> stream);

  std::shared_ptr<const Plan> plan_;
  /// How often the plan had been refitted when the context was made.
  unsigned refits_;
  Context context_;
  std::vector<Slot> slots_;
  int profile_ = 0;
  /// The batch that the slots' full shapes are for; 0 after a shape has changed.
  std::int64_t resolved_batch_ = 0;
  bool has_shape_inputs_ = false;
  bool has_open_outputs_ = false;
  /// Whether the last run's tensors serve the next as they are.
  bool is_bound_ = false;
  /// Whether another thread had yet to run with its settings, at the last check.
  bool has_claims_ = false;
  Integers key_;
  std::uint64_t key_hash_ = 0;
  /// By the hash of the key.
  std::unordered_map<std::uint64_t, Resolution> resolutions_;
  Tensors inputs_;
  Tensors outputs_;
};

}  // namespace ferrule::tensorrt
