#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "framework/core/random.hpp"
#include "framework/io/checkpoint/load_plan.hpp"
#include "framework/io/state_dict.hpp"
#include "framework/ops/creation.hpp"

namespace ember::detail {

// Each kind of part has a `state_of` and a `restore`. A plain value has the one key "".

template <class T>
concept Stateful = requires(T& object, const StateDict& state) {
  { std::as_const(object).state_dict() } -> std::convertible_to<StateDict>;
  object.load_state_dict(state);
};
template <Stateful T>
StateDict state_of(const T& object) {
  return object.state_dict();
}
template <Stateful T>
void restore(T& object, const StateDict& state) {
  object.load_state_dict(state);
}

template <class T>
concept PlainNumber = std::is_arithmetic_v<T> || std::is_enum_v<T>;

/// Numbers are stored as float64 or int64; an unsigned 64-bit one as the int64 with its bits.
template <PlainNumber T>
using StoredNumber = std::conditional_t<std::floating_point<T>, double, std::int64_t>;

/// The one value of a plain part. Refuses another dtype or number of dimensions.
[[nodiscard]] const Variable& plain_value(const StateDict& state, DType dtype, int dim);
[[noreturn]] void refuse_stored_number(std::int64_t number);

template <PlainNumber T>
T from_stored(StoredNumber<T> stored) {
  if constexpr (std::is_enum_v<T>) {
    return static_cast<T>(from_stored<std::underlying_type_t<T>>(stored));
  } else {
    const auto number = static_cast<T>(stored);
    if constexpr (std::integral<T>) {
      if (static_cast<std::int64_t>(number) != stored) refuse_stored_number(stored);
    }
    return number;
  }
}

template <PlainNumber T>
StateDict state_of(const T& number) {
  return {{"", from_values({static_cast<StoredNumber<T>>(number)}, Shape())}};
}
template <PlainNumber T>
void restore(T& number, const StateDict& state) {
  using Stored = StoredNumber<T>;
  number = from_stored<T>(plain_value(state, dtype_of<Stored>, 0).template item<Stored>());
}

template <PlainNumber T>
StateDict state_of(const std::vector<T>& numbers) {
  std::vector<StoredNumber<T>> stored;
  stored.reserve(numbers.size());
  for (const T number : numbers) stored.push_back(static_cast<StoredNumber<T>>(number));
  return {{"", from_values(stored)}};
}
template <PlainNumber T>
void restore(std::vector<T>& numbers, const StateDict& state) {
  using Stored = StoredNumber<T>;
  std::vector<T> loaded;
  for (const Stored stored : plain_value(state, dtype_of<Stored>, 1).template to_vector<Stored>())
    loaded.push_back(from_stored<T>(stored));
  numbers = std::move(loaded);
}

[[nodiscard]] StateDict state_of(const std::string& text);
void restore(std::string& text, const StateDict& state);
[[nodiscard]] StateDict state_of(const std::vector<std::string>& texts);
void restore(std::vector<std::string>& texts, const StateDict& state);
[[nodiscard]] StateDict state_of(const Generator& generator);
void restore(Generator& generator, const StateDict& state);
[[nodiscard]] StateDict state_of(const Variable& variable);
void restore(Variable& variable, const StateDict& state);
[[nodiscard]] StateDict state_of(const StateDict& variables);
void restore(StateDict& variables, const StateDict& state);

template <class T>
concept Savable =
    requires(std::remove_cvref_t<T>& object, const StateDict& state) { restore(object, state); };

/// Reaches the private `plan_load` of Ember's own types. A derived type with a `load_state_dict` of
/// its own counts as the user's.
struct LoadAccess {
  template <class Class, class Load, class Plan>
  static void of_one_class(Load Class::*, Plan Class::*);

  /// Whether it has tensors to fill, or else no more than a position.
  template <class T>
  static constexpr bool has_tensors = requires { T::loads_tensors; };

  template <class T>
  static auto plan(T& object, const StateDict& state, const TensorSource& source)
      -> decltype(of_one_class(&T::load_state_dict, &T::plan_load), LoadPlan()) {
    return object.plan_load(state, source);
  }
  static LoadPlan plan(Variable& variable, const StateDict& state, const TensorSource& source);
};

/// How a part loads. The first two load at once, and can be undone. The others have a plan.
enum class Loading : std::uint8_t { plain, custom, tensors, position };

struct PartAccess;

/// A copy whose values share no elements with it.
[[nodiscard]] StateDict cloned(StateDict state);

}  // namespace ember::detail

