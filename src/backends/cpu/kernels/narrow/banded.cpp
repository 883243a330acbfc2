#include "backends/cpu/kernels/narrow/banded.hpp"

#include <map>

#include "backends/cpu/kernels/narrow/kernels.hpp"
#include "graph/define_op.hpp"
#include "graph/patch.hpp"
#include "plan/fusion.hpp"

namespace ferrule {
namespace {

constexpr std::size_t weights_input(std::size_t convolution) { return 1 + convolution * BandedConvs::parameters; }

Shape output_of(const QuantisedProduct& convolution, const Shape& input, const Shape& weights) {
  const std::vector<WindowAxis> axes = convolution.product.as<Conv>()->axes(input, weights);
  return {input[0], weights[0], axes[0].output, axes[1].output};
}

}  // namespace

void BandedConvs::fields(Fields& field) const {
  std::string text;
  for (const QuantisedProduct& convolution : convolutions) text += Op(convolution).describe();
  for (const Program& epilogue : epilogues) text += " " + epilogue.describe();
  field("convolutions", text);
}

Types BandedConvs::infer(const Facts& in) const {
  Shape shape = in.shape(0);
  for (std::size_t i = 0; i < convolutions.size(); ++i)
    shape = output_of(convolutions[i], shape, in.shape(weights_input(i)));
  return {{DType::f32, shape}};
}

void BandedConvs::evaluate(const Arguments& in, Results out) const {
  Tensor data = in[0];
  for (std::size_t i = 0; i < convolutions.size(); ++i) {
    std::vector<Tensor> operands = {data};
    for (std::size_t j = 0; j < parameters; ++j) operands.push_back(in[weights_input(i) + j]);
    const std::vector<Tensor> results = Op(convolutions[i]).evaluate(operands);
    data = i < epilogues.size() ? epilogues[i].evaluate(results) : results[0];
  }
  out[0] = data;
}

FERRULE_DEFINE_PLAN_OP(BandedConvs)

namespace cpu {
namespace {

constexpr std::size_t most_convolutions = 3;

/// Some rows of one image.
Layout band_of(Layout layout, Index rows) {
  layout.shape[0] = 1;
  layout.shape[2] = rows;
  return layout;
}

Index bytes_of(const Layout& layout, Index image, Index row) {
  return (image * layout.strides[0] + row * layout.strides[2]) * traits_of(layout.dtype).bytes;
}

class BandedKernel final : public CpuKernel {
 public:
  BandedKernel(const Step& step, const Device& device) : threads_(device.threads), first_extra_(step.inputs.size()) {
    const BandedConvs& op = *step.op.as<BandedConvs>();
    tensors_ = {step.inputs[0].layout};
    Index inner_bytes = 0;
    for (std::size_t i = 0; i < op.epilogues.size(); ++i) {
      const Shape shape = output_of(op.convolutions[i], tensors_.back().shape, step.inputs[weights_input(i)].shape());
      tensors_.push_back(fresh_layout({op.epilogues[i].instructions.back().dtype, shape}, Form::pixels));
      inner_bytes += shape.count() / shape[0];
    }
    tensors_.push_back(step.outputs[0].layout);
    const Shape& output = step.outputs[0].shape();
    for (const Operand& extra : step.extras) extras_.push_back(broadcast(extra.layout, output));

    const Index fewest = divide_up(inner_bytes, device.caches.second * 5 / 8);
    const Index count = std::min(divide_up(round_up(fewest * output[0], threads_), output[0]), output[2]);
    Device alone = device;
    alone.threads = 1;
    Kernels kernels;
    for (Index i = 0; i < count; ++i)
      add_band(step, alone, output[2] * i / count, output[2] * (i + 1) / count, kernels);
    for (std::size_t i = 0; i < op.epilogues.size(); ++i) inner_[i] = workspace_.add(inner_[i]);
    scratch_ = workspace_.add(scratch_bytes_);
  }

  std::int64_t scratch_bytes() const override { return workspace_.scratch_bytes(threads_); }

  void run(const Call& call) const override {
    call.pool->run(tensors_[0].shape[0] * std::ssize(bands_), [&](Index task, int thread) {
      run_band(call, task / std::ssize(bands_), bands_[task % std::ssize(bands_)], thread);
    });
  }

