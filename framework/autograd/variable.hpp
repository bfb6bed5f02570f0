#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "framework/autograd/accessor.hpp"
#include "framework/autograd/span.hpp"
#include "framework/autograd/variable/state.hpp"
#include "framework/core/capture/capturing.hpp"
#include "framework/core/scalar.hpp"

namespace ember {

class Operand;
class Selection;
class Subscript;
struct CumsumOptions;
struct ExtremeOptions;
struct IndexAddOptions;
struct ReduceOptions;
struct TensorOptions;
struct TopkOptions;
struct ValuesAndIndices;

/// The options of `backward`.
struct BackwardOptions {
  /// Keep the saved values for another backward. The default is `create_graph`.
  std::optional<bool> retain_graph = {};
  /// Record backward itself, so that the gradients can be differentiated.
  bool create_graph = false;
};

/// Removes a hook when told to. Dropping the handle leaves the hook in place.
class HookHandle {
 public:
  HookHandle() = default;
  HookHandle(detail::Hooks& hooks, std::uint64_t id);
  /// Takes the hook off. A second call does nothing.
  void remove();

 private:
  std::function<void()> remove_;
};

/// A dense or sparse tensor, and its place on the tape. Like a pointer, it is cheap to copy, copies
/// share their elements, and `const` does not protect those.
class Variable {
 public:
  /// Undefined: it stands for an absent argument or gradient.
  Variable() = default;
  explicit Variable(detail::Tensor&& dense)
      : state_(detail::make_ref<detail::State>(std::move(dense))) {}
  explicit Variable(detail::Value value)
      : state_(detail::make_ref<detail::State>(std::move(value))) {}
  explicit Variable(const detail::Tensor& dense) : Variable(detail::Tensor(dense)) {}
  explicit Variable(detail::Ref<detail::State> state) : state_(std::move(state)) {}
  Variable(const Variable&) = default;
  Variable(Variable&&) noexcept = default;

  /// Assigning to a named Variable rebinds it.
  Variable& operator=(const Variable&) & = default;
  Variable& operator=(Variable&&) & noexcept = default;
  // NOLINTBEGIN(misc-unconventional-assign-operator)
  /// Assigning to a temporary writes through it: `x[0] = y`.
  void operator=(const Variable& source) &&;
  void operator=(Scalar value) && { fill_(value); }
  // NOLINTEND(misc-unconventional-assign-operator)

  // What it is

  /// Whether it holds a tensor. Most other methods throw if it does not.
  [[nodiscard]] bool defined() const { return static_cast<bool>(state_); }
  /// The extents of all its dimensions, sparse and dense.
  [[nodiscard]] Shape shape() const { return state().value.shape(); }
  /// The number of dimensions.
  [[nodiscard]] int dim() const { return state().value.shape().size(); }
  /// The extent of a dimension; a negative one counts from the end.
  [[nodiscard]] std::int64_t size(std::int64_t dim) const { return state().value.shape()[dim]; }
  /// The number of elements, stored or not.
  [[nodiscard]] std::int64_t numel() const { return state().value.shape().numel(); }
  /// The type of its elements.
  [[nodiscard]] DType dtype() const { return state().value.tensor.dtype(); }
  /// Where they are.
  [[nodiscard]] Device device() const { return state().value.tensor.device(); }
  /// Of a dense Variable, in elements.
  [[nodiscard]] Strides strides() const;
  /// Whether it is dense, in row-major order and without gaps.
  [[nodiscard]] bool is_contiguous() const {
    return !is_sparse() && state().value.tensor.is_contiguous();
  }
  /// Whether both are copies of one handle.
  [[nodiscard]] bool is_same(const Variable& other) const { return state_ == other.state_; }

  /// Whether it stores only some entries.
  [[nodiscard]] bool is_sparse() const { return state().value.is_sparse(); }
  /// The number of stored entries of a sparse Variable.
  [[nodiscard]] std::int64_t nnz() const;
  /// How many leading dimensions the indices cover; 0 when dense.
  [[nodiscard]] int sparse_dim() const {
    return is_sparse() ? state().value.pattern->sparse_dim() : 0;
  }
  /// How many dimensions each stored entry has.
  [[nodiscard]] int dense_dim() const { return dim() - sparse_dim(); }
  /// Whether a sparse Variable's indices are known to be sorted and distinct.
  [[nodiscard]] bool is_coalesced() const;

  // Its elements

