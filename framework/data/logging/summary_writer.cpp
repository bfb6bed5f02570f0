// TensorBoard's files are TFRecords of `Event` protocol buffers. Scalars need so few of their
// fields that writing those is shorter than linking protobuf.

#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <string_view>

#include "framework/core/fail.hpp"
#include "framework/core/valid_utf8.hpp"
#include "framework/data/logging/log_file.hpp"
#include "framework/data/logs.hpp"
#include "framework/io/detail/file.hpp"

namespace ember::data {
namespace {

template <class Word>
std::string little_endian(Word word) {
  std::string bytes;
  detail::append_little_endian(bytes, word, sizeof(Word));
  return bytes;
}

/// A protocol buffer, built field by field.
class Message {
 public:
  Message& integer(int field, std::int64_t value) { return key(field, 0).varint(value); }
  Message& float64(int field, double value) {
    return key(field, 1).raw(little_endian(std::bit_cast<std::uint64_t>(value)));
  }
  Message& text(int field, std::string_view value) {
    return key(field, 2).varint(value.size()).raw(value);
  }
  Message& message(int field, const Message& value) { return text(field, value.bytes_); }
  Message& float32(int field, float value) {
    return key(field, 5).raw(little_endian(std::bit_cast<std::uint32_t>(value)));
  }

  [[nodiscard]] const std::string& bytes() const { return bytes_; }

 private:
  Message& key(int field, int wire_type) { return varint(field * 8 + wire_type); }
  Message& varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
    return *this;
  }
  Message& raw(std::string_view more) {
    bytes_ += more;
    return *this;
  }

  std::string bytes_;
};

// The numbers of the fields, from TensorBoard's event.proto and summary.proto.
constexpr int event_wall_time = 1;
constexpr int event_step = 2;
constexpr int event_file_version = 3;
constexpr int event_summary = 5;
constexpr int event_session_log = 7;
constexpr int summary_value = 1;
constexpr int value_tag = 1;
constexpr int value_simple_value = 2;
constexpr int session_status = 1;
constexpr int status_start = 1;

/// CRC-32C, masked as TFRecords have it.
std::string checksum(std::string_view bytes) {
  static constexpr auto table = [] {
    std::array<std::uint32_t, 256> remainders{};
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t crc = byte;
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82F63B78);
      remainders[byte] = crc;
    }
    return remainders;
  }();
  std::uint32_t crc = ~0U;
  for (const char byte : bytes) crc = (crc >> 8) ^ table[(crc ^ byte) & 0xFF];
  return little_endian(std::rotr(~crc, 15) + 0xA282EAD8);
}

std::string record_of(const Message& event) {
  const std::string length = little_endian<std::uint64_t>(event.bytes().size());
  return length + checksum(length) + event.bytes() + checksum(event.bytes());
}

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

Message event_at(std::int64_t step) {
  return Message().float64(event_wall_time, seconds_now()).integer(event_step, step);
}

/// TensorBoard reads a folder's files in the order of their names.
std::string new_file_name() {
  static std::atomic<int> count = 0;
  return fmt::format("events.out.tfevents.{:.6f}.{}.{}", seconds_now(), getpid(), count++);
}

}  // namespace

SummaryWriter::SummaryWriter(const std::string& log_dir, const LogOptions& options) {
  if (log_dir.empty()) fail("SummaryWriter: expected the name of a folder, but it is empty");
  file_ = std::make_shared<detail::LogFile>("SummaryWriter", log_dir + "/" + new_file_name());
  file_->append(record_of(event_at(0).text(event_file_version, "brain.Event:2")));
  if (options.purge_step) {
    const std::string restart =
        record_of(event_at(*options.purge_step)
                      .message(event_session_log, Message().integer(session_status, status_start)));
    file_->append(restart + restart);  // TensorBoard purges nothing at the first start that it sees
  }
}

void SummaryWriter::add_scalar(const std::string& tag, double value, std::int64_t step) {
  write(step, {{tag, value}});
}

void SummaryWriter::write(std::int64_t step, const Scalars& values) {
  Message summary;
  for (const auto& [tag, value] : values) {
    summary.message(summary_value, Message()
                                       .text(value_tag, detail::valid_utf8(tag))
                                       .float32(value_simple_value, static_cast<float>(value)));
  }
  file_->append(record_of(event_at(step).message(event_summary, summary)));
}

}  // namespace ember::data
