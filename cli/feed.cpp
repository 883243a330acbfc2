#include "feed.hpp"

#include <algorithm>
#include <filesystem>

#include "base/arithmetic.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "npy.hpp"
#include "terminal.hpp"
#include "vision/image.hpp"
#include "vision/image_axes.hpp"

namespace ferrule::cli {
namespace {

namespace fs = std::filesystem;

std::string first_bytes(const std::string& path) {
  const InputFile file(path);
  return file.read(0, std::min<std::uint64_t>(file.size(), 8));
}

std::vector<std::string> images_in(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string path = entry->path().string();
    std::error_code ignored;
    if (entry->path().filename().string().starts_with('.') || !entry->is_regular_file(ignored)) continue;
    // A damaged file with an image's name is reported later, not passed over.
    if (vision::is_image_name(path) || vision::is_image(first_bytes(path))) {
      paths.push_back(path);
    } else {
      note(join("passing over ", quote(path), ", which is not a JPEG, PNG, BMP or PNM image"));
    }
  }
  if (error) {
    fail(ErrorCode::file_access, join("cannot list ", quote(folder), ": ", error.message()), "check its permissions");
  }
  if (paths.empty()) {
    fail(ErrorCode::file_not_found, join("the folder ", quote(folder), " holds no images"),
         "name a folder of JPEG, PNG, BMP or PNM files, or one .npy file");
  }
  std::ranges::sort(paths);
  return paths;
}

[[noreturn]] void refuse_second_file(const std::string& name) {
  fail(ErrorCode::invalid_argument,
       join(name.empty() ? "one input" : join("input ", quote(name)), " is given a .npy file and another file"),
       "name each input, as in --input a=a.npy --input b=b.npy; a batch goes in one array");
}

void check_channels(const Shape& given, const TensorInfo& input) {
  const Shape& wanted = input.type.shape;
  if (given.rank() != 4 || wanted.rank() != 4) return;
  const auto is_moved = [&](int from, int to) {
    return wanted[to] >= 1 && wanted[to] <= 4 && given[to] != wanted[to] && given[from] == wanted[to];
  };
  const bool is_last = is_moved(3, 1);
  if (!is_last && !is_moved(1, 3)) return;
  fail(ErrorCode::invalid_shape,
       join("input ", quote(input.name), " is ", input.type, " but the array is ", given,
            is_last ? ": NHWC in place of NCHW" : ": NCHW in place of NHWC"),
       join("save array.transpose(", is_last ? "0, 3, 1, 2" : "0, 2, 3, 1", ")"));
}

}  // namespace

Shapes InputFiles::with_array_shapes(Shapes shapes) const {
  for (const auto& [name, array] : arrays) shapes.emplace(name, array.shape());
  return shapes;
}

InputFiles find_input_files(const std::vector<std::string>& words) {
  InputFiles files;
  // A file without a name goes to the input before it, so that a shell can expand `--input a=x.png y*.png`.
  std::string name;
  for (const std::string& word : words) {
    std::error_code error;
    const std::size_t equals = fs::exists(word, error) ? std::string::npos : word.find('=');
    if (equals != std::string::npos) name = word.substr(0, equals);
    const std::string path = word.substr(equals + 1);
    if (files.arrays.contains(name)) refuse_second_file(name);
    if (fs::is_directory(path, error)) {
      std::ranges::move(images_in(path), std::back_inserter(files.images[name]));
    } else if (is_npy(first_bytes(path)) || path.ends_with(".npy") || path.ends_with(".npz")) {
      if (files.images.contains(name)) refuse_second_file(name);
      files.arrays[name] = read_npy(path, log_line);
    } else {
      files.images[name].push_back(path);
    }
  }
  return files;
}

