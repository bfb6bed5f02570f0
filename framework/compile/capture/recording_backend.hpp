#pragma once

#include "framework/compile/capture/recording.hpp"
#include "framework/compile/program/kernel_steps.hpp"

namespace ember::detail::compiler {

/// What a capture must know of kernels whose writes depend on the data.
class TableWatcher {
 public:
  /// Whether the tape may hold this table, so that backward would notice a change.
  [[nodiscard]] virtual bool may_be_saved(const Tensor& table) const = 0;
  /// The caller is about to bump its version, which the step does itself in a replay.
  virtual void on_renormalised(const Tensor& table) = 0;

 protected:
  ~TableWatcher() = default;
};

/// Runs each kernel on a real back end, and adds it to a recording.
class RecordingBackend final : public Backend {
 public:
  RecordingBackend(Backend& real, Recording& recording, TableWatcher& tables)
      : real_(real), recording_(recording), tables_(tables) {}

#include "framework/backend/runtime/overrides-inl.hpp"

  void pad(const PadPlan& plan, const Tensor& from, const Tensor& to) override;
  Scalar read(const Tensor& tensor) override;
  void add_by_id(const DeferredGradient& gradient, const Tensor& table) override;
  std::optional<TableRows> renormalise(const MaxNorm& plan, const Tensor& ids,
                                       const Tensor& table) override;
  void sparse_matmul(const Tensor& indices, const Tensor& values, const Tensor& b,
                     const Tensor& out) override;
  void sampled_matmul(const Tensor& indices, const Tensor& a, const Tensor& b,
                      const Tensor& out) override;
  void update_all(std::span<const ParameterUpdate> updates) override;
  void norm_all(std::span<const Tensor> tensors, double order, const Tensor& out) override;
  void scale_all(std::span<const Tensor> from, const Tensor& factor,
                 std::span<const Tensor> to) override;
  void clamp_all(std::span<const Tensor> from, double limit, std::span<const Tensor> to) override;

 private:
  template <auto method>
  using Accesses = std::array<Access, Call<method>::arity>;

  void run(std::unique_ptr<Step> step);
  template <auto method, class... Arguments>
  void run(const char* name, const Accesses<method>& access, const Arguments&... arguments);
  template <auto method, class... Arguments>
  auto guard(const char* name, const Arguments&... arguments);

  Backend& real_;
  Recording& recording_;
  TableWatcher& tables_;
};

}  // namespace ember::detail::compiler
