#pragma once

// A list of steps over buffers. The tensors of steps view stand-ins for the buffers, which a replay
// points at real memory, so kernels are called with the very arguments that they were given.

#include <cstdint>
#include <deque>
#include <unordered_map>
#include <vector>

#include "framework/compile/program/step.hpp"

namespace ember::detail::compiler {

struct Buffer {
  enum class Kind : std::uint8_t {
    temporary,  ///< lives within a call. Each overwriting of all of it makes another buffer.
    result,     ///< is allocated by each call, and outlives it
    constant,   ///< is kept by the program: literals, and what its setup computes
    captured,   ///< was there before, as a parameter is
    port,       ///< is given to each call: an input, or a gradient that it finds
    host,       ///< stands for an object such as a generator, to keep its steps in order
  };

  /// Whether the caller can see it even if the call is not completed.
  [[nodiscard]] bool is_external() const { return kind >= Kind::captured; }
  [[nodiscard]] std::int64_t bytes() const { return stand_in->bytes(); }
  /// Sets `memory` and `origin`, and points the stand-in there.
  void place(Ref<Storage> storage, std::int64_t first_byte = 0);

  Kind kind;
  int number;
  Ref<Storage> stand_in;
  Ref<Storage> memory = {};  ///< of a port or a result, only during a call
  std::int64_t origin = 0;
  std::size_t given = 0;      ///< of a port: the tensor of the call that it is
  std::uint64_t version = 0;  ///< of a captured one, when it was last looked at
  bool is_written = false;
  /// Nothing changed it during the captures or between them, so it pays to work ahead on it.
  bool is_steady = false;
};

struct Use {
  Buffer* buffer;
  Tensor* tensor;
  Access access;
  bool is_elementwise;

  [[nodiscard]] bool writes() const { return access != Access::read; }
};

class Program {
 public:
  Buffer& add_buffer(Buffer::Kind kind, std::int64_t bytes, Device device);
  [[nodiscard]] Buffer& buffer_of(const Tensor& tensor) const;
  [[nodiscard]] std::vector<Use> uses(Step& step) const;
  /// The tensor on real memory that a stand-in's tensor now stands for.
  [[nodiscard]] Tensor real(const Tensor& tensor) const;
  /// Whether it has the same elements from call to call, unless the setup is run again.
  [[nodiscard]] bool is_constant(const Tensor& tensor) const;

  std::deque<Buffer> buffers;
  Steps setup;  ///< computes constants from steady buffers
  Steps steps;

 private:
  std::unordered_map<const Storage*, Buffer*> by_stand_in_;
};

/// Whether the tensor is all of its storage, in any order of dimensions.
[[nodiscard]] bool covers_storage(const Tensor& tensor);

/// The number of steps up to the last guard.
[[nodiscard]] std::size_t guarded_steps(const Steps& steps);

}  // namespace ember::detail::compiler
