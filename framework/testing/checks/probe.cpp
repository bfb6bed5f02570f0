#include "framework/testing/checks/probe.hpp"

#include <algorithm>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/engine.hpp"
#include "framework/autograd/grad_mode.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/creation.hpp"
#include "framework/testing/checks/elements.hpp"

namespace ember::detail {
namespace {

Tensor whole_storage(const Tensor& tensor) {
  return tensor.view(Layout::contiguous({tensor.storage().bytes() / size_of(tensor.dtype())}));
}

std::int64_t place_of(std::int64_t position, const Layout& layout) {
  const Dims index = index_at(position, layout.shape);
  std::int64_t place = layout.offset;
  for (int dim = 0; dim < index.size(); ++dim) place += index[dim] * layout.strides[dim];
  return place;
}

/// The index, within the dense equal, of a stored element.
Dims index_of_stored(std::int64_t position, const Value& value) {
  Dims index = index_at(position, value.tensor.shape());
  if (!value.is_sparse()) return index;
  const auto block = Variable(value.pattern->indices.select(1, index[0])).to_vector<std::int64_t>();
  index.erase(0);
  for (int dim = 0; dim < std::ssize(block); ++dim) index.insert(dim, block[dim]);
  return index;
}

/// One number per stored element of `leaf`.
Numbers gradient_of_stored(const Variable& gradient, const Variable& leaf) {
  return elements_of(leaf.is_sparse() ? sample(gradient.detach(), value_of(leaf).pattern)
                                      : gradient);
}

std::size_t part_holding(const std::vector<Part>& parts, std::int64_t position) {
  return std::ranges::upper_bound(parts, position, {}, &Part::end) - parts.begin();
}

}  // namespace

Probe::Probe(const Subject& subject) : subject_(subject) {
  // The module comes first, so that an input which is also a parameter stays one.
  for (const auto& [name, parameter] : subject.parameters) add(name, parameter, true);
  for (const Variable& buffer : subject.buffers) add("a buffer", buffer.detach(), true);
  for (const auto& [name, input] : subject.inputs) add(name, input, false);
}

Probe::~Probe() {
  for (const Memory& memory : memories_) {
    if (memory.in_place) copy_into(memory.saved, memory.original);
  }
  clear_autocast_cache();
  for (const Source& source : sources_) {
    if (!source.variable.grad().is_same(source.grad)) source.variable.set_grad(source.grad);
  }
  default_generator().set_state(generator_);
}

std::size_t Probe::source_of(const Variable& variable) const {
  const auto is_it = [&](const Source& source) { return source.variable.is_same(variable); };
  return std::ranges::find_if(sources_, is_it) - sources_.begin();
}

/// A constant never shares a copy with a Variable that varies: it would move with it.
std::size_t Probe::memory_for(const Variable& variable, bool in_place) {
  const Tensor& tensor = value_of(variable).tensor;
  const auto found = std::ranges::find_if(memories_, [&](const Memory& memory) {
    return memory.original.shares_storage(tensor) && memory.in_place == in_place &&
           (in_place || memory.varies == variable.requires_grad());
  });
  if (found != memories_.end()) return found - memories_.begin();
  const Tensor whole = whole_storage(tensor);
  memories_.push_back(
      {whole, copied(on_device(whole, Device::cpu())), variable.requires_grad(), in_place});
  return memories_.size() - 1;
}

void Probe::add(const std::string& name, const Variable& variable, bool in_place) {
  if (!variable.defined() || source_of(variable) < sources_.size()) return;
  Source source{variable, variable.grad(), memory_for(variable, in_place)};
  const std::int64_t first = std::ssize(point_);
  if (variable.requires_grad()) {
    const Tensor& tensor = value_of(variable).tensor;
    Memory& memory = memories_[source.memory];
    memory.unknowns.resize(memory.saved.numel(), -1);
    for (std::int64_t position = 0; position < tensor.numel(); ++position) {
      const std::int64_t place = place_of(position, tensor.layout());
      if (memory.unknowns[place] < 0) {
        memory.unknowns[place] = std::ssize(point_);
        point_.push_back(memory.saved.data<double>()[place]);
      }
      source.unknowns.push_back(memory.unknowns[place]);
    }
  }
  parts_.push_back({name, first, std::ssize(point_)});
  sources_.push_back(std::move(source));
}

/// Writes in place leave the version alone: the old values come back, so older tapes stay valid.
Variables Probe::leaves_at(const Numbers& point) const {
  std::vector<Tensor> copies;
  for (const Memory& memory : memories_) {
    const Tensor host = copied(memory.saved);
    for (std::size_t place = 0; place < memory.unknowns.size(); ++place) {
      if (memory.unknowns[place] >= 0) host.data<double>()[place] = point[memory.unknowns[place]];
    }
    if (memory.in_place) copy_into(host, memory.original);
    copies.push_back(memory.in_place ? Tensor() : on_device(host, memory.original.device()));
  }
  clear_autocast_cache();
  Variables leaves;
  for (const Source& source : sources_) {
    const Tensor& copy = copies[source.memory];
    const Value& value = value_of(source.variable);
    leaves.push_back(copy.defined() ? Variable(value.with(copy.view(value.tensor.layout())))
                                          .requires_grad_(source.variable.requires_grad())
                                    : source.variable);
  }
  return leaves;
}

Probe::Call Probe::call(const Numbers& point) {
  const EnableGrad recording;
  const ReplayDraws same_draws(draws_);
  Call call{leaves_at(point), {}, {}};
  Variables arguments;
  for (const auto& [name, input] : subject_.inputs)
    arguments.push_back(input.defined() ? call.leaves[source_of(input)] : input);

  call.outputs = subject_.function(arguments);
  for (Variable& output : call.outputs) {
    output = output.defined() && is_floating(output.dtype()) ? densify(output) : Variable();
    if (!output.defined()) continue;
    const Numbers values = elements_of(output);
    call.values.insert(call.values.end(), values.begin(), values.end());
  }
  return call;
}

std::vector<Part> Probe::output_parts(const Call& call) const {
  std::vector<Part> parts;
  for (const Variable& output : call.outputs) {
    const std::int64_t begin = parts.empty() ? 0 : parts.back().end;
    parts.push_back({subject_.output_names.empty() ? fmt::format("output {}", parts.size())
                                                   : subject_.output_names[parts.size()],
                     begin, begin + (output.defined() ? output.numel() : 0)});
  }
  return parts;
}

Probe::Gradient Probe::backward(const Call& call, const Numbers& weights, bool create_graph) const {
  Variables outputs;
  GradOptions options{.retain_graph = true, .create_graph = create_graph, .allow_unused = true};
  std::span<const double> rest(weights);
  for (const Variable& output : call.outputs) {
    if (!output.defined()) continue;
    const std::span<const double> own = rest.first(output.numel());
    rest = rest.subspan(own.size());
    if (!output.requires_grad() || std::ranges::count(own, 0.0) == output.numel()) continue;
    outputs.push_back(output);
    options.grad_outputs.push_back(from_values(own, output.shape(), {.device = output.device()}));
  }

  Gradient gradient{Numbers(point_.size())};
  if (outputs.empty()) return gradient;
  Variables leaves;
  for (std::size_t i = 0; i < sources_.size(); ++i) {
    if (!sources_[i].unknowns.empty()) leaves.push_back(call.leaves[i]);
  }
  const Variables found = grad(outputs, leaves, options);
  std::size_t next = 0;
  for (const Source& source : sources_) {
    if (source.unknowns.empty() || !found[next++].defined()) continue;
    gradient.reached = true;
    const Numbers values = gradient_of_stored(found[next - 1], source.variable);
    for (std::size_t i = 0; i < values.size(); ++i)
      gradient.values[source.unknowns[i]] += values[i];
  }
  return gradient;
}

GradcheckReport::Entry Probe::entry(const Call& call, std::int64_t output,
                                    std::int64_t unknown) const {
  const std::size_t input = part_holding(parts_, unknown);
  const Source& source = sources_[input];
  const std::int64_t position =
      std::ranges::find(source.unknowns, unknown) - source.unknowns.begin();
  const std::vector<Part> outputs = output_parts(call);
  const std::size_t result = part_holding(outputs, output);
  return {parts_[input].name, index_of_stored(position, value_of(source.variable)),
          outputs[result].name,
          index_at(output - outputs[result].begin, call.outputs[result].shape())};
}

}  // namespace ember::detail
