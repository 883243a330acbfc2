#include "targets.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "api/access.hpp"
#include "base/arithmetic.hpp"
#include "base/hash.hpp"
#include "engine/stage.hpp"
#include "engine/table.hpp"
#include "import/caffe/caffe.hpp"
#include "npy.hpp"
#include "serve/protocol.hpp"

namespace ferrule::testing {
namespace {

/// Larger tensors would only slow the search down.
constexpr std::int64_t most_elements = 1 << 14;
constexpr std::int64_t memory_limit = 4 << 20;

void ignore(Severity /*severity*/, std::string_view /*line*/) {}

/// A refusal is a good answer, unless it is that one of our own invariants broke. True if there was none.
template <class Body>
bool succeeds(const Body& body) {
  try {
    guarded(body);
    return true;
  } catch (const Exception& exception) {
    if (exception.error().code == ErrorCode::internal) throw;
    return false;
  }
}

/// The path of a file in memory that holds `bytes` until the next call.
std::string as_file(std::string_view bytes) {
  static const int descriptor = memfd_create("input", 0);
  FERRULE_ASSERT(ftruncate(descriptor, 0) == 0);
  FERRULE_ASSERT(pwrite(descriptor, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  return join("/proc/self/fd/", descriptor);
}

bool is_small(const TensorType& type) {
  return type.shape.count() <= most_elements &&
         std::ranges::all_of(type.shape, [](std::int64_t extent) { return extent <= most_elements; });
}

/// Whether every tensor is, under these inputs.
bool is_small(const Graph& graph, const Types& inputs) {
  if (!std::ranges::all_of(inputs, [](const TensorType& type) { return is_small(type); })) return false;
  const Graph typed = infer_types(graph, inputs);
  for (std::size_t value = 0; value < typed.value_capacity(); ++value) {
    if (!is_small(typed.type(static_cast<ValueId>(value)))) return false;
  }
  return true;
}

/// An open batch becomes 2, and any other open extent 6.
Types sample_types(const Graph& graph) {
  Types types;
  for (const Port& input : graph.inputs()) {
    TensorType type = graph.type(input.value);
    if (!type.shape.has_rank()) type.shape = Shape();
    for (int axis = 0; axis < type.shape.rank(); ++axis) {
      if (!is_known(type.shape[axis])) type.shape[axis] = axis == 0 ? 2 : 6;
    }
    types.push_back(type);
  }
  return types;
}

/// Small positive numbers, which most operators accept as indices, sizes and conditions.
Tensors sample_inputs(const Graph& graph, const Types& types) {
  Tensors inputs;
  for (std::size_t i = 0; i < types.size(); ++i) {
    Reals values(static_cast<std::size_t>(types[i].shape.count()), 1);
    for (std::size_t k = 0; k < values.size() && is_float(types[i].dtype); ++k) values[k] -= 0.125 * ((k * 5 + i) % 8);
    inputs[graph.inputs()[i].name] = real_tensor(types[i], values);
  }
  return inputs;
}

void run_model(std::string_view bytes, const std::string& weights = {}) {
  const Network network = import_model_bytes(bytes, {.weights = weights, .random_weights = true, .log = ignore});
  Graph graph = Access::model(network).graph;
  graph.verify();
  InputRules::after_pruning(graph);
  const Types types = sample_types(graph);
  const bool runs = is_small(graph, types);
  const Tensors inputs = runs ? sample_inputs(graph, types) : Tensors();
  if (runs) succeeds([&] { run_reference(network, inputs); });
  // The CPU computes in FP32 either way, but fp16 looks for the layers that it would spoil.
  const Precision precision = bytes.size() % 2 == 0 ? Precision::fp32 : Precision::fp16;
  const Engine engine = build(network, {.device = "cpu",
                                        .precision = precision,
                                        .threads = 1,
                                        .effort = 0,
                                        .memory_limit = memory_limit,
                                        .log = ignore});
  if (runs) succeeds([&] { engine.run(inputs); });
  const std::string saved = engine.save_bytes();
  try {
    Engine::load_bytes(saved, {.device = "cpu", .threads = 1});
  } catch (const Exception& exception) {
    if (exception.error().code == ErrorCode::out_of_memory) return;
    fail(ErrorCode::internal, join("a saved engine does not load: ", exception.what()));
  }
}

std::string word(std::uint64_t value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

/// docs/engine-format.md has the offsets.
std::string with_checksums(std::string file) {
  constexpr std::size_t header_bytes = 40;
  if (file.size() < header_bytes) return file;
  std::uint64_t table_bytes = 0;
  std::memcpy(&table_bytes, &file[24], sizeof table_bytes);
  if (table_bytes > file.size() - header_bytes) return file;
  const std::string table = file.substr(header_bytes, table_bytes);
  const std::int64_t start = round_up(std::ssize(table) + header_bytes, weight_alignment);
  succeeds([&] {
    decode_table(table, [&](const WeightPlace& place) {
      if (place.offset + place.bytes > std::ssize(file) - start) fail(ErrorCode::corrupt_file, "no such bytes");
      const Tensor tensor = uninitialised_tensor(place.type);
      file.copy(static_cast<char*>(tensor.data()), place.bytes, start + place.offset);
      Constant weight(tensor);
      const std::size_t stored = table.find(word(place.checksum));
      if (stored != std::string::npos) file.replace(header_bytes + stored, 8, word(weight.id()));
      return weight;
    });
  });
  file.replace(16, 8, word(file.size()));
  return file.replace(32, 8, word(hash_bytes(&file[header_bytes], table_bytes, hash_bytes(file.data(), 32))));
}

void run_engine(std::string_view bytes) {
  const Engine engine = Engine::load_bytes(with_checksums(std::string(bytes)),
                                           {.device = "cpu", .threads = 1, .memory_limit = memory_limit});
  engine.info();
  succeeds([&] { engine.outputs(); });
  succeeds([&] { engine.inputs({}); });
  const Graph& graph = Access::runtime(engine)->blueprint().graph;
  const Types types = sample_types(graph);
  if (is_small(graph, types)) engine.run(sample_inputs(graph, types));
  engine.plan();
}

void read_request(std::string_view body) {
  const std::size_t zero = body.find('\0');
  const auto json_length = zero == std::string_view::npos ? std::nullopt : std::optional(join(zero));
  for (const auto& [name, tensor] : serve::decode_request(body, json_length, {"y"}).inputs) read_reals(tensor);
}

}  // namespace

bool exercise(std::string_view target, std::string_view bytes) {
  return succeeds([&] {
    if (target == "engine") {
      run_engine(bytes);
    } else if (target == "request") {
      read_request(bytes);
    } else if (target == "npy") {
      read_reals(cli::read_npy(as_file(bytes), ignore));
    } else if (const std::size_t split = bytes.find('\0'); target == "caffemodel" && split != std::string_view::npos) {
      succeeds([&] { caffe::read_mean(bytes.substr(split + 1)); });
      run_model(bytes.substr(0, split), as_file(bytes.substr(split + 1)));
    } else {
      run_model(bytes);
    }
  });
}

}  // namespace ferrule::testing
