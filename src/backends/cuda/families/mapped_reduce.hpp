// A reduction that computes its own terms, such as squares or products, so that they are never stored.
#pragma once

#include "ops/reduce.hpp"
#include "plan/program.hpp"

namespace ferrule {

/// `reduce` of what `terms` makes of one or two inputs. The second broadcasts to the first.
struct MappedReduce {
  static constexpr std::string_view name = "MappedReduce";
  Reduce reduce;
  Program terms;

  void fields(Fields& field) const;
  Types infer(const Facts& in) const;
  void evaluate(const Arguments& in, Results out) const;
};

namespace cuda {

/// Makes a MappedReduce of each Reduce that alone reads the result of such a program, and of each product of a
/// computed matrix and vector.
void absorb_terms(Graph& graph);

}  // namespace cuda
}  // namespace ferrule
