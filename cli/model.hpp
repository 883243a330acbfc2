#pragma once

#include <optional>
#include <string>
#include <vector>

#include "arguments.hpp"

namespace ferrule::cli {

/// The MODEL of a command line: a network that has been imported, or an engine that has been loaded.
class Model {
 public:
  /// `shapes` are for inputs whose rank the file does not state.
  Model(const Arguments& arguments, const Shapes& shapes);

  /// Those that the outputs need.
  std::vector<TensorInfo> inputs() const { return engine_ ? engine_->inputs() : network_.inputs({}); }
  /// In the model's order. Of an engine's, those that --output chooses.
  std::vector<std::string> output_names() const;
  Metadata metadata() const { return engine_ ? engine_->info().metadata : network_.metadata(); }
  /// The shapes that an engine was built for.
  Shapes built_shapes() const { return engine_ ? engine_->info().shapes : Shapes{}; }
  bool is_engine() const { return engine_.has_value(); }
  /// Empty for an engine.
  const Network& network() const { return network_; }

  /// Builds a network for these shapes. An engine serves as it is, unless --precision or --effort asks for more.
  Engine engine(const Shapes& shapes) const;
  /// Builds, whatever the model is.
  Engine build(const Shapes& shapes, const Metadata& metadata = {}) const;

 private:
  Arguments arguments_;
  Network network_;
  std::optional<Engine> engine_;
};

/// The empty name means the only input. Throws, naming the real ones, if there is no such input.
TensorInfo find_input(const std::vector<TensorInfo>& inputs, const std::string& name);
/// `shapes`, with the only input's name in the place of the empty one.
Shapes named_shapes(const std::vector<TensorInfo>& inputs, const Shapes& shapes);
/// A concrete shape for each input: the given one, else the one built for, else the declared one with a batch of 1.
Shapes complete_shapes(const Model& model, const Shapes& given);

/// The command line's preprocessing, with its mean file and its config read.
vision::Preprocessing preprocessing_of(const Arguments& arguments);
/// As on a command line, with a space before each option.
std::string flags_of(const vision::Preprocessing& settings);
/// The names of --labels, else those that the model holds.
std::vector<std::string> labels_of(const Arguments& arguments, const Metadata& metadata);

void warn_of_random_weights(const Engine& engine);
/// Such as `cuda:0 (NVIDIA H100), fp16`.
std::string describe_device(const EngineInfo& info);
/// Rows of a table: `heading`, then each tensor's name and type.
void add_tensor_rows(std::vector<std::vector<std::string>>& rows, const char* heading,
                     const std::vector<TensorInfo>& tensors);

}  // namespace ferrule::cli
