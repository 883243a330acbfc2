#include "api/access.hpp"

#include <stdexcept>
#include <system_error>

namespace ferrule {

Engine Access::make_engine(std::shared_ptr<const Runtime> runtime) {
  auto state = std::make_shared<Engine::State>();
  state->runtime = std::move(runtime);
  return Engine(std::move(state));
}

Context Access::make_context(std::shared_ptr<const Runtime> runtime) {
  return Context(std::make_shared<Context::State>(std::move(runtime)));
}

void rethrow_as_exception() {
  constexpr const char* use_less = "use a smaller batch or input size, or free some memory";
  try {
    throw;
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "the host is out of memory", use_less);
  } catch (const std::length_error&) {
    fail(ErrorCode::out_of_memory, "an array would be larger than the host's memory", use_less);
  } catch (const std::system_error& error) {
    fail(ErrorCode::limit_exceeded, join("the system refused a resource: ", error.what()),
         "use fewer threads, or raise the process's limits");
  } catch (const std::out_of_range& error) {
    fail(ErrorCode::internal, error.what(), "this is a fault in Ferrule; please report it with the model");
  }
}

StepInfo describe_step(const Step& step) {
  StepInfo info{.name = step.origin.label(),
                .operation = std::string(step.op.name()),
                .kernel = step.kernel_name,
                .is_reference = step.kernel && step.kernel->is_reference()};
  for (const Operand& output : step.outputs) info.outputs.push_back({output.layout.dtype, output.shape()});
  return info;
}

StepInfo describe_host_node(const Node& node, std::span<const Tensor> results) {
  StepInfo info{
      .name = node.origin.label(), .operation = std::string(node.op.name()), .kernel = "host", .is_reference = true};
  for (const Tensor& result : results) info.outputs.push_back(result.type());
  return info;
}

}  // namespace ferrule
