// The files of --input, and the tensors that they become.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model.hpp"
#include "vision/image/image_queue.hpp"
#include "vision/input/frame_device.hpp"

namespace ferrule::cli {

/// What `[NAME=]FILE...` names. The empty name means the only input.
struct InputFiles {
  Tensors arrays;
  std::map<std::string, std::vector<std::string>> images;

  /// `shapes`, and for other inputs those of the arrays.
  Shapes with_array_shapes(Shapes shapes) const;
};

/// The file of a `[NAME=]FILE`. Without a name, it leaves `name` as the word before has set it.
std::string file_of(const std::string& word, std::string& name);
/// Tells the file guard of each.
InputFiles find_input_files(const std::vector<std::string>& words);

/// The arrays in their inputs' own types. Throws if that would change their meaning. A name that is not among `inputs`
/// is left for the engine to judge, since it may be one that the outputs do not need.
Tensors adapt_arrays(const Tensors& arrays, const std::vector<TensorInfo>& inputs);

/// `device` is null unless the model runs on a GPU.
std::shared_ptr<vision::ImageQueue> read_ahead(const std::vector<std::string>& images,
                                               const vision::FrameDevice* device, bool decodes_on_host);

/// The inputs of one run.
struct Batch {
  /// Those made of images may be on the GPU.
  Tensors tensors;
  /// The first image input's files and, if they are kept, their pictures.
  std::vector<std::string> paths;
  std::vector<Tensor> images;
  std::vector<vision::Placement> placements;

  Shapes shapes() const;
};

/// An input with the shape of --shape, and how images are prepared for it: as the command line says, else as the
/// model does.
struct ImageSettings {
  TensorInfo input;
  vision::Preprocessing settings;
};
ImageSettings image_input(TensorInfo input, const Model& model, const Arguments& arguments);

/// Cuts the files into batches. Arrays go whole into each.
class Feed {
 public:
  Feed(const InputFiles& files, const Model& model, const Arguments& arguments);

  /// The inputs that each batch has.
  std::vector<std::string> names() const;
  /// The first image input's files.
  std::vector<std::string> images() const;
  /// Of the first input that has images. There must be one.
  const ImageSettings& image_settings() const { return image_inputs_[0].settings; }
  std::int64_t batch_count() const;
  /// Those of the first batch.
  Shapes shapes() const;
  Batch batch(std::int64_t index) const;
  /// From now on, images are read ahead, and prepared on `device` unless that is null. So batches must be taken in
  /// order.
  void stream(std::shared_ptr<const vision::FrameDevice> device, bool decodes_on_host, bool keeps_pictures);

 private:
  struct ImageInput {
    std::string name;
    std::vector<std::string> paths;
    vision::Preprocessor preprocessor;
    ImageSettings settings;
    vision::InputLayout layout;
    std::shared_ptr<vision::ImageQueue> queue;
  };

  /// Adds the tensor of `count` images from `first` on.
  void add_to_batch(const ImageInput& input, std::int64_t first, std::int64_t count, Batch& batch) const;
  void add_images(const TensorInfo& declared, const std::vector<std::string>& paths, const Model& model,
                  const Arguments& arguments);

  Tensors arrays_;
  std::vector<ImageInput> image_inputs_;
  std::int64_t image_count_ = 0;
  std::int64_t batch_size_ = 1;
  std::shared_ptr<const vision::FrameDevice> device_;
  bool keeps_pictures_ = true;
};

}  // namespace ferrule::cli