Tensor adapt_array(const Tensor& array, const TensorInfo& input) {
  check_channels(array.shape(), input);
  const DType wanted = input.type.dtype;
  if (array.dtype() == wanted) return array;
  const std::string found = join("input ", quote(input.name), " is ", wanted, " but the array is ", array.dtype());
  const bool are_integers = is_integer(wanted) && is_integer(array.dtype());
  if (!are_integers && !(is_float(wanted) && is_float(array.dtype()))) {
    fail(ErrorCode::invalid_type, found,
         join("if the values are right as they are, save array.astype(\"", wanted, "\")"));
  }
  Tensor converted = array.as(wanted);
  if (are_integers && read_reals(converted) != read_reals(array)) {
    fail(ErrorCode::invalid_type, join(found, ", and some of its values do not fit"),
         join("give values in the range of ", wanted));
  }
  note(join(found, "; converted"));
  return converted;
}

Shapes Batch::shapes() const {
  Shapes result;
  for (const auto& [name, tensor] : tensors) result[name] = tensor.shape();
  return result;
}

Feed::Feed(const InputFiles& files, const Model& model, const Arguments& arguments) {
  const std::vector<TensorInfo> inputs = model.inputs();
  std::vector<std::string> given;
  for (const auto& [name, array] : files.arrays) {
    const TensorInfo input = find_input(inputs, name);
    arrays_[input.name] = adapt_array(array, input);
    given.push_back(input.name);
  }
  for (const auto& [name, paths] : files.images) {
    add_images(find_input(inputs, name), paths, model, arguments);
    given.push_back(image_inputs_.back().name);
  }
  for (const TensorInfo& input : inputs) {
    const auto count = std::ranges::count(given, input.name);
    if (count == 1) continue;
    fail(ErrorCode::invalid_argument,
         join("input ", quote(input.name), " (", input.type, ") is ", count == 0 ? "not given" : "given twice"),
         join("give it once, as in --input ", printable(input.name), "=FILE"));
  }
  if (image_inputs_.empty() && !vision::to_metadata(preprocessing_of(arguments)).empty()) {
    log_line(Severity::warning, "the options for images do not apply to .npy files, which are used as they are");
  }
}

void Feed::add_images(TensorInfo input, const std::vector<std::string>& paths, const Model& model,
                      const Arguments& arguments) {
  if (!image_inputs_.empty() && std::ssize(paths) != image_count_) {
    fail(ErrorCode::invalid_argument,
         join("input ", quote(input.name), " has ", paths.size(), " images but ", quote(image_inputs_[0].name), " has ",
              image_count_),
         "give each input the same number");
  }
  image_count_ = std::ssize(paths);
  const Shapes shapes = named_shapes(model.inputs(), arguments.shapes);
  if (shapes.contains(input.name)) input.type.shape = shapes.at(input.name);
  const bool has_batch = vision::image_axes(input).batch >= 0 && input.type.shape[0] > 0;
  batch_size_ = has_batch ? input.type.shape[0] : 1;
  if (!arguments.batches.empty()) batch_size_ = arguments.batches[0];
  // A model is built for its first batch, and may then take no other.
  pads_ = has_batch && (arguments.batches.empty() || model.is_engine() || image_count_ > batch_size_);
  const vision::Preprocessing settings = vision::with_stored(preprocessing_of(arguments), model.metadata());
  image_inputs_.push_back({input.name, paths, vision::Preprocessor(input, settings)});
}

std::int64_t Feed::batch_count() const { return std::max<std::int64_t>(1, divide_up(image_count_, batch_size_)); }

Batch Feed::batch(std::int64_t index) const {
  Batch result{.tensors = arrays_};
  const std::int64_t first = index * batch_size_;
  const std::int64_t count = std::min(batch_size_, image_count_ - first);
  result.padding = pads_ ? batch_size_ - count : 0;
  for (const ImageInput& input : image_inputs_) {
    Tensor& tensor = result.tensors[input.name];
    for (std::int64_t row = 0; row < count; ++row) {
      const std::string& path = input.paths[first + row];
      const Tensor image = vision::read_image(path);
      at_place([&] { return join("in ", path); },
               [&] {
                 if (row == 0) tensor = Tensor(input.preprocessor.type(count + result.padding, image));
                 input.preprocessor.fill(tensor, row, image);
               });
      if (&input != image_inputs_.data()) continue;
      result.paths.push_back(path);
      result.images.push_back(image);
      result.placements.push_back(input.preprocessor.placement(image));
    }
  }
  return result;
}

}  // namespace ferrule::cli
