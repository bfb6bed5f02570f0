#include "framework/data/logging/progress_text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace ember::detail {
namespace {

constexpr int widest_bar = 30;
constexpr int narrowest_bar = 5;
/// Room for the rate and the time, so that the bar keeps its width while their digits change.
constexpr int timing_width = 22;

bool has_total(const ProgressStatus& status) { return status.total != INT64_MAX; }

/// How many of `parts` equal parts of the loop are complete.
int parts_done(const ProgressStatus& status, int parts) {
  if (status.done >= status.total) return parts;
  const double share = static_cast<double>(status.done) * parts / static_cast<double>(status.total);
  return std::min(static_cast<int>(share), parts - 1);
}

std::string duration(double seconds) {
  if (seconds < 59.95) return fmt::format("{:.1f}s", seconds);
  const double minutes = std::floor(std::round(seconds) / 60);
  if (minutes < 60)
    return fmt::format("{:.0f}m{:02.0f}s", minutes, std::round(seconds) - 60 * minutes);
  return fmt::format("{:.0f}h{:02.0f}m", std::floor(minutes / 60), std::fmod(minutes, 60));
}

std::string rate(double per_second) {
  if (per_second < 1) return duration(1 / per_second) + " each";
  return fmt::format("{:.{}f}/s", per_second, per_second < 100 ? 1 : 0);
}

std::string timing(const ProgressStatus& status) {
  if (status.done == status.initial || status.seconds <= 0) return "";
  const double per_second = static_cast<double>(status.done - status.initial) / status.seconds;
  const std::int64_t left = status.total - status.done;
  const std::string time = status.finished || left <= 0 || !has_total(status)
                               ? "in " + duration(status.seconds)
                               : duration(static_cast<double>(left) / per_second) + " left";
  return "  " + rate(per_second) + "  " + time;
}

std::string counts(const ProgressStatus& status) {
  std::string text = !has_total(status)
                         ? fmt::format(" {}", status.done)
                         : fmt::format(" {:3}%  {:{}}/{}", parts_done(status, 100), status.done,
                                       std::to_string(status.total).size(), status.total);
  for (const auto& [name, value] : status.values) {
    const bool plain = value == 0 || (std::abs(value) >= 1e-3 && std::abs(value) < 1e5);
    text += fmt::format(fmt::runtime(plain ? "  {} {:.4f}" : "  {} {:.2e}"), name, value);
  }
  return text;
}

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U; }

int characters(const std::string& text) {
  return static_cast<int>(std::ranges::count_if(text, starts_character));
}

std::string cut_to(std::string text, int columns) {
  int seen = 0;
  const auto is_beyond = [&](char byte) { return starts_character(byte) && ++seen > columns; };
  text.erase(std::ranges::find_if(text, is_beyond), text.end());
  return text;
}

}  // namespace

std::string progress_line(const ProgressStatus& status) {
  return status.label + ":" + counts(status) + timing(status);
}

std::string progress_bar(const ProgressStatus& status, int columns, bool unicode) {
  const std::string numbers = counts(status);
  const int room = columns - characters(status.label) - 1 - characters(numbers) - timing_width;
  if (room < narrowest_bar || !has_total(status)) return cut_to(progress_line(status), columns);

  const int width = std::min(room, widest_bar);
  const int filled = parts_done(status, width);
  std::string bar;
  for (int cell = 0; cell < width; ++cell) {
    bar += cell < filled ? (unicode ? "█" : "#") : (unicode ? "░" : ".");
  }
  return cut_to(status.label + " " + bar + numbers + timing(status), columns);
}

}  // namespace ember::detail