  /// The only element, converted to `T`.
  template <class T = double>
  [[nodiscard]] T item() const {
    return only_element().to<T>();
  }
  /// A copy of the elements in row-major order, converted to `T`.
  template <class T>
  [[nodiscard]] std::vector<T> to_vector() const {
    const detail::Tensor host = host_elements(dtype_of<T>);
    return std::vector<T>(host.data<T>(), host.data<T>() + host.numel());
  }
  /// The elements in place. The Variable must be contiguous, on the CPU, of exactly this type, and
  /// not being recorded: `x.detach().contiguous().span<const float>()`.
  template <class T>
  [[nodiscard]] Span<T> span() const {
    return Span<T>(raw_elements("span", dtype_of<T>, true));
  }
  /// The same for any strides, with one subscript for each of the `N` dimensions.
  template <class T, int N>
  [[nodiscard]] Accessor<T, N> accessor() const {
    return Accessor<T, N>(raw_elements("accessor", dtype_of<T>, false));
  }

  // Gradients

  /// Whether operations on it are recorded.
  [[nodiscard]] bool requires_grad() const { return state().requires_grad(); }
  /// Makes a float Variable a leaf that collects a gradient, or freezes a leaf.
  const Variable& requires_grad_(bool wanted = true) const&;
  /// Whether it is no result of a recorded operation.
  [[nodiscard]] bool is_leaf() const;

  /// Adds the gradient of this one-element Variable to the `grad()` of each leaf behind it.
  void backward(const BackwardOptions& options = {}) const;
  /// The same for any shape, starting from the given upstream gradient.
  void backward(const Variable& gradient, const BackwardOptions& options = {}) const;

  /// Dense or sparse; undefined until backward has reached this Variable.
  [[nodiscard]] Variable grad() const;
  /// Replaces the gradient. An undefined one clears it.
  void set_grad(const Variable& gradient) const;
  /// Makes `grad()` work for a Variable that is no leaf.
  void retain_grad() const;

  /// Calls `hook(gradient)` when the gradient of this Variable is complete. A hook may return a
  /// replacement, but must not change the gradient in place.
  template <class Hook>
  HookHandle register_hook(Hook hook) const {
    if constexpr (std::is_void_v<std::invoke_result_t<Hook&, const Variable&>>) {
      return add_hook([hook = std::move(hook)](const Variable& gradient) mutable {
        return hook(gradient), Variable();
      });
    } else {
      return add_hook(std::move(hook));
    }
  }
  /// Calls `hook(leaf)` each time backward has added to this leaf's gradient.
  HookHandle register_post_accumulate_grad_hook(std::function<void(const Variable&)> hook) const;

  /// The same elements, off the tape.
  [[nodiscard]] Variable detach() const;
  /// A contiguous copy, through which gradients flow.
  [[nodiscard]] Variable clone() const;
  /// Each of these returns the Variable itself if it already is what is asked for.
  [[nodiscard]] Variable contiguous() const;
  [[nodiscard]] Variable to(DType dtype) const;
  [[nodiscard]] Variable to(Device device) const;
  [[nodiscard]] Variable to(Device device, DType dtype) const;
  /// In the dtype and on the device of `other`.
  [[nodiscard]] Variable type_as(const Variable& other) const;
  /// Zeros of this dtype and on this device, unless the options say otherwise.
  [[nodiscard]] Variable new_zeros(const Shape& shape) const;
  [[nodiscard]] Variable new_zeros(const Shape& shape, const TensorOptions& options) const;

  // Updates in place. They are differentiable, through views too.

  /// Copies with broadcasting and conversion.
  const Variable& copy_(const Variable& source) const&;
  /// Sets every element.
  const Variable& fill_(Scalar value) const&;
  const Variable& zero_() const&;
  /// Arithmetic, with `other` broadcast to this shape.
  const Variable& operator+=(Operand other) const&;
  const Variable& operator-=(Operand other) const&;
  const Variable& operator*=(Operand other) const&;
  const Variable& operator/=(Operand other) const&;
  /// The functions of these names, without the underscore.
  const Variable& masked_fill_(const Variable& mask, Scalar value) const&;
  const Variable& index_add_(std::int64_t dim, const Variable& index,
                             const Variable& source) const&;
  const Variable& index_add_(std::int64_t dim, const Variable& index, const Variable& source,
                             const IndexAddOptions& options) const&;
  const Variable& scatter_(std::int64_t dim, const Variable& index, const Variable& src) const&;
  const Variable& scatter_(std::int64_t dim, const Variable& index, Scalar value) const&;
  const Variable& scatter_add_(std::int64_t dim, const Variable& index, const Variable& src) const&;

