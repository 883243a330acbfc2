#include "core/staging.hpp"

#include <dlfcn.h>

#include "core/support.hpp"

namespace ferrule::tensorrt {
namespace {

void wait_for_gpu() {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  static void* const call = driver != nullptr ? dlsym(driver, "cuCtxSynchronize") : nullptr;
  // A fault shows in the copy that follows.
  if (call != nullptr) reinterpret_cast<int (*)()>(call)();
}

}  // namespace

Engine copier_on(const std::string& device) {
  Network network;
  network.output("out", network.relu(network.input("in", {DType::f32, {1}})));
  return build(network, {.device = device, .threads = 1, .effort = 0});
}

void run_staged(std::span<const Tensor> inputs, std::span<const Tensor> outputs, const DeviceWork& work) {
  if (default_device() == "cpu") return work(inputs, outputs);
  // It is never freed, since the driver may be gone by the time that statics are.
  static const Engine& copier = *new Engine(copier_on(default_device()));
  static const bool is_host = copier.info().device == "cpu";
  if (is_host) return work(inputs, outputs);
  std::vector<Tensor> sources;
  std::vector<Tensor> results;
  for (const Tensor& input : inputs) copier.copy(input, sources.emplace_back(copier.allocate(input.type())));
  for (const Tensor& output : outputs) results.push_back(copier.allocate(output.type()));
  work(sources, results);
  wait_for_gpu();
  for (std::size_t i = 0; i < outputs.size(); ++i) copier.copy(results[i], outputs[i]);
}

}  // namespace ferrule::tensorrt
