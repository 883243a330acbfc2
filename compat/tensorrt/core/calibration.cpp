#include "core/calibration.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <utility>
#include "core/staging.hpp"

namespace ferrule::tensorrt {
namespace {

constexpr double highest_code = 127;

std::string_view trimmed(std::string_view line) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  return line.substr(0, line.find_last_not_of(std::string_view(" \t\r\0", 4)) + 1);
}

/// `inner` is the engine's type for the input.
Tensor fetch(const Engine& copier, const Binding& binding, const TensorType& inner, void* address) {
  TensorType type{binding.type.dtype, inner.shape};
  for (int axis = 0; axis < std::ssize(binding.order); ++axis)
    type.shape[static_cast<int>(binding.order[static_cast<std::size_t>(axis)])] = inner.shape[axis];
  const bool is_on_host = binding.is_on_host || copier.info().device == "cpu";
  const Tensor given = Tensor::wrap(address, type, {.memory = is_on_host ? Memory::host : Memory::cuda});
  if (address == nullptr || (is_on_host && !is_host_memory(given, false))) {
    refuse(ErrorCode::invalid_argument, text("the calibrator gave no buffer for ", in_quotes(binding.name)),
           text("give ", to_string(type), " in ", is_on_host ? "host" : "GPU", " memory"));
  }
  const Tensor copy(type);
  copier.copy(given, copy);
  if (binding.order.empty()) return copy.as(inner.dtype);
  const WrapOptions reordered{.strides = permuted(dense_strides(type.shape), binding.order)};
  return copy_of(Tensor::wrap(copy.data(), {type.dtype, inner.shape}, reordered)).as(inner.dtype);
}

}  // namespace

Tensor scale_of(const ValueRange& range) {
  const Tensor scale(DType::f32, {});
  scale.values<float>()[0] = static_cast<float>(std::max(-range.low, range.high) / highest_code);
  return scale;
}

ValueRanges read_calibration_cache(std::string_view content) {
  if (content.starts_with("\xEF\xBB\xBF")) content.remove_prefix(3);
  ValueRanges ranges;
  int number = 0;
  bool is_first = true;
  for (const std::string& whole : split(content, '\n')) {
    const std::string_view line = trimmed(whole);
    ++number;
    const std::size_t colon = line.rfind(':');
    if (line.empty() || (std::exchange(is_first, false) && colon == std::string_view::npos)) continue;
    const std::string_view digits = trimmed(line.substr(colon + 1));
    std::uint32_t bits = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), bits, 16);
    const double scale = std::bit_cast<float>(bits);
    if (colon == std::string_view::npos || error != std::errc() || end != digits.end() || !(scale >= 0)) {
      refuse(ErrorCode::corrupt_file,
             text("line ", number, " of the calibration cache is ", in_quotes(line.substr(0, 80))),
             "it should be like `input: 3c010a14`, in UTF-8; delete the cache to calibrate again");
    }
    // TensorRT writes these for tensors that are empty or all zeros. They stay in floats.
    if (std::isnormal(static_cast<float>(scale)))
      ranges[std::string(line.substr(0, colon))] = {-highest_code * scale, highest_code * scale};
  }
  return ranges;
}

std::string write_calibration_cache(const ValueRanges& ranges, int algorithm) {
  constexpr std::array algorithms = {"Legacy", "Entropy", "Entropy", "MinMax"};
  std::string content = text("TRT-8601-", algorithms.at(static_cast<std::size_t>(std::clamp(algorithm, 0, 3))),
                             "Calibration", algorithm == 2 ? "2" : "", "\n");
  for (const auto& [name, range] : ranges) {
    std::array<char, 8> digits{};
    const auto bits = std::bit_cast<std::uint32_t>(scale_of(range).values<float>()[0]);
    const char* const end = std::to_chars(digits.begin(), digits.end(), bits, 16).ptr;
    if (name.find('\n') == std::string::npos) content += text(name, ": ", std::string_view(digits.data(), end), "\n");
  }
  return content;
}

std::vector<Tensors> read_batches(const Calibrator& calibrator, const Interface& interface,
                                  const std::vector<TensorInfo>& inputs, const std::string& device, const Log& log) {
  constexpr std::size_t most_bytes = std::size_t{2} << 30;
  std::vector<std::string> names;
  for (const Binding& binding : interface.bindings) {
    if (binding.is_input) names.push_back(binding.name);
  }
  const Engine copier = copier_on(device);
  std::vector<Tensors> batches;
  for (std::size_t bytes = 0; bytes < most_bytes;) {
    std::vector<void*> addresses = calibrator.next_batch(names);
    if (addresses.empty()) return batches;
    addresses.resize(names.size());
    Tensors& batch = batches.emplace_back();
    for (std::size_t i = 0; i < names.size(); ++i) {
      const auto input = std::ranges::find(inputs, interface.bindings[i].inner_name, &TensorInfo::name);
      if (input == inputs.end()) continue;
      if (!input->type.shape.is_concrete()) {
        refuse(ErrorCode::invalid_shape, text("the shape of ", in_quotes(names[i]), " is open during calibration"),
               "give its extents in a profile, or in the calibration profile");
      }
      batch[input->name] = fetch(copier, interface.bindings[i], input->type, addresses[i]);
      bytes += batch[input->name].byte_count();
    }
    bytes += 4096;
  }
  if (log) log(Severity::note, text("the first ", batches.size(), " batches fill 2 GiB, and no more are read"));
  return batches;
}

}  // namespace ferrule::tensorrt