 private:
  struct Band {
    Index input_row = 0;
    Index output_row = 0;
    std::array<std::shared_ptr<const Kernel>, most_convolutions> kernels;
  };
  /// By the convolution's number, its rows of input and output, and its padding above.
  using Kernels = std::map<std::array<Index, 4>, std::shared_ptr<const Kernel>>;

  /// Convolution `number` as a step of its own, for so many rows of output.
  Step part_of(const Step& whole, std::size_t number, const std::vector<WindowAxis>& axes) const {
    const BandedConvs& op = *whole.op.as<BandedConvs>();
    const WindowAxis& down = axes[0];
    const WindowAxis& across = axes[1];
    const Window window{{down.stride, across.stride},
                        {down.dilation, across.dilation},
                        {down.pad_begin, across.pad_begin},
                        {down.pad_end, across.pad_end}};
    const QuantisedProduct& convolution = op.convolutions[number];
    const bool is_last = number == op.epilogues.size();
    Step step{.op = QuantisedProduct{Conv{window, convolution.product.as<Conv>()->groups}, convolution.input_zero},
              .inputs = {Operand{.layout = band_of(tensors_[number], down.input)}},
              .epilogue = is_last ? whole.epilogue : op.epilogues[number],
              .outputs = {Operand{.layout = band_of(tensors_[number + 1], down.output)}}};
    for (std::size_t i = weights_input(number); i < weights_input(number + 1); ++i) {
      step.inputs.push_back(whole.has_input(i) ? whole.inputs[i] : Operand{});
    }
    for (const Layout& extra : extras_) {
      if (is_last) step.extras.push_back({.layout = band_of(extra, down.output)});
    }
    return step;
  }

  /// Works back from the output's rows [first, last). Until the workspace is laid out, its offsets are sizes.
  void add_band(const Step& step, const Device& device, Index first, Index last, Kernels& kernels) {
    const BandedConvs& op = *step.op.as<BandedConvs>();
    Band& band = bands_.emplace_back(Band{.output_row = first});
    for (std::size_t i = op.convolutions.size(); i-- > 0;) {
      std::vector<WindowAxis> axes =
          op.convolutions[i].product.as<Conv>()->axes(tensors_[i].shape, step.inputs[weights_input(i)].shape());
      WindowAxis& down = axes[0];
      const Index top = first * down.stride - down.pad_begin;
      const Index bottom = (last - 1) * down.stride - down.pad_begin + (down.kernel - 1) * down.dilation + 1;
      down.output = last - first;
      first = std::max<Index>(top, 0);
      last = std::min(bottom, down.input);
      down.input = last - first;
      down.pad_begin = first - top;
      down.pad_end = bottom - last;
      std::shared_ptr<const Kernel>& kernel = kernels[{static_cast<Index>(i), down.input, down.output, down.pad_begin}];
      if (!kernel)
        kernel =
            std::ranges::min(quantised_product_family.candidates(part_of(step, i, axes), device), {}, &Candidate::cost)
                .make();
      band.kernels[i] = kernel;
      scratch_bytes_ = std::max(scratch_bytes_, round_up(kernel->scratch_bytes(), line_bytes));
      if (i > 0) inner_[i - 1] = std::max(inner_[i - 1], band_of(tensors_[i], down.input).shape.count());
    }
    band.input_row = first;
  }

  void run_band(const Call& call, Index image, const Band& band, int thread) const {
    ThreadPool alone(1);
    std::array<void*, weights_input(1) + Program::most_inputs> reads{};
    for (std::size_t i = 0; i < extras_.size(); ++i) {
      reads[weights_input(1) + i] =
          static_cast<char*>(call.reads[first_extra_ + i]) + bytes_of(extras_[i], image, band.output_row);
    }
    void* data = static_cast<char*>(call.reads[0]) + bytes_of(tensors_[0], image, band.input_row);
    for (std::size_t i = 0; i + 1 < tensors_.size(); ++i) {
      reads[0] = data;
      for (std::size_t j = 0; j < BandedConvs::parameters && weights_input(i) + j < first_extra_; ++j) {
        reads[1 + j] = call.reads[weights_input(i) + j];
      }
      data = i + 2 < tensors_.size()
                 ? workspace_.at<char>(call, thread, inner_[i])
                 : static_cast<char*>(call.writes[0]) + bytes_of(tensors_.back(), image, band.output_row);
      static_cast<const CpuKernel&>(*band.kernels[i])
          .run({reads, {&data, 1}, workspace_.at<float>(call, thread, scratch_), scratch_bytes_ / 4, &alone});
    }
  }

