#include "backends/cuda/gemm/settings.hpp"

#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/program_source.hpp"
#include "base/text.hpp"

namespace ferrule::cuda {
namespace {

/// Whether 8 neighbouring channels move in 16-byte accesses.
bool is_vector(const Layout& layout) {
  return has_form(transposed(layout, Integers{0, 2, 3, 1}), Form::lines,
                  static_cast<std::int64_t>(16 / size_of(layout.dtype)));
}

/// The step from one row to the next, if it is the same throughout.
std::optional<std::int64_t> row_stride(const Layout& layout) {
  const Layout pixels{layout.dtype,
                      {layout.shape[0], layout.shape[2], layout.shape[3]},
                      {layout.strides[0], layout.strides[2], layout.strides[3]}};
  const std::optional<Layout> line = reshaped(pixels, {pixels.shape.count()});
  return line ? std::optional(line->strides[0]) : std::nullopt;
}

bool is_flat(const Problem& problem, bool by_rows) {
  const auto has_one_stride = [](const Layout& layout) { return row_stride(layout).has_value(); };
  return by_rows && problem.kind != Problem::Kind::transposed && std::ranges::all_of(problem.outputs, has_one_stride) &&
         std::ranges::all_of(problem.extras, has_one_stride);
}

/// All that the source takes from the extents and strides.
std::vector<bool> form_of(const Problem& problem, bool by_rows) {
  std::vector<bool> form{std::ranges::all_of(problem.outputs, is_vector), is_flat(problem, by_rows),
                         problem.main.is_matrix()};
  for (const Layout& extra : problem.extras) form.push_back(is_vector(extra));
  return form;
}

const char* access_of(bool is_vector) { return is_vector ? "Access::vector" : "Access::strided"; }

void set_window(GemmSettings& settings, const Problem& problem) {
  const Term& term = problem.main;
  settings.set("n", problem.columns).set("channels", term.channels());
  settings.set("taps_y", term.y.kernel).set("taps_x", term.x.kernel);
  settings.set("stride_y", term.y.stride).set("stride_x", term.x.stride);
  settings.set("dilation_y", term.y.dilation).set("dilation_x", term.x.dilation);
  if (problem.bands)
    settings.set("group_channels", problem.bands->group_channels).set("group_filters", problem.bands->group_filters);
  if (problem.kind != Problem::Kind::transposed) return;
  settings.set("scatter_y", problem.scatter_y.stride).set("scatter_x", problem.scatter_x.stride);
  settings.set("kernel_y", problem.scatter_y.kernel).set("kernel_x", problem.scatter_x.kernel);
  settings.set("phase_columns", problem.phase_columns);
}

void set_epilogue(GemmSettings& settings, const Problem& problem) {
  std::string outputs;
  for (std::size_t i = 0; i < problem.filters.size() - (problem.shortcut ? 1 : 0); ++i) {
    const Filters& filters = problem.filters[i];
    outputs += join(i > 0 ? ", " : "", "OutputColumns<", i, ", ", filters.first_column, ", ", filters.count, ">");
  }
  std::string extras;
  std::vector<DType> registers = {DType::f32};
  for (std::size_t i = 0; i < problem.extras.size(); ++i) {
    const Layout& extra = problem.extras[i];
    extras +=
        join(i > 0 ? ", " : "", "Extra<", i, ", ", storage_type(extra.dtype), ", ", access_of(is_vector(extra)), ">");
    registers.push_back(DType::f32);
  }
  settings.set_type("Outputs", join("TypeList<", outputs, ">")).set_type("Extras", join("TypeList<", extras, ">"));
  settings.set_type("Output", storage_type(problem.outputs[0].dtype)).set("outputs", std::ssize(problem.outputs));
  settings.set("output_access", access_of(std::ranges::all_of(problem.outputs, is_vector)));
  settings.set("tail_channels", problem.filters[0].count % 8);
  settings.declare(program_source("epilogue", problem.epilogue, registers));
}

ActivationParams activation_params(const Problem& problem, const Term& term, const Addresses& addresses) {
  const auto narrow = [](std::int64_t number) { return static_cast<int>(number); };
  return {addresses.inputs[term.input], narrow(term.y.input),     narrow(term.x.input),
          narrow(problem.pitch(term)),  narrow(term.y.pad_begin), narrow(term.x.pad_begin)};
}

}  // namespace

GemmSettings::GemmSettings(std::string_view base, const Problem& problem, bool by_rows)
    : base_(base), declarations_("#include \"gemm/config.cuh\"\n") {
  set_type("A", storage_type(problem.a_type)).set_type("B", storage_type(problem.b_type));
  set_type("Accumulator", "f32");
  set_window(*this, problem);
  set_epilogue(*this, problem);
  set("has_flat_rows", is_flat(problem, by_rows));
}

GemmSettings& GemmSettings::set(std::string_view name, std::string_view value) {
  return add_member(join("static constexpr decltype(", base_, "::", name, ") ", name, " = ", value, ";"));
}

GemmSettings& GemmSettings::set(std::string_view name, std::int64_t value) { return set(name, std::to_string(value)); }

GemmSettings& GemmSettings::set_type(std::string_view name, std::string_view type) {
  return add_member(join("using ", name, " = ", type, ";"));
}

GemmSettings& GemmSettings::set_blocking(const Problem& problem, const KBlocking& blocking) {
  set("k_block_bytes", blocking.bytes).set("k_blocks", blocking.blocks);
  set("is_matrix", problem.main.is_matrix()).set("folds_taps", KBlocking::folds_taps(problem));
  if (problem.pads_weights()) set("spreads_nans", "true");
  if (!problem.shortcut) return *this;
  set("shortcut_k_blocks", blocking.shortcut_blocks).set("shortcut_channels", problem.shortcut->channels());
  return set("shortcut_stride", problem.shortcut->x.stride);
}

GemmSettings& GemmSettings::declare(std::string_view text) {
  declarations_ += text;
  return *this;
}

GemmSettings& GemmSettings::add_member(std::string_view text) {
  members_.append("  ").append(text).append("\n");
  return *this;
}

Source GemmSettings::source(std::string file) const {
  return {std::move(file), join(declarations_, "struct Settings : ", base_, " {\n", members_, "};\n")};
}

EpilogueParams epilogue_params(const Problem& problem, const Addresses& addresses, bool by_rows) {
  static_assert(most_gemm_extras == Program::most_inputs - 1);
  const auto narrow = [](std::int64_t number) { return static_cast<unsigned>(number); };
  EpilogueParams params{.width = Divisor(problem.main.x.output),
                        .height = Divisor(problem.main.y.output),
                        .m = narrow(problem.rows()),
                        .top = narrow(problem.scatter_y.pad_begin),
                        .left = narrow(problem.scatter_x.pad_begin),
                        .scattered_height = narrow(problem.scatter_y.output),
                        .scattered_width = narrow(problem.scatter_x.output)};
  const auto refer = [flat = is_flat(problem, by_rows)](const Layout& layout, void* address) {
    const Strides& strides = layout.strides;
    return TensorRef{address, strides[0], strides[2], flat ? row_stride(layout).value_or(0) : strides[3], strides[1]};
  };
  for (std::size_t i = 0; i < problem.outputs.size(); ++i)
    params.outputs[i] = refer(problem.outputs[i], addresses.outputs[i]);
  for (std::size_t i = 0; i < problem.extras.size(); ++i)
    params.extras[i] = refer(problem.extras[i], addresses.extras[i]);
  return params;
}

WeightParams weight_params(const Addresses& addresses) {
  const auto packing = [&](std::size_t index) {
    return index < addresses.packings.size() ? addresses.packings[index].get() : nullptr;
  };
  return {static_cast<const char*>(packing(0)), packing(1), packing(2)};
}

GemmParams gemm_params(const Problem& problem, const Addresses& addresses, bool by_rows) {
  return {.scheduler = {.backwards = runs_backwards(addresses)},
          .weights = weight_params(addresses),
          .a = activation_params(problem, problem.main, addresses),
          .shortcut = problem.shortcut ? activation_params(problem, *problem.shortcut, addresses) : ActivationParams{},
          .epilogue = epilogue_params(problem, addresses, by_rows)};
}

std::shared_ptr<const Kernel> make_gemm_kernel(const ProblemHandle& problem, bool by_rows, ModuleHandle module,
                                               Packings packings,
                                               std::function<Binder(const ProblemHandle&)> binder_for) {
  KernelCode code{{std::move(module)}, binder_for(problem)};
  code.resize = [by_rows, form = form_of(*problem, by_rows), bands = problem->bands,
                 bind = std::move(binder_for)](const Step& step) -> Binder {
    std::optional<Problem> other = problem_of(step);
    if (!other || form_of(*other, by_rows) != form) return nullptr;
    other->bands = bands;
    return bind(std::make_shared<const Problem>(std::move(*other)));
  };
  return make_kernel(std::move(code), std::move(packings));
}

}  // namespace ferrule::cuda
