// Einsum, as transposes, sums and matrix products.
#include <algorithm>
#include <cctype>

#include "base/fail.hpp"
#include "import/recipes.hpp"
#include "ops/matmul.hpp"
#include "ops/views.hpp"

namespace ferrule {
namespace {

/// A value, with a letter for each axis. The axes of an ellipsis are digits, of which '7' is the last.
struct Term {
  ValueId value = ValueId::none;
  std::string labels;
};

constexpr std::string_view ellipsis_labels = "01234567";
static_assert(ellipsis_labels.size() == Shape::max_rank);

bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

/// Those of `labels` that are among `others`, or those that are not.
std::string filter(std::string labels, std::string_view others, bool among) {
  std::erase_if(labels, [&](char label) { return has(others, label) != among; });
  return labels;
}

/// Puts the last `hidden` digits in the place of the ellipsis.
std::string spell_out(std::string text, std::int64_t hidden) {
  const std::size_t at = text.find("...");
  if (at != std::string::npos) text.erase(at, 3);
  require(std::ranges::all_of(text, [](unsigned char letter) { return std::isalpha(letter) != 0; }),
          "each term of its equation must be letters with at most one ellipsis");
  if (at != std::string::npos && hidden > 0) text.insert(at, ellipsis_labels.substr(ellipsis_labels.size() - hidden));
  return text;
}

ValueId arranged(Builder& node, const Term& term, std::string_view labels) {
  Integers order;
  for (const char label : labels) order.push_back(static_cast<std::int64_t>(term.labels.find(label)));
  return node.transpose(term.value, order);
}

/// A repeated label selects a diagonal: with its two axes merged, every (n + 1)th element.
void take_diagonals(Builder& node, Term& term) {
  for (std::size_t second = 1; second < term.labels.size(); ++second) {
    const char label = term.labels[second];
    const std::size_t first = term.labels.find(label);
    if (first == second) continue;
    const ValueId moved = move_axis(node, move_axis(node, term.value, static_cast<std::int64_t>(second), -1),
                                    static_cast<std::int64_t>(first), -1);
    const ValueId side = node.extent(moved, -1);
    const ValueId square = reshape_from(node, moved, {node.shape_of(moved, 0, -2), product(node, side, side)});
    term.value = node.gather(square, product(node, positions(node, side), node.binary(Function::add, side, 1)), -1);
    term.labels.erase(second, 1).erase(first, 1).push_back(label);
    second = 0;
  }
}

void sum_all_but(Builder& node, Term& term, std::string_view needed) {
  Integers axes;
  for (const char label : filter(term.labels, needed, false))
    axes.push_back(static_cast<std::int64_t>(term.labels.find(label)));
  if (!axes.empty())
    term = {node.reduce(Reduce::Mode::sum, term.value, axes, false), filter(term.labels, needed, true)};
}

/// Repeats the axes [first, first + count) of `x` that are 1 to the extents of those of `other` from `others_first`.
ValueId broadcast_axes(Builder& node, ValueId x, std::int64_t first, std::int64_t count, ValueId other,
                       std::int64_t others_first) {
  const Graph& graph = node.graph();
  const ValueId source = graph.producer_as<Transpose>(x) != nullptr ? graph.producer(x)->input(0) : x;
  const std::span extents(graph.shape(x).begin() + first, static_cast<std::size_t>(count));
  // Weights that need no repeating stay constants, so that they can be folded and packed.
  if (graph.constant(source) && std::ranges::count(extents, 1) == 0) return x;
  const Integers ones(static_cast<std::size_t>(node.rank(x) - first - count), 1);
  return node.expand(x, node.concat({node.shape_of(other, others_first, others_first + count), node.integers(ones)}));
}

/// Multiplies two terms, summing over the labels they share that are not `needed` later.
Term contract(Builder& node, const Term& a, const Term& b, std::string_view needed) {
  const std::string shared = filter(a.labels, b.labels, true);
  const std::string batch = filter(shared, needed, true);
  const std::string inner = filter(shared, needed, false);
  const std::string rows = filter(a.labels, shared, false);
  const std::string columns = filter(b.labels, shared, false);
  const std::int64_t first = std::ssize(batch);
  const std::int64_t after_rows = first + std::ssize(rows);
  const ValueId left = arranged(node, a, batch + rows + inner);
  const ValueId right = arranged(node, b, batch + inner + columns);
  if (inner.empty()) {
    const ValueId spread = node.unsqueeze(left, count_up(after_rows, after_rows + std::ssize(columns)));
    return {product(node, spread, node.unsqueeze(right, count_up(first, after_rows))), batch + rows + columns};
  }
  const auto as_matrices = [&](ValueId x, std::int64_t split) {
    return merge_axes(node, merge_axes(node, x, split, Shape::max_rank), first, split);
  };
  const std::int64_t after_inner = first + std::ssize(inner);
  const ValueId full_left = broadcast_axes(node, left, after_rows, std::ssize(inner), right, first);
  const ValueId full_right = broadcast_axes(node, right, first, std::ssize(inner), left, after_rows);
  const ValueId result = node.add(MatMul{}, {as_matrices(full_left, after_rows), as_matrices(full_right, after_inner)});
  return {reshape_from(node, result,
                       {node.shape_of(result, 0, first), node.shape_of(left, first, after_rows),
                        node.shape_of(right, after_inner)}),
          batch + rows + columns};
}

std::vector<Term> read_terms(Builder& node, const ValueIds& inputs, std::string_view text) {
  constexpr std::size_t most_terms = 64;
  require(inputs.size() <= most_terms && std::ranges::count(text, ',') + 1 == std::ssize(inputs),
          "its equation must have one term for each input, and at most 64");
  std::vector<Term> terms;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::string own(text.substr(0, text.find(',')));
    text.remove_prefix(std::min(own.size() + 1, text.size()));
    const int rank = node.rank(inputs[i]);
    terms.push_back({inputs[i], spell_out(own, rank - std::ssize(spell_out(own, 0)))});
    require(std::ssize(terms.back().labels) == rank,
            join("the term ", quote(own), " must name the ", rank, " axes of input ", i));
  }
  return terms;
}

/// Without an arrow, the result has the ellipsis and then the letters that occur once, in alphabetical order.
std::string result_labels(const std::vector<Term>& terms, std::optional<std::string> stated) {
  std::string all;
  for (const Term& term : terms) all += term.labels;
  const std::string hidden = filter(std::string(ellipsis_labels), all, true);
  if (!stated) {
    std::string once = filter(all, ellipsis_labels, false);
    std::erase_if(once, [&](char label) { return std::ranges::count(all, label) > 1; });
    std::ranges::sort(once);
    return hidden + once;
  }
  std::string labels = spell_out(*stated, std::ssize(hidden));
  require(std::ranges::all_of(labels,
                              [&](char label) { return has(all, label) && labels.find(label) == labels.rfind(label); }),
          "each letter of its result must occur there once, and in an input");
  return labels;
}

}  // namespace

ValueId einsum(Builder& node, std::string equation, const ValueIds& inputs) {
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::vector<Term> terms = read_terms(node, inputs, std::string_view(equation).substr(0, arrow));
  const std::string result =
      result_labels(terms, arrow == std::string::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)));
  Term total;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    std::string needed = result;
    for (std::size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    take_diagonals(node, terms[i]);
    sum_all_but(node, terms[i], needed + total.labels);
    total = i == 0 ? terms[i] : contract(node, total, terms[i], needed);
  }
  return arranged(node, total, result);
}

}  // namespace ferrule
