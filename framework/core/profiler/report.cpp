// What a Profiler makes of its events: totals, a table and a trace.

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <utility>

#include "framework/core/fail.hpp"
#include "framework/core/profiler.hpp"
#include "framework/core/profiler/size_text.hpp"
#include "framework/core/valid_utf8.hpp"

namespace ember {
namespace {

using detail::size_text;

/// One name's rows, side by side.
struct Line {
  std::string name;
  ProfileRow first = {};  ///< forward, or the region
  ProfileRow backward = {};

  [[nodiscard]] double seconds() const { return first.seconds + backward.seconds; }
};

void add_to(ProfileRow& total, const ProfileRow& row) {
  total.calls += row.calls;
  total.seconds += row.seconds;
  total.bytes += row.bytes;
}

void add_to(Line& line, const ProfileRow& row) {
  add_to(row.activity == Activity::backward ? line.backward : line.first, row);
}

void add_to(std::vector<Line>& lines, const ProfileRow& row) {
  const auto line = std::ranges::find(lines, row.name, &Line::name);
  add_to(line != lines.end() ? *line : lines.emplace_back(Line{row.name}), row);
}

template <class Milliseconds, class Calls>
std::string cells(const Milliseconds& milliseconds, const Calls& calls, const std::string& bytes) {
  return fmt::format(" {:>13} {:>8} {:>11}", milliseconds, calls, bytes);
}

std::string cells(const ProfileRow& row) {
  if (row.calls == 0) return cells("-", "-", "-");
  return cells(fmt::format("{:.3f}", row.seconds * 1e3), row.calls, size_text(row.bytes));
}

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : detail::valid_utf8(text)) {
    const auto code = static_cast<unsigned char>(letter);
    const bool is_plain = code >= ' ' && letter != '"' && letter != '\\';
    quoted += is_plain ? std::string(1, letter) : fmt::format("\\u{:04x}", code);
  }
  return quoted + '"';
}

std::string trace_entry(const detail::ProfileEvent& event) {
  constexpr std::array categories = {"forward", "backward", "region"};
  return fmt::format(
      R"({{"name":{},"cat":"{}","ph":"X","pid":1,"tid":{},"ts":{:.3f},"dur":{:.3f},)"
      R"("args":{{"bytes":{}}}}})",
      json_string(event.activity == Activity::backward ? event.name + " backward" : event.name),
      categories[static_cast<std::size_t>(event.activity)], event.thread,
      static_cast<double>(event.start) / 1e3, static_cast<double>(event.duration) / 1e3,
      event.bytes);
}

}  // namespace

std::string detail::size_text(std::int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array units = {"KiB", "MiB", "GiB", "TiB"};
  double size = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; size >= 1024 && unit + 1 < units.size(); ++unit) size /= 1024;
  return fmt::format("{:.1f} {}", size, units[unit]);
}

std::vector<ProfileRow> Profiler::rows() const {
  std::vector<ProfileRow> rows;
  std::map<std::pair<std::string, Activity>, std::size_t> positions;
  for (const detail::ProfileEvent& event : events()) {
    if (event.is_nested) continue;
    const auto [position, is_new] =
        positions.try_emplace({event.name, event.activity}, rows.size());
    if (is_new) rows.push_back({event.name, event.activity});
    add_to(rows[position->second],
           {{}, event.activity, 1, static_cast<double>(event.duration) / 1e9, event.bytes});
  }
  std::ranges::sort(rows, std::greater(), &ProfileRow::seconds);
  return rows;
}

void Profiler::save_chrome_trace(const std::string& path) const {
  std::ofstream file(path);
  file << R"({"traceEvents":[)";
  const char* separator = "\n";
  for (const detail::ProfileEvent& event : events())
    file << std::exchange(separator, ",\n") << trace_entry(event);
  file << "\n]}\n";
  file.close();
  if (!file) fail("save_chrome_trace: cannot write to \"{}\"", path);
}

std::string to_string(const Profiler& profiler) {
  std::vector<Line> operations;
  std::vector<Line> regions;
  Line total{"total"};
  std::size_t width = std::string_view("operation").size();
  for (const ProfileRow& row : profiler.rows()) {
    add_to(row.activity == Activity::region ? regions : operations, row);
    if (row.activity != Activity::region) add_to(total, row);
    width = std::max(width, row.name.size());
  }
  std::ranges::sort(operations, std::greater(), &Line::seconds);
  operations.push_back(total);

  const auto line = [width](const std::string& name, const std::string& rest) {
    return fmt::format("{:<{}}{}\n", name, width, rest);
  };
  std::string text = line("operation", cells("forward ms", "calls", "allocated") +
                                           cells("backward ms", "calls", "allocated"));
  for (const Line& each : operations)
    text += line(each.name, cells(each.first) + cells(each.backward));
  if (!regions.empty()) text += '\n' + line("region", cells("ms", "calls", "allocated"));
  for (const Line& each : regions) text += line(each.name, cells(each.first));
  return text;
}

std::ostream& operator<<(std::ostream& stream, const Profiler& profiler) {
  return stream << to_string(profiler);
}

}  // namespace ember
