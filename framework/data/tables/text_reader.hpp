#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "framework/data/loading/input_stream.hpp"

namespace ember::detail {

/// The text that `read_text` gives, in pieces of whole lines.
class TextReader {
 public:
  /// A piece is made of about `piece` bytes of the file.
  TextReader(const char* operation, const std::string& path, const std::string& encoding,
             std::size_t piece = 1 << 18);

  /// The next piece, or nothing at the end.
  [[nodiscard]] std::string next();
  [[nodiscard]] bool has_ended() const { return has_ended_; }

 private:
  std::string read_bytes();
  void decode(std::string bytes);
  void detect(std::string_view bytes);
  void convert_from(const std::string& encoding);
  std::string converted(std::string& bytes);
  [[nodiscard]] std::string encoding_of(std::string_view bytes) const;
  /// Throws an error about the line that follows `before`, the start of the piece in hand.
  [[noreturn]] void refuse_after(std::string_view before, std::string_view cause) const;

  const char* operation_;
  std::string path_;
  InputStream file_;
  std::size_t piece_;
  std::string encoding_;
  std::unique_ptr<void, int (*)(void*)> converter_{nullptr, nullptr};
  bool is_settled_ = false;  ///< no later piece has a say in the encoding
  bool is_at_start_ = true;
  bool has_ended_ = false;
  std::string bytes_;      ///< read, and not yet decoded
  std::string text_;       ///< decoded, and not yet handed out
  std::int64_t line_ = 1;  ///< at which that starts
};

}  // namespace ember::detail
