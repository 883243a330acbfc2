// Segments images of 256x512, 64 at a time, and writes FOLDER/0.png and so on: segment MODEL FOLDER IMAGE...
#include <algorithm>
#include <cstdio>
#include <ferrule/ferrule.hpp>
#include <ferrule/vision.hpp>

namespace vision = ferrule::vision;

void segment(const std::string& model, const std::string& folder, std::span<char*> paths) {
  const std::size_t batch_size = std::min<std::size_t>(paths.size(), 64);
  const ferrule::Shape shape = {static_cast<std::int64_t>(batch_size), 3, 256, 512};
  const ferrule::Engine engine = ferrule::build(ferrule::import_model(model), {.shapes = {{"", shape}}});
  const std::string input = engine.inputs()[0].name;
  const vision::Preprocessor preprocessor({input, {ferrule::DType::f32, shape}}, {.scale = "1/255"});

  for (std::size_t first = 0; first < paths.size(); first += batch_size) {
    std::vector<ferrule::Tensor> images;
    for (const char* path : paths.subspan(first, std::min(batch_size, paths.size() - first))) {
      images.push_back(vision::read_image(path));
    }
    // A Tensor's elements are on the heap. As a local `float data[64][3][256][512]`, these 96 MiB would overflow
    // the stack.
    const ferrule::Tensor batch = preprocessor.batch(images);
    const ferrule::Tensor scores = engine.run({{input, batch}}).at(engine.outputs()[0].name);
    for (std::size_t row = 0; row < images.size(); ++row) {
      const ferrule::Tensor classes = vision::best_classes(scores, static_cast<std::int64_t>(row));
      vision::write_image(folder + "/" + std::to_string(first + row) + ".png",
                          vision::draw_mask(images[row], classes, preprocessor.placement(images[row])));
    }
  }
}

int main(int count, char** words) {
  if (count < 4) {
    std::fputs("usage: segment MODEL FOLDER IMAGE...\n", stderr);
    return 2;
  }
  try {
    segment(words[1], words[2], {words + 3, words + count});
  } catch (const ferrule::Exception& exception) {
    std::fprintf(stderr, "%s\n", exception.what());
    return 1;
  }
}
