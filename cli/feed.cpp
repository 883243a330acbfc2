#include "feed.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>

#include "base/arithmetic.hpp"
#include "base/cores.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "ferrule/companions.hpp"
#include "files.hpp"
#include "npy.hpp"
#include "terminal.hpp"
#include "vision/input/image_axes.hpp"
#include "vision/input/implied.hpp"

namespace ferrule::cli {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_second_file(const std::string& name) {
  fail(ErrorCode::invalid_argument,
       join(name.empty() ? "one input" : join("input ", quote(name)), " is given an array and another file"),
       "name each input, as in --input a=a.npy --input b=b.npy; a batch goes in one array");
}

/// A float may be rounded, but may not become infinite.
void check_values_fit(const Tensor& array, const Tensor& converted, const std::string& found) {
  const Reals before = read_reals(array);
  const bool is_exact = is_integer(array.dtype());
  const auto fits = [&](double a, double b) { return is_exact ? a == b : std::isfinite(a) == std::isfinite(b); };
  const Reals after = read_reals(converted);
  const auto wrong = std::ranges::mismatch(before, after, fits).in1;
  if (wrong == before.end()) return;
  fail(ErrorCode::invalid_type,
       join(found, ", and some of its values do not fit: element ", wrong - before.begin(), " is ", *wrong),
       join("give values in the range of ", converted.dtype()));
}

/// The array in the file, or nothing if the file may be an image.
std::optional<Tensor> read_array(const std::string& path) {
  if (is_npy(first_bytes(path)) || path.ends_with(".npy") || path.ends_with(".npz")) return read_npy(path, log_line);
  if (is_image_file(path)) return std::nullopt;
  if (path.ends_with(".pb")) return read_onnx_tensor(path);
  constexpr std::array data_endings = {".bin", ".raw", ".dat", ".csv", ".tsv", ".txt", ".json",
                                       ".pt",  ".pth", ".pkl", ".h5",  ".mat", ".wav", ".safetensors"};
  if (std::ranges::none_of(data_endings, [&](const char* ending) { return path.ends_with(ending); }))
    return std::nullopt;
  fail(ErrorCode::wrong_format, join(quote(path), " is neither an image nor an array that Ferrule reads"),
       "load it in Python, and write it as .npy with numpy.save, in the input's type and shape");
}

Tensor adapt_array(const Tensor& array, const TensorInfo& input) {
  const DType wanted = input.type.dtype;
  if (array.dtype() == wanted) return array;
  const std::string found = join("input ", quote(input.name), " is ", wanted, " but the array is ", array.dtype());
  const bool are_integers = is_integer(wanted) && is_integer(array.dtype());
  if (!are_integers && !(is_float(wanted) && is_float(array.dtype()))) {
    fail(ErrorCode::invalid_type, found,
         join("if the values are right as they are, save array.astype(\"", wanted, "\")"));
  }
  Tensor converted = array.as(wanted);
  check_values_fit(array, converted, found);
  note(join(found, "; converted"));
  return converted;
}

}  // namespace

Shapes InputFiles::with_array_shapes(Shapes shapes) const {
  for (const auto& [name, array] : arrays) shapes.emplace(name, array.shape());
  return shapes;
}

std::string file_of(const std::string& word, std::string& name) {
  std::error_code error;
  const std::size_t equals = fs::exists(word, error) ? std::string::npos : word.find('=');
  if (equals != std::string::npos) name = word.substr(0, equals);
  return word.substr(equals + 1);
}

InputFiles find_input_files(const std::vector<std::string>& words) {
  InputFiles files;
  // A file without a name goes to the input before it, so that a shell can expand `--input a=x.png y*.png`.
  std::string name;
  for (const std::string& word : words) {
    std::error_code error;
    const std::string path = file_of(word, name);
    if (files.arrays.contains(name)) refuse_second_file(name);
    if (fs::is_directory(path, error)) {
      std::ranges::move(images_in(path), std::back_inserter(files.images[name]));
      continue;
    }
    std::optional<Tensor> array;
    file_guard().reads_during([&] { array = read_array(path); });
    if (array && files.images.contains(name)) refuse_second_file(name);
    if (array) files.arrays[name] = *array;
    if (!array) files.images[name].push_back(path);
  }
  for (const auto& [input, images] : files.images) {
    for (const std::string& image : images) file_guard().reads(image);
  }
  return files;
}

Tensors adapt_arrays(const Tensors& arrays, const std::vector<TensorInfo>& inputs) {
  Tensors result;
  for (const auto& [given, array] : arrays) {
    const std::string name = given.empty() ? find_input(inputs, given).name : given;
    const auto input = std::ranges::find(inputs, name, &TensorInfo::name);
    if (!result.emplace(name, input == inputs.end() ? array : adapt_array(array, *input)).second) {
      refuse_second_file(name);
    }
  }
  return result;
}

std::shared_ptr<vision::ImageQueue> read_ahead(const std::vector<std::string>& images,
                                               const vision::FrameDevice* device, bool decodes_on_host) {
  // A model on the CPU needs the cores itself.
  const int threads = device == nullptr ? 1 : std::min(allowed_cores(), 16);
  const auto gpu = device == nullptr || decodes_on_host ? nullptr : device->gpu();
  return std::make_shared<vision::ImageQueue>(images, threads, gpu, log_line);
}

Shapes Batch::shapes() const {
  Shapes result;
  for (const auto& [name, tensor] : tensors) result[name] = tensor.shape();
  return result;
}

