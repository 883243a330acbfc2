#include "backends/cuda/families/recipe.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "backends/cuda/divisor.hpp"
#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/program_source.hpp"
#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/fork.hpp"

namespace ferrule::cuda {
namespace {

void write(std::string& text, std::string_view piece) { text.append(piece.data(), piece.size()); }

void write(std::string& text, std::int64_t number) {
  std::array<char, 20> digits;  // NOLINT(*-member-init)
  write(text, std::string_view(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr));
}

void write(std::string& text, const Shape& numbers) {
  for (const std::int64_t& number : numbers) {
    if (&number != numbers.begin()) text += ", ";
    write(text, number);
  }
}

/// Unlike `join` it allocates nothing. Recipes are written while a request waits.
template <class... Pieces>
void write_all(std::string& text, const Pieces&... pieces) {
  (write(text, pieces), ...);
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

Recipe::Recipe(const char* file) : file_(file) {
  definitions_.reserve(960);
  pointers_.reserve(6);
}

Recipe& Recipe::define(std::string_view name, std::string_view value) {
  write_all(definitions_, "#define ", name, " ", value, "\n");
  return *this;
}

Recipe& Recipe::define(std::string_view name, std::int64_t value) {
  write_all(definitions_, "#define ", name, " ", value, "\n");
  return *this;
}

Recipe& Recipe::list(std::string_view name, const Shape& values) {
  write_all(definitions_, "#define ", name, " List<", values, ">\n");
  return *this;
}

Recipe& Recipe::code(std::function<std::string()> text) {
  code_.push_back(std::move(text));
  return *this;
}

Recipe& Recipe::program(const char* name, Program program, std::vector<DType> inputs) {
  return code(
      [name, own = std::move(program), dtypes = std::move(inputs)] { return program_source(name, own, dtypes); });
}

void Recipe::extend_with_pointer(const Place& place) {
  pointers_.emplace_back(launch_.arguments.end(), place);
  launch_.arguments.extend(bytes_of(std::uintptr_t{0}));
}

Recipe& Recipe::pointer(const Place& place) {
  launch_.arguments.push_back({});
  extend_with_pointer(place);
  return *this;
}

Recipe& Recipe::status() {
  return derive([](const Addresses& at) { return at.status; });
}

void Recipe::pass_space(std::string_view name, std::string_view type, const Shape& extents, const Shape& axes) {
  launch_.arguments.push_back({});
  std::int64_t count = 1;
  for (const std::int64_t axis : axes) {
    launch_.arguments.extend(bytes_of(Divisor(extents[static_cast<int>(axis)])));
    count *= extents[static_cast<int>(axis)];
  }
  FERRULE_ASSERT(count <= INT32_MAX);
  launch_.arguments.extend(bytes_of(static_cast<std::uint32_t>(count)));
  write_all(definitions_, "#define ", name, " ", type, "<", axes, ">\n");
}

Recipe& Recipe::space(std::string_view name, const Shape& extents, const Shape& axes) {
  pass_space(name, "Space", extents, axes);
  return *this;
}

Recipe& Recipe::sweep(std::string_view name, const Shape& extents, const Shape& axes) {
  pass_space(name, "Sweep", extents, axes);
  return extend_with([](const Addresses& at) { return runs_backwards(at); });
}

void Recipe::extend_with_view(const Bound& tensor, Lanes lanes) {
  const Layout& layout = tensor.layout;
  FERRULE_ASSERT(layout.shape[lanes.axis] % lanes.count == 0);
  extend_with_pointer(tensor.place);
  const auto widest = static_cast<std::int64_t>(16 / size_of(layout.dtype));
  // All that matters of the strides and the offset is the greatest power of two that divides them.
  std::int64_t bits = lanes.count | widest | layout.offset;
  std::int64_t reach = 0;
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    const std::int64_t stride =
        layout.shape[axis] == 1 ? 0 : layout.strides[axis] * (axis == lanes.axis ? lanes.count : 1);
    launch_.arguments.extend(bytes_of(stride));
    bits |= stride;
    reach += (layout.shape[axis] - 1) * std::abs(layout.strides[axis]);
  }
  has_large_tensor_ = has_large_tensor_ || reach >= INT32_MAX / 2;
  const std::int64_t lane_stride = lanes.count == 1 ? 1 : layout.strides[lanes.axis];
  launch_.arguments.extend(bytes_of(lane_stride));
  const std::int64_t width = lane_stride == 1 ? bits & -bits : lane_stride == 0 ? 0 : -1;
  write_all(definitions_, "View<", storage_type(layout.dtype), ", ", layout.shape.rank(), ", ", lanes.count, ", ",
            width, ">");
}

Recipe& Recipe::view(std::string_view name, const Bound& tensor, Lanes lanes) {
  launch_.arguments.push_back({});
  write_all(definitions_, "#define ", name, " ");
  extend_with_view(tensor, lanes);
  definitions_ += '\n';
  return *this;
}

Recipe& Recipe::result(const Program& program, std::span<const Bound> tensors, Lanes lanes, DType head_dtype,
                       std::size_t head) {
  view("OUTPUT", tensors[0], lanes);
  std::vector<DType> dtypes(tensors.size(), head_dtype);
  definitions_ += "#define EXTRAS(X) ";
  for (std::size_t input = 0, next = 1; input < tensors.size(); ++input) {
    if (input == head) continue;
    dtypes[input] = tensors[next].layout.dtype;
    write_all(definitions_, " X(extra", static_cast<std::int64_t>(input), ", ");
    extend_with_view(tensors[next++], lanes);
    definitions_ += ')';
  }
  definitions_ += "\n#define EPILOGUE epilogue(";
  for (std::size_t input = 0; input < tensors.size(); ++input) {
    if (input > 0) definitions_ += ", ";
    input == head ? write(definitions_, "head")
                  : write_all(definitions_, "extras.extra", static_cast<std::int64_t>(input), "[lane]");
  }
  definitions_ += ")\n";
  define("RESULT_TYPE", result_type(program, dtypes.back()));
  return this->program("epilogue", program, std::move(dtypes));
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

void Recipe::finish(const Toolkit& toolkit, Packings& packings) {
  define("OFFSET", has_large_tensor_ ? "i64" : "i32");
  for (auto& [offset, place] : pointers_) {
    if (!place.pack) continue;
    place.index = std::ssize(packings);
    // Dropping the function lets go of the constants that it packs.
    packings.push_back(std::exchange(place.pack, nullptr)(toolkit));
  }
}

void Recipe::find_module(const Toolkit& toolkit) {
  Source source{file_, definitions_};
  for (const auto& text : code_) source.prelude += text();
  launch_.module = toolkit.device->module(std::move(source));
}

Binder Recipe::binder_of(std::vector<Recipe> launches) {
  for (Recipe& recipe : launches) {
    std::string().swap(recipe.definitions_);
    recipe.code_.clear();
  }
  return [recipes = std::move(launches)](const Addresses& addresses) {
    std::vector<Launch> bound;
    for (const Recipe& recipe : recipes) {
      Parameters& arguments = bound.emplace_back(recipe.launch_).arguments;
      for (const auto& [offset, fill] : recipe.derived_) fill(addresses, arguments.at(offset));
      for (const auto& [offset, place] : recipe.pointers_) {
        const void* address = address_at(place, addresses);
        std::memcpy(arguments.at(offset), static_cast<const void*>(&address), sizeof address);
      }
    }
    return bound;
  };
}

std::shared_ptr<const Kernel> Recipe::kernel_of(std::vector<Recipe> launches, const Toolkit& toolkit,
                                                std::int64_t scratch_bytes) {
  std::vector<ModuleHandle> modules;
  Packings packings;
  for (Recipe& recipe : launches) {
    recipe.finish(toolkit, packings);
    recipe.find_module(toolkit);
    modules.push_back(recipe.launch_.module);
  }
  return make_kernel({std::move(modules), binder_of(std::move(launches)), scratch_bytes}, std::move(packings));
}

/// The kernels that one Writer gives. Their definitions tell their modules apart, with no need for the rest of the
/// text.
class Recipe::Variants : public std::enable_shared_from_this<Variants> {
 public:
  Variants(Writer write, const Toolkit& toolkit) : write_(std::move(write)), toolkit_(toolkit) {}

  std::shared_ptr<const Kernel> make(const Step& step) {
    std::optional<Launches> launches = write_(step);
    if (!launches) return nullptr;
    Packings packings;
    KernelCode code{.scratch_bytes = launches->scratch_bytes,
                    .remake = [self = shared_from_this()](const Step& other) { return self->make(other); }};
    for (Recipe& recipe : launches->recipes) {
      recipe.finish(toolkit_, packings);
      find_module(recipe);
      code.modules.push_back(recipe.launch_.module);
    }
    code.bind = binder_of(std::move(launches->recipes));
    return make_kernel(std::move(code), std::move(packings));
  }

 private:
  void find_module(Recipe& recipe) {
    constexpr std::size_t most = 32;
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(known_, [&](const auto& one) {
      return one.first == recipe.definitions_ && one.second->source.file == recipe.file_;
    });
    if (found != known_.end()) {
      recipe.launch_.module = found->second;
      return;
    }
    recipe.find_module(toolkit_);
    if (known_.size() < most) known_.emplace_back(recipe.definitions_, recipe.launch_.module);
  }

  Writer write_;
  const Toolkit& toolkit_;
  Mutex mutex_;
  std::vector<std::pair<std::string, ModuleHandle>> known_;
};

std::shared_ptr<const Kernel> Recipe::kernel_of(Writer write, const Step& step, const Toolkit& toolkit) {
  std::shared_ptr<const Kernel> kernel = std::make_shared<Variants>(std::move(write), toolkit)->make(step);
  FERRULE_ASSERT(kernel != nullptr);
  return kernel;
}

Candidate offer(std::string name, double cost, const Toolkit& toolkit, std::vector<Recipe> launches,
                std::int64_t scratch_bytes) {
  auto make = [&toolkit, recipes = std::move(launches), scratch_bytes] {
    return Recipe::kernel_of(recipes, toolkit, scratch_bytes);
  };
  return {.name = std::move(name), .cost = cost, .make = std::move(make)};
}

Candidate offer_resizable(std::string name, double cost, const Toolkit& toolkit, const Step& step,
                          Recipe::Writer write) {
  auto make = [&toolkit, step, writer = std::move(write)] { return Recipe::kernel_of(writer, step, toolkit); };
  return {.name = std::move(name), .cost = cost, .make = std::move(make)};
}

}  // namespace ferrule::cuda
