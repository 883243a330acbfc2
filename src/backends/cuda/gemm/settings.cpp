#include "backends/cuda/gemm/settings.hpp"

#include "backends/cuda/gemm/families.hpp"
#include "backends/cuda/gemm/packing.hpp"
#include "backends/cuda/gemm/weight_only.hpp"
#include "backends/cuda/gemm/wgmma.hpp"
#include "backends/cuda/program_source.hpp"
#include "base/elements.hpp"
#include "base/text.hpp"
#include "plan/quantised.hpp"

namespace ferrule::cuda {
namespace {

Layout channels_last(const Layout& layout) {
  return transposed(layout, layout.shape.rank() == 5 ? Shape{0, 2, 3, 4, 1} : Shape{0, 2, 3, 1});
}

/// Whether the neighbouring channels of a lane's quarter of a span move together.
bool is_vector(const Layout& layout, const PackedForm& form) {
  return has_form(channels_last(layout), Form::lines,
                  std::min(static_cast<std::int64_t>(16 / size_of(layout.dtype)), form.column_span / 4));
}

/// The step from one row to the next, if it is the same throughout.
std::optional<std::int64_t> row_stride(Layout pixels) {
  pixels.shape[1] = 1;
  const std::optional<Layout> line = reshaped(pixels, {pixels.shape.count()});
  return line ? std::optional(line->strides[0]) : std::nullopt;
}

bool is_flat(const Problem& problem, Tiling tiling) {
  const auto has_one_stride = [](const Layout& layout) { return row_stride(layout).has_value(); };
  return tiling == Tiling::rows && problem.kind != Problem::Kind::transposed &&
         std::ranges::all_of(problem.outputs, has_one_stride) && std::ranges::all_of(problem.extras, has_one_stride) &&
         (!problem.next || is_flat(*problem.next, tiling));
}

/// All that the source takes from the extents and strides.
struct SourceForm {
  SourceForm(const Problem& problem, Tiling tiling)
      : packed(problem, tiling), has_flat_rows(is_flat(problem, tiling)), is_matrix(problem.main.is_matrix()) {
    const auto moves_together = [&](const Layout& layout) { return is_vector(layout, packed); };
    output_access = std::ranges::all_of(problem.outputs, moves_together) ? "vector" : "strided";
    for (const Layout& extra : problem.extras)
      extra_access.emplace_back(is_uniform(extra) ? "uniform" : moves_together(extra) ? "vector" : "strided");
  }

  PackedForm packed;
  bool has_flat_rows;
  bool is_matrix;
  std::string_view output_access;
  std::vector<std::string_view> extra_access;

