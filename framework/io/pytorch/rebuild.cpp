#include "framework/io/pytorch/rebuild.hpp"

#include <algorithm>

#include "framework/io/detail/file.hpp"
#include "framework/io/detail/left_out.hpp"
#include "framework/io/detail/sparse_arrays.hpp"
#include "framework/io/pytorch/names.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/sparse.hpp"

namespace ember::detail {
namespace {

using Kind = Pickled::Kind;
using Role = TorchName::Role;

/// How often sparse tensors may copy a storage, as when they share their indices.
constexpr std::int64_t copies_per_element = 32;

std::int64_t count_argument(const Pickled& tuple, std::size_t position) {
  const std::int64_t number = argument(tuple, position, Kind::integer).number;
  if (number < 0) fail("it has the negative size, stride or offset {}", number);
  return number;
}

template <class List>
List counts_in(const Pickled& tuple) {
  if (std::ssize(tuple.items) > max_rank) {
    throw Unsupported(
        fmt::format("it has {} dimensions, but the limit is {}", tuple.items.size(), max_rank));
  }
  List counts;
  for (std::size_t i = 0; i < tuple.items.size(); ++i) counts.push_back(count_argument(tuple, i));
  return counts;
}

/// The one argument of a call, such as the tuple in `torch.Size((2, 3))`.
const Pickled& wrapped_argument(const Pickled& tuple, std::size_t position, Kind kind) {
  return argument(*argument(tuple, position, Kind::call).arguments, 0, kind);
}

const StoredType& type_argument(const Pickled& tuple, std::size_t position) {
  const TorchName& name = torch_name(argument(tuple, position, Kind::name).text);
  if (name.role != Role::dtype) fail("expected a dtype, but found {}", name.name);
  const auto type = std::ranges::find(stored_types(), name.detail, &StoredType::torch_name);
  if (type == stored_types().end()) throw Unsupported::dtype(name.detail);
  return *type;
}

/// PyTorch negates some views lazily, and then saves {"neg": True} with them.
bool is_negated(const Pickled& arguments, std::size_t position) {
  if (position >= arguments.items.size() || arguments.items[position]->items.empty()) return false;
  const Pickled& metadata = argument(arguments, position, Kind::dict);
  if (metadata.items.size() > 2 || argument(metadata, 0, Kind::text).text != "neg")
    throw Unsupported("it has metadata other than \"neg\"");
  return argument(metadata, 1, Kind::integer).number != 0;
}

bool lies_within(const Layout& layout, std::int64_t elements) {
  std::int64_t last = layout.offset;
  for (int dim = 0; dim < layout.shape.size(); ++dim) {
    std::int64_t step = 0;
    if (__builtin_mul_overflow(layout.shape[dim] - 1, layout.strides[dim], &step) ||
        __builtin_add_overflow(last, step, &last))
      return false;
  }
  return last < elements;
}

}  // namespace

const Pickled& argument(const Pickled& tuple, std::size_t position, Kind kind) {
  if (position >= tuple.items.size() || tuple.items[position]->kind != kind)
    fail("its pickle is malformed: argument {} is missing, or of the wrong type", position);
  return *tuple.items[position];
}

Variable TensorRebuilder::rebuild(std::string_view function, const Pickled& arguments) {
  const TorchName& name = torch_name(function);
  switch (name.role) {
    case Role::tensor: return Variable(view(arguments, false));
    case Role::untyped: return Variable(view(arguments, true));
    case Role::sparse: {
      Variable& made = sparse_[&arguments];
      if (!made.defined()) made = marked_if_coalesced(sparse(arguments));
      return made;
    }
    case Role::lacking:
      throw Unsupported(fmt::format("it is {}, which Ember cannot load", name.detail));
    default: fail("expected a tensor, but found {}", function);
  }
}

Tensor TensorRebuilder::storage(std::string_view key, const StoredType& type, bool negated) {
  const auto [entry, is_new] = storages_.try_emplace({key, &type, negated});
  Elements& elements = entry->second;
  if (is_new) {
    try {
      elements.tensor =
          negated ? value_of(neg(Variable(storage(key, type, false)))).tensor : read_(key, type);
      copy_budget_ += copies_per_element * elements.tensor.numel();
    } catch (const Unsupported& error) {
      elements.refusal = error.what();
    }
  }
  if (!elements.refusal.empty()) throw Unsupported(elements.refusal);
  return elements.tensor;
}

// The arguments are (storage, offset, shape, strides, requires_grad, hooks[, dtype][, metadata]),
// and a storage is ("storage", class, key, device, size).
Tensor TensorRebuilder::view(const Pickled& arguments, bool is_untyped) {
  const Pickled& reference = *argument(arguments, 0, Kind::persistent).arguments;
  const StoredType& type = is_untyped ? type_argument(arguments, 6) : type_argument(reference, 1);
  const std::string_view key = argument(reference, 2, Kind::text).text;
  constexpr std::size_t longest_key = 64;
  if (key.size() > longest_key) fail("there is no storage {}", in_quotes(key));
  Layout layout{counts_in<Shape>(argument(arguments, 2, Kind::tuple)),
                counts_in<Strides>(argument(arguments, 3, Kind::tuple)),
                count_argument(arguments, 1)};
  if (layout.strides.size() != layout.shape.size())
    fail("it has the shape {}, but the strides {}", layout.shape, layout.strides);

  const bool is_empty = stored_bytes(type, layout.shape) == 0;
  const Tensor elements = storage(key, type, is_negated(arguments, is_untyped ? 7 : 6));
  if (is_empty) return elements.view(Layout::contiguous(layout.shape));
  if (!lies_within(layout, elements.numel())) {
    fail("shape {} with strides {} from offset {} reaches past the {} elements of its storage",
         layout.shape, layout.strides, layout.offset, elements.numel());
  }
  // Along an extent of 1 any stride passes, and a huge one would overflow later.
  for (std::int64_t& stride : layout.strides) stride = std::min(stride, elements.numel());
  return elements.view(layout);
}

Variable TensorRebuilder::sparse_array(const Pickled& data, std::size_t position) {
  const Pickled& call = argument(data, position, Kind::call);
  if (torch_name(call.text).role == Role::sparse) fail("its arrays are sparse themselves");
  Variable array = rebuild(call.text, *call.arguments);
  if (array.numel() > copy_budget_)
    fail("its sparse tensors are over {} times as large as their storages", copies_per_element);
  copy_budget_ -= array.numel();
  return array;
}

// The arguments are (layout, (indices, values, shape, ...)), with two arrays of indices for CSR.
Variable TensorRebuilder::sparse(const Pickled& arguments) {
  const std::string_view layout = wrapped_argument(arguments, 0, Kind::text).text;
  const bool is_csr = layout == "torch.sparse_csr";
  if (!is_csr && layout != "torch.sparse_coo")
    throw Unsupported(fmt::format("it has the layout {}; call to_sparse_coo()", in_quotes(layout)));
  const Pickled& data = argument(arguments, 1, Kind::tuple);
  const Variable indices = sparse_array(data, 0);
  const Variable values = sparse_array(data, is_csr ? 2 : 1);
  const auto shape = counts_in<Shape>(wrapped_argument(data, is_csr ? 3 : 2, Kind::tuple));
  if (!is_floating(values.dtype()))
    throw Unsupported("it is sparse and holds no floats, which Ember cannot load");
  if (!is_csr && indices.dim() == 2 && indices.size(0) == 0)
    throw Unsupported("it is sparse in no dimension; call to_dense()");
  if (!is_csr) return sparse_coo(indices, values, shape);
  if (shape.size() > 2) throw Unsupported("it is CSR, but no matrix; call to_sparse_coo()");
  return sparse_csr(indices, sparse_array(data, 1), values, shape);
}

}  // namespace ember::detail