ImageSettings image_input(TensorInfo input, const Model& model, const Arguments& arguments) {
  const Shapes shapes = named_shapes(model.inputs(), arguments.shapes);
  // A misspelt name must not leave the image at another size.
  for (const auto& [name, shape] : shapes) find_input(model.inputs(), name);
  if (shapes.contains(input.name)) input.type.shape = shapes.at(input.name);
  const vision::Preprocessing chosen = vision::with_stored(preprocessing_of(arguments), model.metadata());
  const vision::Preprocessing settings = vision::with_implied(chosen, model.metadata(), input);
  if (flags_of(settings) != flags_of(chosen))
    note(join("by the model's metadata, images are prepared with", flags_of(settings)));
  if (is_float(input.type.dtype) && settings.mean.empty() && settings.scale.empty()) {
    note(join("input ", quote(input.name),
              " gets plain pixels from 0 to 255; if the model was trained on others, "
              "give --mean and --scale, such as --scale 1/255"));
  }
  return {input, settings};
}

Feed::Feed(const InputFiles& files, const Model& model, const Arguments& arguments) {
  const std::vector<TensorInfo> inputs = model.inputs();
  arrays_ = adapt_arrays(files.arrays, inputs);
  for (const auto& [name, paths] : files.images) add_images(find_input(inputs, name), paths, model, arguments);
  for (const TensorInfo& input : inputs) {
    const auto count = std::ranges::count(image_inputs_, input.name, &ImageInput::name) + arrays_.count(input.name);
    if (count == 1) continue;
    // A misspelt name is the likelier fault.
    for (const auto& [name, array] : arrays_) find_input(inputs, name);
    fail(ErrorCode::invalid_argument,
         join("input ", quote(input.name), " (", input.type, ") is ", count == 0 ? "not given" : "given twice"),
         join("give it once, as in --input ", printable(input.name), "=FILE"));
  }
  if (image_inputs_.empty() && !vision::to_metadata(preprocessing_of(arguments)).empty()) {
    log_line(Severity::warning, "the options for images do not apply to .npy files, which are used as they are");
  }
}

void Feed::add_images(const TensorInfo& declared, const std::vector<std::string>& paths, const Model& model,
                      const Arguments& arguments) {
  const auto [input, settings] = image_input(declared, model, arguments);
  if (!image_inputs_.empty() && std::ssize(paths) != image_count_) {
    fail(ErrorCode::invalid_argument,
         join("input ", quote(input.name), " has ", paths.size(), " images but ", quote(image_inputs_[0].name), " has ",
              image_count_),
         "give each input the same number");
  }
  image_count_ = std::ssize(paths);
  const bool has_batch = vision::image_axes(input).batch >= 0 && input.type.shape[0] > 0;
  batch_size_ = has_batch ? input.type.shape[0] : 1;
  if (!arguments.batches.empty()) batch_size_ = arguments.batches[0];
  image_inputs_.push_back({input.name, paths, vision::Preprocessor(input, settings), ImageSettings{input, settings},
                           vision::InputLayout(input, settings)});
}

std::vector<std::string> Feed::names() const {
  std::vector<std::string> names;
  for (const auto& [name, array] : arrays_) names.push_back(name);
  for (const ImageInput& input : image_inputs_) names.push_back(input.name);
  return names;
}

std::vector<std::string> Feed::images() const {
  return image_inputs_.empty() ? std::vector<std::string>{} : image_inputs_[0].paths;
}

std::int64_t Feed::batch_count() const { return std::max<std::int64_t>(1, divide_up(image_count_, batch_size_)); }

Shapes Feed::shapes() const {
  Shapes result = Batch{arrays_}.shapes();
  for (const ImageInput& input : image_inputs_) {
    const Tensor image = vision::read_image(input.paths[0]);
    result[input.name] =
        at_place([&] { return join("in ", input.paths[0]); },
                 [&] { return input.preprocessor.type(std::min(batch_size_, image_count_), image).shape; });
  }
  return result;
}

void Feed::stream(std::shared_ptr<const vision::FrameDevice> device, bool decodes_on_host, bool keeps_pictures) {
  device_ = std::move(device);
  keeps_pictures_ = keeps_pictures;
  for (ImageInput& input : image_inputs_) {
    const bool needs_host = decodes_on_host || !vision::FrameDevice::can_fill(input.layout);
    input.queue = read_ahead(input.paths, device_.get(), needs_host);
  }
}

void Feed::add_to_batch(const ImageInput& input, std::int64_t first, std::int64_t count, Batch& batch) const {
  const bool is_on_gpu = device_ && vision::FrameDevice::can_fill(input.layout);
  Tensor& tensor = batch.tensors[input.name];
  TensorType type;
  std::vector<vision::PlacedFrame> placed;
  for (std::int64_t row = 0; row < count; ++row) {
    const std::string& path = input.paths[first + row];
    const Tensor image = input.queue ? input.queue->next() : vision::read_image(path);
    const auto add = [&] {
      if (row == 0) type = input.preprocessor.type(count, image);
      if (is_on_gpu) {
        input.layout.check_fits(image, type.shape);
        return placed.push_back(device_->place({image}, input.layout));
      }
      if (row == 0) tensor = Tensor(type);
      input.preprocessor.fill(tensor, row, image);
    };
    at_place([&] { return join("in ", path); }, add);
    if (&input != image_inputs_.data()) continue;
    batch.paths.push_back(path);
    if (keeps_pictures_) batch.images.push_back(vision::host_image({image}, device_.get()));
    batch.placements.push_back(input.preprocessor.placement(image));
  }
  if (is_on_gpu) tensor = device_->batch(placed, input.layout);
}

Batch Feed::batch(std::int64_t index) const {
  Batch result{.tensors = arrays_};
  const std::int64_t first = index * batch_size_;
  for (const ImageInput& input : image_inputs_)
    add_to_batch(input, first, std::min(batch_size_, image_count_ - first), result);
  return result;
}

}  // namespace ferrule::cli
