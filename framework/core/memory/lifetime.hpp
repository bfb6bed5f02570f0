#pragma once

#include <memory>

namespace ember::detail {

/// A member by which others can tell whether its object is still there. A copy has a life of its
/// own.
class Lifetime {
 public:
  Lifetime() = default;
  Lifetime(const Lifetime& /*other*/) noexcept {}
  Lifetime(Lifetime&& other) noexcept { other.token_.reset(); }
  Lifetime& operator=(Lifetime /*other*/) noexcept {  // NOLINT(performance-*): copy or move
    token_.reset();
    return *this;
  }
  ~Lifetime() = default;

  /// It expires when the object is destroyed, moved from or assigned to.
  [[nodiscard]] std::weak_ptr<void> watch() {
    if (!token_) token_ = std::make_shared<bool>();
    return token_;
  }

 private:
  std::shared_ptr<void> token_;
};

}  // namespace ember::detail
