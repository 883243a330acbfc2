#include "graph/constant.hpp"

#include "base/element_traits.hpp"
#include "base/fail.hpp"
#include "base/hash.hpp"
#include "base/nibbles.hpp"

namespace ferrule {

struct Constant::State {
  TensorType type;
  std::uint64_t id = 0;
  Tensor tensor;
  std::function<Tensor()> fetch;
};

Constant derived(const TensorType& type, std::string_view how, const std::vector<Constant>& sources,
                 std::function<Tensor()> compute) {
  std::uint64_t id = hash_text(to_string(type), hash_text(how));
  for (const Constant& source : sources) id = hash_combine(id, source.id());
  return Constant::deferred(type, id, std::move(compute));
}

std::uint64_t content_id(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  const std::uint64_t seed =
      hash_bytes(shape.begin(), shape.rank() * sizeof(std::int64_t), static_cast<std::uint64_t>(tensor.dtype()));
  return hash_bytes(tensor.data(), tensor.byte_count(), seed);
}

Constant::Constant(const Tensor& tensor) {
  const Tensor dense = tensor.as(tensor.dtype());
  State state{.type = dense.type(), .id = content_id(dense)};
  if (traits_of(dense.dtype()).bits == 4) {
    state.fetch = [bytes = pack_nibbles(dense), type = dense.type()] { return unpack_nibbles(bytes, type); };
  } else {
    state.tensor = dense;
  }
  state_ = std::make_shared<State>(std::move(state));
}

Constant Constant::deferred(const TensorType& type, std::uint64_t id, std::function<Tensor()> fetch) {
  Constant constant;
  constant.state_ = std::make_shared<State>(State{.type = type, .id = id, .fetch = std::move(fetch)});
  return constant;
}

const TensorType& Constant::type() const {
  FERRULE_ASSERT(state_);
  return state_->type;
}

std::uint64_t Constant::id() const { return state_ ? state_->id : 0; }

bool Constant::is_deferred() const { return state_ && !state_->tensor; }

Tensor Constant::tensor() const {
  FERRULE_ASSERT(state_);
  if (state_->tensor) return state_->tensor;
  const Tensor fetched = state_->fetch();
  FERRULE_ASSERT(fetched.type() == state_->type);
  return fetched.as(fetched.dtype());
}

}  // namespace ferrule
