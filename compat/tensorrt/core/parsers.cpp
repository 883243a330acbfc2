// Filling a Definition from a model's file.
#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "core/definition.hpp"

namespace ferrule::tensorrt {
namespace {

/// Bytes under a path, for an importer that reads only files.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes)
      : descriptor_(static_cast<int>(syscall(SYS_memfd_create, "caffemodel", MFD_CLOEXEC))) {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      if (written <= 0) {
        close(descriptor_);
        refuse(ErrorCode::out_of_memory, "the weights could not be copied", "pass them as a file");
      }
      bytes.remove_prefix(static_cast<std::size_t>(written));
    }
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  std::string path() const { return text("/proc/self/fd/", descriptor_); }

 private:
  int descriptor_;
};

Network import_source(const ModelSource& source, const ImportOptions& options) {
  if (source.path.empty()) return import_model_bytes(source.bytes, options);
  if (source.bytes.empty()) return import_model(source.path, options);
  try {
    Network network = import_model_bytes(source.bytes, options);
    network.outputs({});
    return network;
  } catch (const Exception& exception) {
    if (exception.error().code != ErrorCode::missing_weights) throw;
    return import_model(source.path, options);
  }
}

/// Fills in the binding's shape and order. A UFF graph is channels-last unless its input is declared otherwise,
/// while the buffer is channels-first unless the program says otherwise.
void arrange(Binding& binding, const Shape& declared, const UffInput& given) {
  Shape shape = given.shape;
  if (declared.rank() > 0 && declared.rank() != shape.rank() + 1 && without_batch(declared).count() == shape.count()) {
    shape = without_batch(declared);
  } else if (shape.rank() == 3) {
    const auto is_colour = [](std::int64_t extent) { return extent >= 1 && extent <= 4; };
    // Programs that say kNHWC disagree about the order in which to list the extents.
    const bool is_listed_first = is_colour(shape[0]) && !is_colour(shape[2]);
    if (given.channels_last && is_listed_first) shape = permuted(shape, {1, 2, 0});
    const std::int64_t channels = shape[given.channels_last ? 2 : 0];
    const bool model_is_last = declared.rank() != 4 || declared[1] != channels || declared[3] == channels;
    if (model_is_last != given.channels_last) {
      binding.order = model_is_last ? Integers{0, 2, 3, 1} : Integers{0, 3, 1, 2};
    }
  }
  binding.type.shape = shape;
}

}  // namespace

void Definition::adopt(Network parsed) {
  if (!tensors_.empty()) {
    refuse(ErrorCode::unsupported, "the network already has layers or inputs", "parse each model into a new network");
  }
  network_ = std::move(parsed);
  for (const std::string& name : network_.tensor_names()) inner_names_[name] = 1;
  layers_.push_back({.kind = "model", .name = network_.format(), .is_lowered = true});
  for (const auto& [name, type] : network_.inputs()) {
    if (shown(type.dtype) != type.dtype && log_) {
      log_(Severity::warning,
           text("input ", in_quotes(name), " is int64, and its binding is int32, as before TensorRT 10"));
    }
    const Binding binding{.is_input = true,
                          .type = {shown(type.dtype), is_implicit() ? without_batch(type.shape) : type.shape},
                          .inner_name = name};
    inputs_.push_back(
        add_tensor({.name = name, .layer = 0, .is_input = true, .binding = binding, .value = network_.find(name)}));
    // A Caffe layer may overwrite its input, and then the name means the result; but programs look up the input.
    found_[name] = inputs_.back();
  }
  layers_[0].inputs = inputs_;
  for (const TensorInfo& output : network_.outputs())
    model_outputs_.emplace_back(output.name, network_.find(output.name));
  for (const auto& [name, value] : model_outputs_) {
    layers_[0].outputs.push_back(found_[name] = add_tensor({.name = name, .layer = 0, .value = value}));
  }
}

