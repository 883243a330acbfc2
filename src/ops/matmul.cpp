#include "ops/matmul.hpp"

#include "graph/define_op.hpp"
#include "ops/shared.hpp"

namespace ferrule {
namespace {

Shape batch_of(const Shape& matrices) { return Shape(std::span(matrices.begin(), matrices.end() - 2)); }

/// For each matrix of the result, the index of the operand's matrix that goes into it.
Integers matrix_indices(const Shape& operand, const Shape& result) {
  const Shape own = batch_of(operand);
  Integers indices(own.count());
  for (std::int64_t i = 0; i < std::ssize(indices); ++i) indices[i] = i;
  return read_integers(broadcast_view(integer_tensor({DType::i64, own}, indices), batch_of(result)));
}

/// Sums wrap round, as they do in the operands' own type.
void add_product(Rows<const std::int64_t> a, Rows<const std::int64_t> b, Rows<std::int64_t> c, std::int64_t rows,
                 std::int64_t depth, std::int64_t columns) {
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t k = 0; k < depth; ++k) {
      const auto factor = static_cast<std::uint64_t>(a[i][k]);
      for (std::int64_t j = 0; j < columns; ++j) c[i][j] = static_cast<std::int64_t>(c[i][j] + factor * b[k][j]);
    }
  }
}

template <class T>
std::vector<T> multiply(const Arguments& in, const Shape& shape, std::vector<T> (*read)(const Tensor&)) {
  const std::int64_t rows = shape[-2];
  const std::int64_t depth = in[0].shape()[-1];
  const std::int64_t columns = shape[-1];
  const std::vector<T> a = read(in[0]);
  const std::vector<T> b = read(in[1]);
  std::vector<T> c = in[2] ? read(broadcast_view(in[2], shape)) : std::vector<T>(shape.count());
  const Integers left = matrix_indices(in[0].shape(), shape);
  const Integers right = matrix_indices(in[1].shape(), shape);
  for (std::int64_t i = 0; i < std::ssize(left); ++i) {
    add_product(Rows<const T>{a.data() + left[i] * rows * depth, depth},
                Rows<const T>{b.data() + right[i] * depth * columns, columns},
                Rows<T>{c.data() + i * rows * columns, columns}, rows, depth, columns);
  }
  return c;
}

}  // namespace

Types MatMul::infer(const Facts& in) const {
  expect_at_most_inputs(in, 3);
  if (!is_integer(in.dtype(0))) in.expect_float(0, "first operand");
  in.expect_dtype(1, in.dtype(0), "second operand");
  in.expect_rank_at_least(0, 2, "first operand");
  in.expect_rank_at_least(1, 2, "second operand");
  const Shape& a = in.shape(0);
  const Shape& b = in.shape(1);
  if (!may_equal(a[-1], b[-2])) {
    fail(ErrorCode::invalid_shape, join("rows of ", a[-1], " elements cannot multiply columns of ", b[-2]),
         "check the shapes of the network's inputs; a fully connected layer fixes the size of what feeds it");
  }
  expect_bias(in, 2, b[-1]);
  Shape shape = broadcast_shapes(batch_of(a), batch_of(b));
  shape.push_back(a[-2]);
  shape.push_back(b[-1]);
  return {{in.dtype(0), shape}};
}

void MatMul::evaluate(const Arguments& in, Results out) const {
  if (is_float(out[0].dtype())) return write_reals(multiply(in, out[0].shape(), read_reals), out[0]);
  write_integers(multiply(in, out[0].shape(), read_integers), out[0]);
}

FERRULE_DEFINE_OP(MatMul)

}  // namespace ferrule
