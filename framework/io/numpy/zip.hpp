#pragma once

// Zip archives as npz needs them: stored and deflated members, of any size.

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "framework/core/function_ref.hpp"
#include "framework/io/detail/file.hpp"

namespace ember::detail {

/// What an archive starts with, if it has members and if it has none.
inline constexpr std::string_view zip_local_header = "PK\3\4";
inline constexpr std::string_view zip_end_record = "PK\5\6";

/// zlib counts in 32 bits.
inline constexpr std::int64_t zlib_piece = 1 << 30;

/// Gives the next bytes of a stream.
using ReadBytes = FunctionRef<void(std::byte* into, std::int64_t count)>;

/// Calls `consume` for each wanted member. It must read all `size` bytes, and may allocate that
/// many: a member that claims to expand greatly is first made to prove it.
void read_zip(const InputFile& file, FunctionRef<bool(std::string_view name)> is_wanted,
              FunctionRef<void(const std::string& name, std::int64_t size, ReadBytes)> consume);

/// Writes an archive, which appears at `commit`.
class ZipWriter {
 public:
  explicit ZipWriter(const std::string& path) : file_(path) {}

  /// A member made of these pieces.
  void add(const std::string& name, std::initializer_list<std::string_view> pieces, bool deflate);
  void commit();

 private:
  AtomicFile file_;
  std::string directory_;
  std::int64_t count_ = 0;
};

}  // namespace ember::detail
