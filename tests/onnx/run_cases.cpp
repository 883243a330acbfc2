// run_onnx_cases FOLDER: runs many models through the public API in one process, on FERRULE_TEST_DEVICE or the CPU.
//
// Each case is a folder with model.onnx and inputs.0, inputs.1 and so on. One engine, saved and loaded again, turns
// each into outputs.N; a failure goes to the file `error`. A file of tensors holds, for each, the line
// `DTYPE RANK EXTENT... NAME` and then its bytes.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

#include "ferrule/ferrule.hpp"

namespace {

namespace fs = std::filesystem;

ferrule::Tensors read_tensors(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  ferrule::Tensors tensors;
  int dtype = 0;
  for (std::size_t rank = 0; file >> dtype >> rank;) {
    std::vector<std::int64_t> extents(rank);
    for (std::int64_t& extent : extents) file >> extent;
    std::string name;
    std::getline(file.ignore(), name);
    const ferrule::Tensor tensor(static_cast<ferrule::DType>(dtype), ferrule::Shape(extents));
    file.read(static_cast<char*>(tensor.data()), static_cast<std::streamsize>(tensor.byte_count()));
    tensors[name] = tensor;
  }
  return tensors;
}

void write_tensors(const fs::path& path, const ferrule::Tensors& tensors) {
  std::ofstream file(path, std::ios::binary);
  for (const auto& [name, tensor] : tensors) {
    file << static_cast<int>(tensor.dtype()) << ' ' << tensor.shape().rank();
    for (const std::int64_t extent : tensor.shape()) file << ' ' << extent;
    file << ' ' << name << '\n';
    file.write(static_cast<const char*>(tensor.data()), static_cast<std::streamsize>(tensor.byte_count()));
  }
}

void run_case(const fs::path& folder, const std::string& device) {
  try {
    const ferrule::Network network = ferrule::import_model(folder / "model.onnx");
    const std::string saved = ferrule::build(network, {.device = device, .threads = 1, .effort = 0}).save_bytes();
    const ferrule::Engine engine = ferrule::Engine::load_bytes(saved, {.device = device, .threads = 1});
    for (int set = 0; fs::exists(folder / ("inputs." + std::to_string(set))); ++set) {
      const std::string suffix = "." + std::to_string(set);
      write_tensors(folder / ("outputs" + suffix), engine.run(read_tensors(folder / ("inputs" + suffix))));
    }
  } catch (const ferrule::Exception& exception) {
    std::ofstream(folder / "error") << exception.what();
  }
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): the caller reports it as a crash.
  if (argc != 2) return 2;
  const char* chosen = std::getenv("FERRULE_TEST_DEVICE");  // NOLINT(concurrency-mt-unsafe)
  const std::string device = chosen != nullptr ? chosen : "cpu";
  std::vector<fs::path> cases(fs::directory_iterator(argv[1]), fs::directory_iterator{});
  std::ranges::sort(cases);
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> workers(std::max(std::thread::hardware_concurrency(), 1U));
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (std::size_t i = next++; i < cases.size(); i = next++) run_case(cases[i], device);
    });
  }
}
