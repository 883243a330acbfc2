// The structure of a prototxt: its inputs, and which of its layers serve for inference.
#pragma once

#include "ferrule/shape.hpp"
#include "import/text_proto.hpp"

namespace ferrule::caffe {

struct DeclaredInput {
  std::string name;
  /// Unranked if the file gives none.
  Shape shape;
};

struct LayerText {
  const TextField* text = nullptr;
  std::string name;
  /// In today's spelling, also for V1 layers.
  std::string type;
  std::vector<std::string> bottoms;
  std::vector<std::string> tops;
};

/// Those that the network itself declares, with `input`.
std::vector<DeclaredInput> network_inputs(const TextField& net);
/// Those of an Input or MemoryData layer; none for any other.
std::vector<DeclaredInput> layer_inputs(const LayerText& layer);
/// The layers that are active in phase TEST with the stage `deploy`.
std::vector<LayerText> active_layers(const TextField& net);
/// Whether it is a loss or a measure of accuracy.
bool serves_training(const LayerText& layer);
/// Whether it reads a training set.
bool reads_data(const LayerText& layer);

}  // namespace ferrule::caffe
