// Makes a network of one layer, saves its engine, and runs that in the program's own buffers.
#include <array>
#include <cstdio>
#include <ferrule/ferrule.hpp>

using ferrule::DType;
using ferrule::Tensor;

int main(int count, char** words) {
  const char* path = count > 1 ? words[1] : "example.engine";
  std::array<float, 6> weights = {1, 1, 0.5F, -1, 0, 0};

  ferrule::Network network;
  const ferrule::Value input = network.input("x", {DType::f32, {ferrule::unknown_extent, 3}});
  network.output("y", network.relu(network.dense(input, Tensor::wrap(weights.data(), {DType::f32, {2, 3}}))));
  ferrule::build(network).save(path);

  const ferrule::Engine engine = ferrule::Engine::load(path);
  std::array<float, 3> x = {1, 2, 3};
  std::array<float, 2> y = {};
  ferrule::Context context = engine.context();
  context.enqueue({{"x", Tensor::wrap(x.data(), {DType::f32, {1, 3}})}},
                  {{"y", Tensor::wrap(y.data(), {DType::f32, {1, 2}})}});
  context.synchronise();
  std::printf("y = %g %g\n", y[0], y[1]);

  try {
    engine.run({{"x", Tensor(DType::f32, {1, 4})}});
  } catch (const ferrule::Exception& exception) {
    std::printf("caught %s\n", std::string(to_string(exception.error().code)).c_str());
    std::fprintf(stderr, "%s\n", exception.what());
  }
}