  friend bool operator==(const SourceForm&, const SourceForm&) = default;
};

/// Of a problem and of any next one.
std::vector<SourceForm> source_forms(const Problem& problem, Tiling tiling) {
  std::vector forms{SourceForm(problem, tiling)};
  if (problem.next) forms.emplace_back(*problem.next, tiling);
  return forms;
}

void set_window(GemmSettings& settings, const Problem& problem) {
  const Term& term = problem.main;
  settings.set("n", problem.columns).set("channels", term.channels());
  settings.set("taps_y", term.y.kernel).set("taps_x", term.x.kernel);
  settings.set("stride_y", term.y.stride).set("stride_x", term.x.stride);
  settings.set("dilation_y", term.y.dilation).set("dilation_x", term.x.dilation);
  if (term.is_volume()) {
    settings.set("is_volume", "true").set("taps_z", term.z.kernel);
    settings.set("stride_z", term.z.stride).set("dilation_z", term.z.dilation);
  }
  if (problem.bands)
    settings.set("group_channels", problem.bands->group_channels).set("group_filters", problem.bands->group_filters);
  if (problem.kind != Problem::Kind::transposed) return;
  settings.set("scatter_y", problem.scatter_y.stride).set("scatter_x", problem.scatter_x.stride);
  settings.set("kernel_y", problem.scatter_y.kernel).set("kernel_x", problem.scatter_x.kernel);
  settings.set("scatter_z", problem.scatter_z.stride).set("kernel_z", problem.scatter_z.kernel);
  settings.set("phase_columns", problem.phase_columns);
}

void set_quantisation(GemmSettings& settings, const Problem& problem, const PackedForm& form) {
  settings.set("is_quantised", "true").set("is_dynamic", problem.is_dynamic);
  if (problem.promoted_slices() > 0) settings.set("promoted_slices", problem.promoted_slices());
  settings.set("initial", problem.has_zero_point() ? "Initial::zero_point" : "Initial::zero");
  settings.set("border_taps_y", form.border_taps_y).set("border_taps_x", form.border_taps_x);
}

/// Without a program, the function `prologue` only makes a float of an element.
void set_prologue(GemmSettings& settings, const Problem& problem) {
  std::string call = "to_float(x)";
  if (!problem.prologue.empty()) {
    std::vector types(problem.prologue.inputs, DType::f32);
    types[0] = problem.main.layout.dtype;
    settings.declare(program_source("prologue", problem.prologue, types));
    settings.set("has_prologue", "true").set("prologue_constants", std::ssize(problem.channel_constants));
    call = "unrounded(::prologue(value_of(x)";
    for (int i = 1; i < problem.prologue.inputs; ++i) call += join(", constants[", i - 1, "]");
    call += "))";
  }
  settings.add_member(
      join("template <class T> static DEVICE float prologue(T x, const float* constants) { return ", call, "; }"));
}

TensorRef refer(const Layout& layout, void* address, bool is_flat) {
  const Strides& strides = layout.strides;
  const std::int64_t x = is_flat ? row_stride(layout).value_or(0) : strides[-1];
  return {address, strides[0], strides[-2], x, strides[1], strides[-3]};
}

WeightParams packed_params(std::span<const std::shared_ptr<const void>> packings) {
  return {static_cast<const char*>(packings[0].get()), packings[1].get(), packings[2].get(), packings[3].get()};
}

ActivationParams activation_params(const Problem& problem, const Term& term, const Addresses& addresses) {
  const auto narrow = [](std::int64_t number) { return static_cast<int>(number); };
  return {addresses.inputs[term.input], narrow(term.y.input),     narrow(term.x.input), narrow(problem.pitch(term)),
          narrow(term.y.pad_begin),     narrow(term.x.pad_begin), narrow(term.z.input), narrow(term.z.pad_begin)};
}

NormParams norm_params(const std::optional<RowNorm>& norm, const Addresses& addresses, std::size_t moments) {
  if (!norm) return {};
  return {addresses.inputs[moments], static_cast<float>(norm->epsilon), norm->centre};
}

}  // namespace

GemmSettings::GemmSettings(std::string_view base, const Problem& problem, Tiling tiling)
    : base_(base), declarations_("#include \"convert.cuh\"\n#include \"gemm/config.cuh\"\n") {
  set_type("A", storage_type(problem.a_type)).set_type("B", storage_type(problem.b_type));
  set_type("Accumulator", is_integer(problem.a_type) ? "i32" : "f32");
  set_window(*this, problem);
  set_prologue(*this, problem);
  if (problem.is_quantised()) set_quantisation(*this, problem, PackedForm(problem, tiling));
}

GemmSettings& GemmSettings::set_epilogue(const Problem& problem, Tiling tiling, std::int64_t fragment_width) {
  set_outputs(problem, tiling, fragment_width).set("has_flat_rows", is_flat(problem, tiling));
  return declare(program_source("epilogue", problem.epilogue, std::vector(problem.extras.size() + 1, DType::f32)));
}

GemmSettings& GemmSettings::set_next(const Problem& problem, Tiling tiling) {
  const Problem& next = *problem.next;
  const KBlocking blocking(next, hopper_k_block_bytes);
  GemmSettings own("GemmSettings", next, tiling);
  own.set_blocking(next, blocking).set_outputs(next, tiling, PackedForm(next, tiling).fragment_width(next.columns));
  own.set("has_flat_rows", is_flat(problem, tiling)).set_type("Wgmma", "NextMma");
  own.add_member("static DEVICE auto activation(float sum) { return ::activation(sum); }");
  declare(program_source("activation", next.epilogue, std::array{DType::f32}));
  declare(Wgmma{next.a_type, next.b_type, next.columns, true}.source("NextMma"));
  add_member(join("struct Next : GemmSettings {\n", own.members_, "};"));
  return set("next_b_bytes", blocking.all_b_bytes(next)).set("stores_results", problem.stores_result);
}

GemmSettings& GemmSettings::set_outputs(const Problem& problem, Tiling tiling, std::int64_t fragment_width) {
  const SourceForm form(problem, tiling);
  std::string outputs;
  for (std::size_t i = 0; i < problem.filters.size() - (problem.shortcut ? 1 : 0); ++i) {
    const Filters& filters = problem.filters[i];
    outputs += join(i > 0 ? ", " : "", "OutputColumns<", i, ", ", filters.first_column, ", ", filters.count, ">");
  }
  std::string extras;
  for (std::size_t i = 0; i < problem.extras.size(); ++i) {
    extras += join(i > 0 ? ", " : "", "Extra<", i, ", ", storage_type(problem.extras[i].dtype),
                   ", Access::", form.extra_access[i], ">");
  }
  set_type("Outputs", join("TypeList<", outputs, ">")).set_type("Extras", join("TypeList<", extras, ">"));
  set_type("Output", storage_type(problem.outputs[0].dtype)).set("outputs", std::ssize(problem.outputs));
  set("output_access", join("Access::", form.output_access));
  set("column_span", form.packed.column_span).set("fragment_width", fragment_width);
  return set("tail_channels", problem.filters[0].count % 8);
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
  if (problem.splits_operands) set("splits_operands", "true");
  if (problem.splits_operands || (problem.pads_weights() && !problem.is_quantised())) set("spreads_nans", "true");
  if (problem.weight_blocks) set("waits_for_b", "true");
  if (problem.data_norm) set("normalises_a", "true");
  if (problem.residual_norm) set("normalises_residual", "true");
  if (problem.gives_moments) set("gives_moments", "true");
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

EpilogueParams epilogue_params(const Problem& problem, const Addresses& addresses, Tiling tiling) {
  static_assert(most_gemm_extras == Program::most_inputs - 1);
  const auto narrow = [](std::int64_t number) { return static_cast<unsigned>(number); };
  EpilogueParams params{.width = Divisor(problem.main.x.output),
                        .height = Divisor(problem.main.y.output),
                        .depth = Divisor(problem.main.z.output),
                        .m = narrow(problem.rows()),
                        .front = narrow(problem.scatter_z.pad_begin),
                        .top = narrow(problem.scatter_y.pad_begin),
                        .left = narrow(problem.scatter_x.pad_begin),
                        .scattered_depth = narrow(problem.scatter_z.output),
                        .scattered_height = narrow(problem.scatter_y.output),
                        .scattered_width = narrow(problem.scatter_x.output)};
  const bool flat = is_flat(problem, tiling);
  for (std::size_t i = 0; i < problem.outputs.size(); ++i)
    params.outputs[i] = refer(problem.outputs[i], addresses.outputs[i], flat);
  for (std::size_t i = 0; i < problem.extras.size(); ++i)
    params.extras[i] = refer(
        problem.extras[i], problem.first_extra ? addresses.inputs[problem.first_extra + i] : addresses.extras[i], flat);
  return params;
}

WeightParams weight_params(const Problem& problem, const Addresses& addresses) {
  WeightParams params = packed_params(addresses.packings);
  if (problem.weight_blocks) params.b = static_cast<const char*>(addresses.scratch);
  if (!problem.is_dynamic) return params;
  params.dynamic_scale = addresses.inputs[QuantisedProduct::dynamic_scale];
  params.dynamic_zero = addresses.inputs[QuantisedProduct::dynamic_zero];
  return params;
}

GemmParams gemm_params(const Problem& problem, const Addresses& addresses, Tiling tiling) {
  return {.scheduler = {.backwards = runs_backwards(addresses)},
          .weights = weight_params(problem, addresses),
          .a = activation_params(problem, problem.main, addresses),
          .shortcut = problem.shortcut ? activation_params(problem, *problem.shortcut, addresses) : ActivationParams{},
          .epilogue = epilogue_params(problem, addresses, tiling),
          .next_weights = problem.next ? packed_params(addresses.packings.subspan(4)) : WeightParams{},
          .next_output = problem.next
                             ? refer(problem.next->outputs[0], addresses.outputs.back(), is_flat(problem, tiling))
                             : TensorRef{},
          .a_norm = norm_params(problem.data_norm, addresses, NormedProduct::data_moments),
          .residual_norm = norm_params(problem.residual_norm, addresses, NormedProduct::residual_moments),
          .moments = problem.gives_moments ? static_cast<float*>(addresses.outputs.back()) : nullptr};
}

std::shared_ptr<const Kernel> make_gemm_kernel(const ProblemHandle& problem, Tiling tiling,
                                               const std::optional<KBlocking>& blocking, ModuleHandle module,
                                               BinderFor binder_for, const Toolkit& toolkit,
                                               std::int64_t scratch_bytes) {
  KernelCode code{.modules = {std::move(module)}, .scratch_bytes = scratch_bytes};
  if (problem->weight_blocks && blocking) {
    const WeightExpansion expansion(*problem, *blocking, toolkit);
    code.modules.push_back(expansion.launch.module);
    code.scratch_bytes = expansion.scratch_bytes;
    binder_for = [expansion, gemm_for = std::move(binder_for)](const ProblemHandle& sized) {
      Binder gemm = gemm_for(sized);
      return gemm ? expansion.before(std::move(gemm)) : nullptr;
    };
  }
  code.bind = binder_for(problem);
  code.resize = [tiling, forms = source_forms(*problem, tiling), bands = problem->bands,
                 splits = problem->splits_operands, bind = std::move(binder_for)](const Step& step) -> Binder {
    std::optional<Problem> other = problem_of(step);
    if (!other || source_forms(*other, tiling) != forms) return nullptr;
    other->bands = bands;
    other->splits_operands = splits;
    return bind(std::make_shared<const Problem>(std::move(*other)));
  };
  return make_kernel(std::move(code),
                     blocking ? packed_weights(*problem, *blocking, toolkit) : packed_stem_weights(*problem, toolkit));
}

}  // namespace ferrule::cuda
