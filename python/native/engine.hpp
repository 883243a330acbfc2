#pragma once

#include "base/fork.hpp"
#include "bindings.hpp"
#include "engine/runner.hpp"
#include "streams.hpp"

namespace ferrule::python {

/// An engine with what each call from Python needs. The interpreter lock guards its members.
class BoundEngine {
 public:
  explicit BoundEngine(Engine engine);

  const Engine& engine() const { return engine_; }
  /// Takes inputs in the model's order and by name. Gives the only output, or a tuple.
  nb::object call(const nb::tuple& arrays, const nb::dict& named);
  /// Gives the outputs by name, in the model's order. `outputs` is None, or the arrays to write into.
  nb::object run(const nb::dict& inputs, nb::handle outputs, nb::handle stream);
  void synchronise();
  /// Inputs as `run` would take them, for the slower calls of the API. Those on a GPU are ready.
  Tensors tensors_of(const nb::dict& inputs);

 private:
  friend class Call;

  struct Worker {
    explicit Worker(std::shared_ptr<const Runtime> runtime) : runner(std::move(runtime)) {}

    Runner runner;
    /// Held through a call, and only ever waited for without the interpreter lock.
    WorkMutex turn;
    bool is_idle = true;
  };

  const InputRules& rules() const { return runtime_->blueprint().rules; }
  /// One array for each of the engine's inputs. Those that are missing are null.
  using Arrays = std::vector<nb::object>;
  void arrange(const nb::tuple& arrays, Arrays& arranged) const;
  void arrange(const nb::dict& named, Arrays& arranged) const;
  std::shared_ptr<Worker> idle_worker();

  Engine engine_;
  std::shared_ptr<const Runtime> runtime_;
  /// Null on the CPU.
  std::shared_ptr<cuda::Device> device_;
  std::optional<int> gpu_;
  /// For each input in the model's order, the engine's number for it. Nothing if the outputs do not need it.
  std::vector<std::optional<std::size_t>> positions_;
  /// By name.
  nb::dict input_numbers_;
  std::vector<nb::object> output_names_;
  /// They come before the workers, which wait for the GPU as they are destroyed.
  Loans loans_;
  std::vector<std::shared_ptr<Worker>> workers_;
  bool has_noted_conversion_ = false;
};

}  // namespace ferrule::python
