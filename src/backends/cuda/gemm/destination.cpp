// The host's side of kernels/gemm_output.cuh and gemm_exact.cuh.
#include "backends/cuda/gemm/problem.hpp"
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

template <class... T>
void append(std::string& bytes, const T&... values) {
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
}

}  // namespace

Source gemm_source(std::string file, const Problem& problem, bool by_rows) {
  Source source{std::move(file)};
  std::string outputs;
  for (std::size_t i = 0; i < problem.filters.size() - (problem.shortcut ? 1 : 0); ++i) {
    outputs += join(" F(", i, ", ", problem.filters[i].first_column, ", ", problem.filters[i].count, ")");
  }
  std::string extras;
  std::vector<DType> registers = {DType::f32};
  for (std::size_t i = 0; i < problem.extras.size(); ++i) {
    extras += join(" F(", i, ", ", storage_type(problem.extras[i].dtype), ", ", is_vector(problem.extras[i]), ")");
    registers.push_back(DType::f32);
  }
  source.define("OUTPUTS", std::ssize(problem.outputs)).define("FOR_OUTPUTS(F)", outputs);
  source.define("OUTPUT_TYPE", storage_type(problem.outputs[0].dtype));
  source.define("OUTPUT_IS_VECTOR", std::ranges::all_of(problem.outputs, is_vector));
  source.define("EXTRAS", std::ssize(problem.extras)).define("FOR_EXTRAS(F)", extras);
  source.define("FLAT", is_flat(problem, by_rows)).define("COLUMNS", problem.columns);
  source.define("SCATTER_Y", problem.scatter_y.stride)
      .define("SCATTER_X", problem.scatter_x.stride)
      .define("TAP_COLUMNS", problem.tap_columns);
  const Term& term = problem.main;
  source.define("CHANNELS", term.channels()).define("TAPS_Y", term.y.kernel).define("TAPS_X", term.x.kernel);
  source.define("STRIDE_Y", term.y.stride).define("STRIDE_X", term.x.stride);
  source.define("DILATION_Y", term.y.dilation).define("DILATION_X", term.x.dilation);
  const Bands bands = problem.bands.value_or(Bands{.group_filters = 1});
  source.define("GROUP_CHANNELS", bands.group_channels).define("GROUP_FILTERS", bands.group_filters);
  source.prelude += program_source("epilogue", problem.epilogue, registers);
  return source;
}

void define_chunking(Source& source, const Problem& problem, const Chunking& chunking) {
  source.define("ELEMENT", storage_type(problem.element())).define("IS_MATRIX", problem.main.is_matrix());
  source.define("ROW_BYTES", chunking.row_bytes)
      .define("CHUNK_CHANNELS", chunking.channels)
      .define("CHUNKS", chunking.chunks);
  source.define("FOLDS_TAPS", Chunking::folds_taps(problem));
  source.define("SHORTCUT_CHUNKS", chunking.shortcut_chunks);
  source.define("SHORTCUT_CHANNELS", problem.shortcut ? problem.shortcut->channels() : 0);
  source.define("SHORTCUT_STRIDE", problem.shortcut ? problem.shortcut->x.stride : 1);
  const WindowAxis& down = problem.scatter_y;
  const WindowAxis& across = problem.scatter_x;
  source.define("PADS_WEIGHTS", problem.bands || down.kernel % down.stride != 0 || across.kernel % across.stride != 0);
  source.define("KERNEL_Y", down.kernel).define("KERNEL_X", across.kernel);
}

TermInput term_input(const Problem& problem, const Term& term, const Addresses& addresses) {
  const auto narrow = [](std::int64_t number) { return static_cast<std::int32_t>(number); };
  return {addresses.inputs[term.input], narrow(term.y.input),     narrow(term.x.input),
          narrow(problem.pitch(term)),  narrow(term.y.pad_begin), narrow(term.x.pad_begin)};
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

std::string destination_of(const Problem& problem, const Addresses& addresses, bool by_rows) {
  std::string bytes;
  const bool flat = is_flat(problem, by_rows);
  const auto add_place = [&](const Layout& layout, void* address) {
    const Strides& strides = layout.strides;
    append(bytes, address, strides[0], strides[2], flat ? row_stride(layout).value_or(0) : strides[3], strides[1]);
  };
  for (std::size_t i = 0; i < problem.outputs.size(); ++i) add_place(problem.outputs[i], addresses.outputs[i]);
  for (std::size_t i = 0; i < problem.extras.size(); ++i) add_place(problem.extras[i], addresses.extras[i]);
  if (problem.extras.empty()) add_place(problem.outputs[0], nullptr);
  append(bytes, Divisor(problem.main.x.output), Divisor(problem.main.y.output));
  const std::int64_t padding = 0;
  for (const std::int64_t number : {problem.rows(), problem.scatter_y.pad_begin, problem.scatter_x.pad_begin,
                                    problem.scatter_y.output, problem.scatter_x.output, padding}) {
    append(bytes, static_cast<std::uint32_t>(number));
  }
  return bytes;
}

}  // namespace ferrule::cuda
