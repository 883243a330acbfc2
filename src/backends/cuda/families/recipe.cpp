#include "backends/cuda/families/recipe.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "backends/cuda/divisor.hpp"
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/program_source.hpp"
#include "base/arithmetic.hpp"
#include "base/fail.hpp"

namespace ferrule::cuda {
namespace {

template <class T>
void append(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string listed(const Shape& values) {
  std::string text;
  for (const std::int64_t value : values) text += join(text.empty() ? "" : ", ", value);
  return text;
}

std::string space_bytes(const Shape& extents, const Shape& axes) {
  std::string bytes;
  std::int64_t count = 1;
  for (const std::int64_t axis : axes) {
    append(bytes, Divisor(extents[static_cast<int>(axis)]));
    count *= extents[static_cast<int>(axis)];
  }
  FERRULE_ASSERT(count <= INT32_MAX);
  append(bytes, static_cast<std::uint32_t>(count));
  return bytes;
}

const void* address_at(const Place& place, const Addresses& addresses) {
  const auto index = static_cast<std::size_t>(place.index);
  switch (place.kind) {
    case Place::Kind::input:
      return addresses.inputs[index];
    case Place::Kind::extra:
      return addresses.extras[index];
    case Place::Kind::output:
      return addresses.outputs[index];
    case Place::Kind::scratch:
      return static_cast<const char*>(addresses.scratch) + index;
    case Place::Kind::packed:
      return addresses.packings[index].get();
    default:
      return nullptr;
  }
}

}  // namespace

Place Place::packed(std::string name, std::vector<Constant> sources, std::function<Tensor()> pack) {
  return {.kind = Kind::packed,
          .pack = [name = std::move(name), sources = std::move(sources),
                   pack = std::move(pack)](const Toolkit& toolkit) { return toolkit.packed(name, sources, pack); }};
}

Recipe& Recipe::define(std::string_view name, std::string_view value) {
  source_.define(name, value);
  return *this;
}

Recipe& Recipe::define(std::string_view name, std::int64_t value) { return define(name, join(value)); }

Recipe& Recipe::list(std::string_view name, const Shape& values) {
  return define(name, join("List<", listed(values), ">"));
}

Recipe& Recipe::code(std::string_view text) {
  source_.prelude += text;
  return *this;
}

Recipe& Recipe::pointer(const Place& place) {
  parameters_.push_back({std::string(sizeof(void*), '\0'), {{0, place}}});
  return *this;
}

Recipe& Recipe::status() {
  return derive([](const Addresses& at) { return at.status; });
}

Recipe& Recipe::space(std::string_view name, const Shape& extents, const Shape& axes) {
  parameters_.push_back({space_bytes(extents, axes)});
  return define(name, join("Space<", listed(axes), ">"));
}

Recipe& Recipe::sweep(std::string_view name, const Shape& extents, const Shape& axes) {
  parameters_.push_back({.derive = [space = space_bytes(extents, axes)](const Addresses& at) {
    std::string bytes = space;
    append(bytes, runs_backwards(at));
    return bytes;
  }});
  return define(name, join("Sweep<", listed(axes), ">"));
}

std::string Recipe::append_view(Parameter& parameter, const Bound& tensor, Lanes lanes) {
  const Layout& layout = tensor.layout;
  FERRULE_ASSERT(layout.shape[lanes.axis] % lanes.count == 0);
  parameter.pointers.emplace_back(parameter.bytes.size(), tensor.place);
  append(parameter.bytes, std::int64_t{0});
  const auto widest = static_cast<std::int64_t>(16 / size_of(layout.dtype));
  std::int64_t width = std::gcd(std::gcd(lanes.count, widest), layout.offset);
  std::int64_t reach = 0;
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    const std::int64_t stride =
        layout.shape[axis] == 1 ? 0 : layout.strides[axis] * (axis == lanes.axis ? lanes.count : 1);
    append(parameter.bytes, stride);
    width = std::gcd(width, stride);
    reach += (layout.shape[axis] - 1) * std::abs(layout.strides[axis]);
  }
  has_large_tensor_ = has_large_tensor_ || reach >= INT32_MAX / 2;
  const std::int64_t lane_stride = lanes.count == 1 ? 1 : layout.strides[lanes.axis];
  append(parameter.bytes, lane_stride);
  if (lane_stride != 1) width = lane_stride == 0 ? 0 : -1;
  return join("View<", storage_type(layout.dtype), ", ", layout.shape.rank(), ", ", lanes.count, ", ", width, ">");
}

Recipe& Recipe::view(std::string_view name, const Bound& tensor, Lanes lanes) {
  return define(name, append_view(parameters_.emplace_back(), tensor, lanes));
}

Recipe& Recipe::result(const Program& program, std::span<const Bound> tensors, Lanes lanes, DType head_dtype,
                       std::size_t head) {
  view("OUTPUT", tensors[0], lanes);
  std::vector<DType> dtypes;
  std::string extras;
  std::string arguments;
  for (std::size_t input = 0, next = 1; input < tensors.size(); ++input) {
    const Bound* extra = input == head ? nullptr : &tensors[next++];
    dtypes.push_back(extra != nullptr ? extra->layout.dtype : head_dtype);
    arguments += join(input == 0 ? "" : ", ", extra != nullptr ? join("extras.extra", input, "[lane]") : "head");
    if (extra != nullptr) extras += join(" X(extra", input, ", ", append_view(parameters_.back(), *extra, lanes), ")");
  }
  return code(program_source("epilogue", program, dtypes))
      .define("EXTRAS(X)", extras)
      .define("EPILOGUE", join("epilogue(", arguments, ")"))
      .define("RESULT_TYPE", value_type(program.empty() ? dtypes.back() : program.instructions.back().dtype));
}

Recipe& Recipe::grid(std::int64_t blocks, std::int64_t threads, std::int64_t rows) {
  FERRULE_ASSERT(blocks <= INT32_MAX && rows <= UINT16_MAX);
  launch_.grid = {static_cast<unsigned>(blocks), static_cast<unsigned>(rows), 1};
  launch_.block = {static_cast<unsigned>(threads), 1, 1};
  return *this;
}

Recipe& Recipe::spread(std::int64_t count, const Properties& properties, std::int64_t most, std::int64_t rows) {
  std::int64_t threads = most;
  while (threads > 64 && count * rows < threads * properties.multiprocessors) threads /= 2;
  return grid(divide_up(count, threads), threads, rows);
}

Recipe& Recipe::shared_bytes(std::int64_t bytes) {
  launch_.shared_bytes = static_cast<unsigned>(bytes);
  return *this;
}

void Recipe::make(const Toolkit& toolkit, Packings& packings) {
  define("OFFSET", has_large_tensor_ ? "i64" : "i32");
  launch_.module = toolkit.device->module(std::exchange(source_, {}));
  for (Parameter& parameter : parameters_) {
    for (auto& [offset, place] : parameter.pointers) {
      if (!place.pack) continue;
      place.index = std::ssize(packings);
      // Dropping the function lets go of the constants that it packs.
      packings.push_back(std::exchange(place.pack, nullptr)(toolkit));
    }
  }
}

Launch Recipe::bind(const Addresses& addresses) const {
  Launch launch = launch_;
  launch.arguments.reserve(parameters_.size());
  for (const Parameter& parameter : parameters_) {
    std::string& bytes =
        launch.arguments.emplace_back(parameter.derive ? parameter.derive(addresses) : parameter.bytes);
    for (const auto& [offset, place] : parameter.pointers) {
      const void* address = address_at(place, addresses);
      std::memcpy(&bytes[offset], static_cast<const void*>(&address), sizeof address);
    }
  }
  return launch;
}

std::shared_ptr<const Kernel> Recipe::kernel_of(std::vector<Recipe> launches, const Toolkit& toolkit,
                                                std::int64_t scratch_bytes) {
  std::vector<ModuleHandle> modules;
  Packings packings;
  for (Recipe& recipe : launches) {
    recipe.make(toolkit, packings);
    modules.push_back(recipe.launch_.module);
  }
  auto bind = [made = std::move(launches)](const Addresses& addresses) {
    std::vector<Launch> bound;
    for (const Recipe& recipe : made) bound.push_back(recipe.bind(addresses));
    return bound;
  };
  return make_kernel({std::move(modules), std::move(bind), scratch_bytes}, std::move(packings));
}

Candidate offer(std::string name, double cost, const Toolkit& toolkit, std::vector<Recipe> launches,
                std::int64_t scratch_bytes) {
  auto make = [&toolkit, recipes = std::move(launches), scratch_bytes] {
    return Recipe::kernel_of(recipes, toolkit, scratch_bytes);
  };
  return {.name = std::move(name), .cost = cost, .make = std::move(make)};
}

Candidate offer_later(std::string name, double cost, const Toolkit& toolkit, const Step& step,
                      std::function<Recipe(const Step&)> write) {
  auto make = [&toolkit, step, write = std::move(write)] {
    std::vector<Recipe> launches;
    launches.push_back(write(step));
    return Recipe::kernel_of(std::move(launches), toolkit, 0);
  };
  return {.name = std::move(name), .cost = cost, .make = std::move(make)};
}

}  // namespace ferrule::cuda