namespace ember::io {

/// Something to save or load, under a name without dots. It may be:
/// - anything with `state_dict()`, and a `load_state_dict()` that changes nothing when it throws;
/// - a `Generator`, a `StateDict`, or a `Variable`, which is loaded in place if it is defined;
/// - a number, an enum, a `std::string`, or a vector of one of those.
///
/// It refers to the object, which must outlive it. A const object or a temporary can only be saved.
class Part {
 public:
  template <detail::Savable T>
  Part(std::string name, T&& object) : name_(std::move(name)) {
    using Object = std::remove_cvref_t<T>;
    save_ = [](const void* held) { return detail::state_of(*static_cast<const Object*>(held)); };
    if constexpr (std::is_lvalue_reference_v<T>) {
      object_ = std::addressof(object);
    } else {
      owned_ = std::make_shared<const Object>(std::forward<T>(object));
      object_ = owned_.get();
    }
    if constexpr (std::same_as<T, Object&>) loader_ = &loader_for<Object>;
  }

  /// What stands before its keys.
  [[nodiscard]] const std::string& name() const& { return name_; }
  [[nodiscard]] std::string name() && { return name_; }
  /// The object's state, without the part's name before its keys.
  [[nodiscard]] StateDict save() const { return save_(object_); }
  /// Restores the object from such a state.
  void load(const StateDict& state) const;

 private:
  friend detail::PartAccess;
  using Loading = detail::Loading;

  struct Loader {
    [[nodiscard]] virtual Loading loading(void* object) const = 0;
    virtual void load(void* object, const StateDict& state) const = 0;
    [[nodiscard]] virtual std::function<void()> snapshot(void* object) const = 0;
    [[nodiscard]] virtual detail::LoadPlan plan(void* object, const StateDict& state,
                                                const detail::TensorSource& source) const = 0;

   protected:
    ~Loader() = default;
  };

  template <class T>
  struct LoaderOf final : Loader {
    static constexpr bool plans = requires(T& object, const detail::TensorSource& source) {
      detail::LoadAccess::plan(object, {}, source);
    };

    [[nodiscard]] Loading loading([[maybe_unused]] void* object) const override {
      if constexpr (std::derived_from<T, Variable>)
        return static_cast<T*>(object)->defined() ? Loading::tensors : Loading::plain;
      if (plans) return detail::LoadAccess::has_tensors<T> ? Loading::tensors : Loading::position;
      return detail::Stateful<T> ? Loading::custom : Loading::plain;
    }
    void load(void* object, const StateDict& state) const override {
      detail::restore(*static_cast<T*>(object), state);
    }
    [[nodiscard]] std::function<void()> snapshot(void* object) const override {
      T* const typed = static_cast<T*>(object);
      if constexpr (detail::Stateful<T> || !std::copyable<T>) {
        return [typed, old = detail::cloned(detail::state_of(*typed))] {
          detail::restore(*typed, old);
        };
      } else {
        return [typed, old = *typed] { *typed = old; };
      }
    }
    [[nodiscard]] detail::LoadPlan plan(
        [[maybe_unused]] void* object, [[maybe_unused]] const StateDict& state,
        [[maybe_unused]] const detail::TensorSource& source) const override {
      if constexpr (plans) return detail::LoadAccess::plan(*static_cast<T*>(object), state, source);
      return {};
    }
  };

  template <class T>
  static constexpr LoaderOf<T> loader_for{};

  /// Refuses an object that can only be saved.
  [[nodiscard]] const Loader& loader() const;

  std::string name_;
  const void* object_ = nullptr;
  std::shared_ptr<const void> owned_;
  StateDict (*save_)(const void*) = nullptr;
  const Loader* loader_ = nullptr;
};

/// Such as `{{"model", model}, {"epoch", epoch}}`.
using Parts = std::vector<Part>;

/// The states of all parts, with each one's name before its keys. It is the short way to write a
/// `state_dict()`: `return io::pack({{"epoch", epoch_}, {"order", generator_}});`
[[nodiscard]] StateDict pack(const Parts& parts);
/// Loads every part from such a state. If any part does not fit, or a key belongs to none, it
/// throws and changes none of them.
void unpack(const Parts& parts, StateDict state);

}  // namespace ember::io
