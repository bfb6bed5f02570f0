#pragma once

// cuDNN's graph API in its C form, which needs no front end: everything is a descriptor that is
// given attributes and then finalised.

#include <type_traits>

#include "framework/backend/cuda/runtime/cudnn_graph.hpp"

namespace ember::detail::cuda {

class BackendDescriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit BackendDescriptor(cudnnBackendDescriptorType_t kind);

  /// `T` is the C type that `type` stands for.
  template <class T>
    requires std::is_scalar_v<T>
  void set(Name name, Type type, T value) const {
    set(name, type, 1, static_cast<const void*>(&value));
  }
  void set(Name name, Type type, std::int64_t count, const void* values) const;
  void set(Name name, const Shape& numbers) const;
  /// `other` must outlive this one.
  void set(Name name, const BackendDescriptor& other) const;

  [[nodiscard]] cudnnStatus_t finalize() const;
  /// The same, but false if cuDNN does not take these attributes. Other failures throw.
  [[nodiscard]] bool is_accepted() const;

  /// Returns how many values there are.
  std::int64_t get(Name name, Type type, std::int64_t room, void* values) const;

  [[nodiscard]] cudnnBackendDescriptor_t raw() const { return raw_.get(); }

 private:
  std::shared_ptr<void> raw_;
};

/// What an engine must not be or do.
struct EngineFilter {
  std::vector<cudnnBackendNumericalNote_t> barred_notes;
  bool bars_compilation;
};

/// A `PlanBuilder` for one operation. The plan keeps `parts`, which the operation refers to.
[[nodiscard]] std::optional<CudnnPlan> plan_operation(cudnnHandle_t handle,
                                                      const BackendDescriptor& operation,
                                                      std::vector<BackendDescriptor> parts,
                                                      const EngineFilter& filter,
                                                      std::int64_t room);

}  // namespace ember::detail::cuda
