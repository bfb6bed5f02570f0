#include "framework/compile/capture/outputs.hpp"

#include <algorithm>

#include "framework/autograd/engine/graph.hpp"
#include "framework/autograd/tape/leaf.hpp"

namespace ember::detail::compiler {

bool is_differentiable(const Variable& result) {
  if (!result.defined() || !result.requires_grad()) return false;
  const Graph graph({&result.state().current_edge(), 1});
  std::vector<bool> is_behind_spent(graph.size());
  for (const Graph::Index index : graph.newest_first()) {
    const Node& node = graph.node(index);
    if (node.is_leaf() && !is_behind_spent[index]) return true;
    if (!node.is_spent() && !is_behind_spent[index]) continue;
    for (const Graph::Index source : graph.sources(index)) {
      if (source != Graph::none) is_behind_spent[source] = true;
    }
  }
  return false;
}

Tensor OutputList::kept(const Tensor& tensor) {
  Tensor stand_in = recording_.stand_in_for(tensor, digest_);
  Buffer& buffer = recording_.buffer_of(stand_in);
  if (buffer.kind == Buffer::Kind::temporary && buffer.bytes() > 0)
    buffer.kind = Buffer::Kind::result;
  return stand_in;
}

std::size_t OutputList::append(Effects::Output output) {
  const Outsider outsider = output.outsider.value_or(Outsider{});
  digest_.add(output.outsider.has_value(), outsider.found, outsider.given,
              output.is_base_of_outsider, output.base.value_or(-1), output.follows_base,
              output.recorded_by.empty());
  outputs_.push_back(std::move(output));
  return outputs_.size() - 1;
}

std::size_t OutputList::add_made(State& state) {
  Effects::Output output{.value = kept(state.value.tensor), .follows_base = state.follows_base};
  if (const Ref<Pattern>& pattern = state.value.pattern) {
    output.value.pattern =
        make_ref<Pattern>(pattern->shape, kept(pattern->indices), pattern->coalesced);
    digest_.add(pattern->coalesced);
    for (const std::int64_t extent : pattern->shape) digest_.add(extent);
  }
  if (state.requires_grad()) {
    if (is_differentiable(Variable(Ref<State>::share(&state))))
      recording_.refuse(returns_differentiable);
    output.recorded_by = state.current_edge().node->name;
  }
  if (const Variable gradient = state.leaf ? leaf_of(state).grad() : Variable(); gradient.defined())
    output.gradient = add(gradient);
  if (!state.base) return append(std::move(output));

  // A view of an input that is itself a view has that one's base, whichever it is in each call.
  const auto views_base = [&](const State* input) { return input && input->base == state.base; };
  const auto inputs = std::span(given_.states).first(given_.input_count);
  const auto sibling = std::ranges::find_if(inputs, views_base);
  if (recording_.buffer_of(output.value.tensor).kind == Buffer::Kind::port &&
      sibling != inputs.end()) {
    output.base =
        append({Outsider{.given = static_cast<std::size_t>(sibling - inputs.begin())}, true});
  } else {
    output.base = add(Variable(state.base));
  }
  return append(std::move(output));
}

std::optional<std::size_t> OutputList::add(const Variable& variable) {
  digest_.add(variable.defined());
  if (!variable.defined()) return {};
  State& state = variable.state();
  if (!places_.contains(&state)) {
    const bool is_made = state.made_in_capture == current_capture ||
                         recording_.is_local(state.value.tensor.storage());
    const std::size_t place = is_made ? add_made(state) : append({outsider_of_(state)});
    places_[&state] = place;
  }
  digest_.add(places_[&state]);
  return places_[&state];
}

std::vector<DeferredGradient> OutputList::add(std::span<const DeferredGradient> passes) {
  struct Keeper final : OperandVisitor {
    explicit Keeper(OutputList& own) : list(own) {}
    void number(std::uint64_t bits) override { list.digest_.add(bits); }
    void tensor(Tensor& tensor, Access /*access*/) override { tensor = list.kept(tensor); }
    OutputList& list;
  } keeper(*this);
  std::vector<DeferredGradient> copies(passes.begin(), passes.end());
  keeper.reads(copies);
  return copies;
}

}  // namespace ember::detail::compiler