  // On a temporary, each of those returns a copy, which a reference to the result keeps alive. It
  // is const so that `auto&` binds to it.

  // NOLINTBEGIN(readability-const-return-type)
  const Variable requires_grad_(bool wanted = true) const&& { return requires_grad_(wanted); }
  const Variable copy_(const Variable& source) const&& { return copy_(source); }
  const Variable fill_(Scalar value) const&& { return fill_(value); }
  const Variable zero_() const&& { return zero_(); }
  const Variable operator+=(Operand other) const&&;
  const Variable operator-=(Operand other) const&&;
  const Variable operator*=(Operand other) const&&;
  const Variable operator/=(Operand other) const&&;
  const Variable masked_fill_(const Variable& mask, Scalar value) const&& {
    return masked_fill_(mask, value);
  }
  const Variable index_add_(std::int64_t dim, const Variable& index,
                            const Variable& source) const&& {
    return index_add_(dim, index, source);
  }
  const Variable index_add_(std::int64_t dim, const Variable& index, const Variable& source,
                            const IndexAddOptions& options) const&& {
    return index_add_(dim, index, source, options);
  }
  const Variable scatter_(std::int64_t dim, const Variable& index, const Variable& src) const&& {
    return scatter_(dim, index, src);
  }
  const Variable scatter_(std::int64_t dim, const Variable& index, Scalar value) const&& {
    return scatter_(dim, index, value);
  }
  const Variable scatter_add_(std::int64_t dim, const Variable& index,
                              const Variable& src) const&& {
    return scatter_add_(dim, index, src);
  }
  // NOLINTEND(readability-const-return-type)

  // Shorthands for the functions of the same names in ops/, and `t()` for a matrix's transpose.

  /// A view of one slice along the first dimension.
  [[nodiscard]] Variable operator[](std::int64_t index) const;
  template <class T>
    requires std::floating_point<T> || std::same_as<T, bool>
  void operator[](T not_an_index) const = delete;
  /// Python's indexing: `x[ids]`, `x[mask]`, `x[{1, Slice(0, 4, 2), Ellipsis}]`. See subscript.hpp.
  [[nodiscard]] Selection operator[](const Subscript& subscript) const;
  [[nodiscard]] Selection operator[](std::initializer_list<Subscript> subscripts) const;
  [[nodiscard]] Variable select(std::int64_t dim, std::int64_t index) const;
  [[nodiscard]] Variable slice(std::int64_t dim = 0, std::optional<std::int64_t> start = {},
                               std::optional<std::int64_t> end = {}, std::int64_t step = 1) const;
  [[nodiscard]] Variable narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const;
  [[nodiscard]] Variable reshape(const Shape& shape) const;
  [[nodiscard]] Variable view(const Shape& shape) const;
  [[nodiscard]] Variable flatten(std::int64_t start_dim = 0, std::int64_t end_dim = -1) const;
  [[nodiscard]] Variable squeeze() const;
  [[nodiscard]] Variable squeeze(const Dims& dims) const;
  [[nodiscard]] Variable unsqueeze(std::int64_t dim) const;
  [[nodiscard]] Variable expand(const Shape& shape) const;
  [[nodiscard]] Variable expand_as(const Variable& other) const;
  [[nodiscard]] Variable permute(const Dims& dims) const;
  [[nodiscard]] Variable transpose(std::int64_t dim0, std::int64_t dim1) const;
  [[nodiscard]] Variable t() const;
  [[nodiscard]] Variable sum() const;
  [[nodiscard]] Variable sum(const Dims& dims) const;
  [[nodiscard]] Variable sum(const Dims& dims, const ReduceOptions& options) const;
  [[nodiscard]] Variable mean() const;
  [[nodiscard]] Variable mean(const Dims& dims) const;
  [[nodiscard]] Variable mean(const Dims& dims, const ReduceOptions& options) const;
  [[nodiscard]] Variable argmax() const;
  [[nodiscard]] Variable argmax(std::int64_t dim) const;
  [[nodiscard]] Variable matmul(const Variable& other) const;
  [[nodiscard]] Variable abs() const;
  [[nodiscard]] Variable square() const;
  [[nodiscard]] Variable sqrt() const;
  [[nodiscard]] Variable exp() const;
  [[nodiscard]] Variable log() const;
  [[nodiscard]] Variable pow(Operand exponent) const;
  [[nodiscard]] Variable relu() const;
  [[nodiscard]] Variable tanh() const;
  [[nodiscard]] Variable sigmoid() const;
  [[nodiscard]] Variable sin() const;
  [[nodiscard]] Variable cos() const;
  [[nodiscard]] Variable softmax(std::int64_t dim) const;
  [[nodiscard]] Variable log_softmax(std::int64_t dim) const;
  [[nodiscard]] Variable masked_fill(const Variable& mask, Scalar value) const;
  [[nodiscard]] Variable clamp(std::optional<Scalar> min, std::optional<Scalar> max = {}) const;
  [[nodiscard]] Variable clamp(const Variable& min, const Variable& max = {}) const;
  [[nodiscard]] Variable max() const;
  [[nodiscard]] ValuesAndIndices max(std::int64_t dim) const;
  [[nodiscard]] ValuesAndIndices max(std::int64_t dim, const ExtremeOptions& options) const;
  [[nodiscard]] Variable min() const;
  [[nodiscard]] ValuesAndIndices min(std::int64_t dim) const;
  [[nodiscard]] ValuesAndIndices min(std::int64_t dim, const ExtremeOptions& options) const;
  [[nodiscard]] Variable any() const;
  [[nodiscard]] Variable any(const Dims& dims) const;
  [[nodiscard]] Variable any(const Dims& dims, const ReduceOptions& options) const;
  [[nodiscard]] Variable all() const;
  [[nodiscard]] Variable all(const Dims& dims) const;
  [[nodiscard]] Variable all(const Dims& dims, const ReduceOptions& options) const;
  [[nodiscard]] Variable gather(std::int64_t dim, const Variable& index) const;
  [[nodiscard]] ValuesAndIndices topk(std::int64_t k, std::int64_t dim = -1) const;
  [[nodiscard]] ValuesAndIndices topk(std::int64_t k, std::int64_t dim,
                                      const TopkOptions& options) const;
  [[nodiscard]] Variable cumsum(std::int64_t dim) const;
  [[nodiscard]] Variable cumsum(std::int64_t dim, const CumsumOptions& options) const;
  [[nodiscard]] std::vector<Variable> chunk(std::int64_t chunks, std::int64_t dim = 0) const;
  [[nodiscard]] std::vector<Variable> split(std::int64_t size, std::int64_t dim = 0) const;
  [[nodiscard]] std::vector<Variable> split(const std::vector<std::int64_t>& sizes,
                                            std::int64_t dim = 0) const;
  [[nodiscard]] Variable repeat(const Shape& repeats) const;
  /// A number here would be taken for a dimension: write `maximum(x, 0.5)`.
  void max(std::floating_point auto number) const = delete;
  void min(std::floating_point auto number) const = delete;

