#pragma once

// The steps that passes look into. Each is one call of the back end.

#include <array>
#include <tuple>
#include <utility>
#include <vector>

#include "framework/backend/fuser.hpp"
#include "framework/compile/program/step.hpp"

namespace ember::detail::compiler {

template <class Argument>
struct Owning {
  using type = Argument;
  static Argument from(const Argument& argument) { return argument; }
};

template <class Element>
struct Owning<std::span<const Element>> {
  using type = std::vector<Element>;
  static type from(std::span<const Element> elements) { return {elements.begin(), elements.end()}; }
};

template <auto method>
class Call;

template <class Result, class... Arguments, Result (Backend::*method)(Arguments...)>
class Call<method> : public Step {
 public:
  static constexpr std::size_t arity = sizeof...(Arguments);

  Call(const char* name, Backend& device, const std::array<Access, arity>& access,
       Arguments... given)
      : Step(name),
        arguments(Owning<std::remove_cvref_t<Arguments>>::from(given)...),
        backend(device),
        access_(access) {}

  void visit(OperandVisitor& visitor) override {
    std::size_t i = 0;
    std::apply([&](auto&... each) { (visitor(access_[i++], each), ...); }, arguments);
  }

  bool run() override {
    (void)call();
    return true;
  }

  Result call() {
    return std::apply([this](const auto&... each) { return (backend.*method)(each...); },
                      arguments);
  }

  std::tuple<typename Owning<std::remove_cvref_t<Arguments>>::type...> arguments;
  Backend& backend;

 private:
  std::array<Access, arity> access_;
};

/// `Backend::map`, and `copy` within a device.
class MapStep final : public Step {
 public:
  MapStep(Backend& backend, Map map, DType compute, std::span<const MapInput> inputs,
          const Tensor& out);

  void visit(OperandVisitor& visitor) override;
  bool run() override;

  Chain::Link link;

 private:
  Backend& backend_;
};

class ConvolveStep final : public Step {
 public:
  ConvolveStep(Backend& backend, FusedConvolution given)
      : Step("convolve"), call(std::move(given)), backend_(backend) {}

  void visit(OperandVisitor& visitor) override;
  bool run() override;
  [[nodiscard]] Tensor& result();

  FusedConvolution call;

 private:
  Backend& backend_;
};

void describe(OperandVisitor& visit, Access access, Chain::Link& link);

/// Its name in a printed program.
[[nodiscard]] const char* name_of(Map map);

}  // namespace ember::detail::compiler
