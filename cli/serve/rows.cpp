#include "serve/rows.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "ferrule/batching.hpp"
#include "timing.hpp"

namespace ferrule::serve {
namespace {

Tensors rows_of(const Tensors& tensors, std::int64_t first, std::int64_t count) {
  Tensors views;
  for (const auto& [name, tensor] : tensors) {
    Shape shape = tensor.shape();
    shape[0] = count;
    views[name] = strided_view(tensor, shape, tensor.strides(), first * tensor.strides()[0]);
  }
  return views;
}

/// Kernels for another batch round differently, so equal bits cannot be asked for.
bool agree(const Tensor& a, const Tensor& b, double tolerance) {
  if (a.type() != b.type()) return false;
  const Reals left = read_reals(a);
  const Reals right = read_reals(b);
  double difference = 0;
  double size = 0;
  for (std::size_t i = 0; i < left.size(); ++i) {
    if (left[i] != right[i]) difference += std::pow(left[i] - right[i], 2);
    if (std::isfinite(left[i])) size += left[i] * left[i];
  }
  return difference <= tolerance * tolerance * size;
}

}  // namespace

std::optional<std::int64_t> row_count(const Tensors& tensors) {
  std::optional<std::int64_t> rows;
  for (const auto& [name, tensor] : tensors) {
    const std::int64_t own = tensor.shape().rank() > 0 ? tensor.shape()[0] : 0;
    if (own == 0 || own != rows.value_or(own)) return std::nullopt;
    rows = own;
  }
  return rows;
}

bool have_like_rows(const Tensors& a, const Tensors& b) {
  return row_count(a) && row_count(b) && std::ranges::equal(a, b, [](const auto& one, const auto& other) {
           TensorType type = one.second.type();
           type.shape[0] = other.second.shape()[0];
           return one.first == other.first && type == other.second.type();
         });
}

Tensors join_rows(const std::vector<Tensors>& requests) {
  Tensors joined;
  for (const auto& [name, first] : requests[0]) {
    TensorType type = first.type();
    type.shape[0] = 0;
    for (const Tensors& request : requests) type.shape[0] += request.at(name).shape()[0];
    auto* target = static_cast<char*>((joined[name] = uninitialised_tensor(type)).data());
    for (const Tensors& request : requests) {
      const Tensor& part = request.at(name);
      target = std::copy_n(static_cast<const char*>(part.data()), part.byte_count(), target);
    }
  }
  return joined;
}

std::vector<Tensors> split_rows(const Tensors& outputs, const std::vector<Tensors>& requests) {
  const std::int64_t total = row_count(outputs).value_or(0);
  std::vector<Tensors> parts;
  std::int64_t done = 0;
  for (const Tensors& request : requests) {
    const std::int64_t rows = row_count(request).value_or(0);
    if (rows == 0 || rows > total - done) return {};
    parts.push_back(rows_of(outputs, done, rows));
    done += rows;
  }
  return done == total ? parts : std::vector<Tensors>();
}

void check_batching(const Engine& engine, const Shapes& shapes) {
  check_rows_independent(engine, shapes);
  // The graph cannot show that a result depends on the size of the batch, or on a row's place in it.
  constexpr std::int64_t rows = 3;
  Shapes three = shapes;
  for (auto& [name, shape] : three) shape[0] = rows;
  const Tensors inputs = cli::random_inputs(engine.inputs(), three);
  const Tensors together = engine.run(inputs);
  if (row_count(together) != rows) fail(ErrorCode::unsupported, "the outputs do not have a row for each row of input");
  const EngineInfo info = engine.info();
  const double tolerance =
      (info.device == "cpu" && info.precision < Precision::bf16) || info.precision == Precision::fp32 ? 1e-4 : 2e-2;
  for (std::int64_t row = 0; row < rows; ++row) {
    const Tensors expected = rows_of(together, row, 1);
    for (const auto& [name, alone] : engine.run(rows_of(inputs, row, 1))) {
      if (!agree(alone, expected.at(name), tolerance))
        fail(ErrorCode::unsupported, join("output ", quote(name), " is not the same in a batch as alone"));
    }
  }
}

}  // namespace ferrule::serve