  /// For Ember's own layers. Throws if the Variable is undefined.
  [[nodiscard]] detail::State& state() const {
    if (!state_) refuse_undefined();
    return *state_;
  }

 private:
  [[noreturn]] static void refuse_undefined();
  [[nodiscard]] Scalar only_element() const;
  [[nodiscard]] detail::Tensor host_elements(DType dtype) const;
  [[nodiscard]] const detail::Tensor& raw_elements(const char* operation, DType dtype,
                                                   bool contiguous) const;
  HookHandle add_hook(std::function<Variable(const Variable&)> hook) const;

  detail::Ref<detail::State> state_;
};

/// Several arguments or results.
using Variables = std::vector<Variable>;

/// The elements, with the middle of a large tensor left out, then shape, dtype and gradient state.
[[nodiscard]] std::string to_string(const Variable& variable);
/// Prints `to_string`.
std::ostream& operator<<(std::ostream& stream, const Variable& variable);

namespace detail {

[[nodiscard]] inline const Value& value_of(const Variable& variable) {
  State& state = variable.state();
  if (capture_listener != nullptr) report_variable(state);
  return state.value;
}

/// Undefined for an undefined Variable.
[[nodiscard]] inline Tensor tensor_or_none(const Variable& variable) {
  return variable.defined() ? value_of(variable).tensor : Tensor();
}

[[noreturn]] void refuse_as_dense(const char* operation, const Variable& variable);

/// The elements of an operation's argument, which must be defined and dense.
[[nodiscard]] inline const Tensor& dense(const char* operation, const Variable& variable) {
  if (!variable.defined() || variable.is_sparse()) refuse_as_dense(operation, variable);
  return value_of(variable).tensor;
}

/// The value of a one-element Variable, for the library's own checks: see `read_scalar`.
[[nodiscard]] bool holds(const Variable& condition);

/// Refuses two tensors on different devices.
void check_same_device(const char* operation, const Tensor& a, const Tensor& b);

}  // namespace detail
}  // namespace ember