int Definition::find(const std::string& name) {
  if (const auto found = found_.find(name); found != found_.end()) return found->second;
  if (first_error_) throw Exception(*first_error_);
  try {
    restore_outputs();
    const int index = add_tensor({.name = name, .layer = 0, .value = network_.find(name)});
    return found_[name] = index;
  } catch (const Exception& exception) {
    last_miss_ = exception.error();
    throw;
  }
}

void Definition::parse_caffe(const ModelSource& deploy, const ModelSource& weights) {
  dooming([&] {
    const std::optional<MemoryFile> file =
        weights.bytes.empty() ? std::nullopt : std::make_optional<MemoryFile>(weights.bytes);
    const std::string path = file ? file->path() : weights.path;
    adopt(import_source(deploy, {.weights = path, .random_weights = path.empty(), .log = log_}));
  });
}

void Definition::parse_onnx(const ModelSource& source) {
  dooming([&] {
    Network parsed = import_source(source, {.log = log_});
    parsed.outputs({});  // reports the operators that could not be imported
    if (batch_ == Batch::implicit_unless_onnx && tensors_.empty()) {
      batch_ = Batch::explicit_;
      narrows_int64_ = false;
    }
    adopt(std::move(parsed));
    outputs_ = layers_[0].outputs;
  });
}

void Definition::parse_uff(const ModelSource& source, const std::vector<UffInput>& inputs,
                           const std::vector<std::string>& outputs) {
  dooming([&] {
    Network parsed = import_source(source, {});
    const std::vector<TensorInfo> declared = parsed.inputs();
    std::map<std::string, Binding> bindings;
    Shapes shapes;
    for (UffInput given : inputs) {
      const auto found = std::ranges::find(declared, given.name, &TensorInfo::name);
      if (found == declared.end()) {
        std::string names;
        for (const TensorInfo& input : declared) names += text(" ", in_quotes(input.name), " ", input.type.shape);
        refuse(ErrorCode::unknown_name, text("the model has no input ", in_quotes(given.name)), text("it has", names));
      }
      // With an explicit batch, programs may list it too.
      std::int64_t batch = 1;
      if (!is_implicit() && given.shape.rank() == (found->type.shape.has_rank() ? found->type.shape.rank() : 4)) {
        batch = given.shape[0];
        given.shape = without_batch(given.shape);
      }
      Binding& binding = bindings[given.name];
      arrange(binding, found->type.shape, given);
      shapes[given.name] = permuted(with_batch(batch, binding.type.shape), binding.order);
      if (!is_implicit()) binding.type.shape = with_batch(batch, binding.type.shape);
    }
    adopt(import_source(source, {.shapes = shapes, .log = log_}));
    for (const auto& [name, binding] : bindings) {
      Binding& adopted = tensor(find(name)).binding;
      adopted.type.shape = binding.type.shape;
      adopted.order = binding.order;
    }
    has_reshaped_input_ = true;
    mark_uff_outputs(outputs);
    for (const int output : outputs_) type(output);  // reports a shape that the model cannot take
  });
}

void Definition::mark_uff_outputs(const std::vector<std::string>& names) {
  const std::vector<int> declared = layers_[0].outputs;
  if (names.empty()) outputs_ = declared;
  for (const std::string& name : names) {
    int index = -1;
    for (std::size_t i = 0; i < declared.size(); ++i) {
      if (name == text("MarkOutput_", i)) index = declared[i];
    }
    mark_output(index >= 0 ? index : find(name));
  }
  // NMS_TRT's count comes with its rows, under a name that is not in the file.
  const std::vector<std::string> all = network_.tensor_names();
  for (const int output : std::vector(outputs_)) {
    const std::string count = text(tensor(output).name, "_1");
    if (!std::ranges::binary_search(all, count)) continue;
    const TensorType found = network_.type(network_.find(count));
    if (found.dtype == DType::i32 && found.shape.rank() == 4) mark_output(find(count));
  }
}

}  // namespace ferrule::tensorrt