  int threads_;
  std::size_t first_extra_;
  /// The input and the result of each convolution, as if whole.
  std::vector<Layout> tensors_;
  std::vector<Layout> extras_;
  std::vector<Band> bands_;
  /// The most that the kernel of one convolution needs.
  Index scratch_bytes_ = 0;
  Workspace workspace_;
  // Offsets in the workspace.
  std::array<Index, most_convolutions - 1> inner_{};
  Index scratch_ = 0;
};

std::optional<Needs> needs(const Step& step) {
  std::vector<Need> inputs = {{.form = Form::pixels, .dtype = step.inputs[0].layout.dtype}};
  while (inputs.size() < step.inputs.size()) {
    inputs.insert(inputs.end(), {{Form::packed}, floats_in(Form::dense), floats_in(Form::dense), {Form::packed}});
  }
  return with_narrow_epilogue(std::move(inputs), step, Form::pixels);
}

/// A quantised convolution of an image, every window of which reaches its input.
struct Link {
  const Node* node;
  Parts parts;
  Index groups;
  Shape weights;
  WindowAxis down;
};

std::optional<Link> link_at(const Graph& graph, const Node* node) {
  if (node == nullptr) return std::nullopt;
  Parts parts = parts_of(*node);
  const auto* quantised = parts.head.as<QuantisedProduct>();
  const auto* conv = quantised != nullptr ? quantised->product.as<Conv>() : nullptr;
  if (conv == nullptr || graph.shape(parts.input(0)).rank() != 4 || graph.shape(parts.input(0)).count() == 0 ||
      parts.input(QuantisedProduct::dynamic_scale) != ValueId::none) {
    return std::nullopt;
  }
  const Shape& weights = graph.shape(parts.input(1));
  const WindowAxis down = conv->axes(graph.shape(parts.input(0)), weights)[0];
  if (std::max(down.pad_begin, down.pad_end) > (down.kernel - 1) * down.dilation) return std::nullopt;
  const Index groups = conv->groups;
  return Link{node, std::move(parts), groups, weights, down};
}

std::optional<Link> link_before(const Graph& graph, const Link& next) {
  const ValueId codes = next.parts.input(0);
  std::optional<Link> link = link_at(graph, graph.producer(codes));
  return link && link->parts.extras.empty() && graph.use_count(codes) == 1 ? link : std::nullopt;
}

}  // namespace

// It is worth it where the wide tensors would leave the second cache or pass between cores, and the weights, which each
// band reads, stay there.
bool join_banded(Graph& graph, NodeId id, const Device& device) {
  const std::optional<Link> project = link_at(graph, &graph[id]);
  if (!project || project->down.kernel != 1 || project->groups != 1) return false;
  const std::optional<Link> depthwise = link_before(graph, *project);
  if (!depthwise || !is_depthwise(depthwise->groups, depthwise->weights, *device.simd)) return false;
  const Shape& wide = graph.shape(depthwise->parts.input(0));
  const Index shared_rows = (depthwise->down.kernel - 1) * depthwise->down.dilation;
  const Index cached = device.caches.second / 3;
  if ((device.threads == 1 && wide.count() < cached) || project->weights.count() > cached ||
      wide[0] * wide[2] < device.threads * 3 * shared_rows) {
    return false;
  }
  std::vector<Link> links = {*depthwise, *project};
  // The rows that two bands share are computed twice.
  const std::optional<Link> expand = link_before(graph, *depthwise);
  if (expand && expand->weights.count() + project->weights.count() <= cached &&
      wide[1] * wide[3] * shared_rows * 4 <= cached) {
    links.insert(links.begin(), *expand);
  }

  Patch patch(graph, id);
  BandedConvs op;
  Parts whole = project->parts;
  whole.inputs = {links[0].parts.input(0)};
  for (const Link& link : links) {
    op.convolutions.push_back(*link.parts.head.as<QuantisedProduct>());
    for (std::size_t i = 1; i <= BandedConvs::parameters; ++i) whole.inputs.push_back(link.parts.input(i));
    if (&link == &links.back()) break;
    op.epilogues.push_back(link.parts.epilogue);
    patch.absorb(*link.node);
  }
  whole.head = op;
  return patch.commit({patch.add(whole.op(), whole.operands())});
}

const Family banded_family{BandedConvs::name, needs, sole_candidate<BandedKernel>, true};

}  // namespace cpu
}  // namespace ferrule
