#pragma once

// Zip archives as npz and PyTorch files need them: stored and deflated members, of any size.

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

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

/// `torch.save` can be told to leave its checksums at zero.
enum class ZeroChecksum : bool { is_checked, means_none };

/// An open archive, whose directory is checked. The file must outlive it.
class ZipReader {
 public:
  explicit ZipReader(const InputFile& file, ZeroChecksum zero = ZeroChecksum::is_checked);
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;
  ~ZipReader();

  /// In the order in which the members lie in the file.
  [[nodiscard]] std::vector<std::string> names() const;
  /// Calls `consume` for the member at that position, and then verifies all of it. It may allocate
  /// `size` bytes: a member that claims to expand greatly is first made to prove it.
  void read(std::size_t position, FunctionRef<void(std::int64_t size, ReadBytes)> consume);

 private:
  struct Contents;
  std::unique_ptr<Contents> contents_;
};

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
