#include "wordnet.hpp"

#include <array>
#include <charconv>
#include <fstream>
#include <string_view>

#include "framework/core/error.hpp"

namespace example::wordnet {
namespace {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r";
  if (text.find_first_not_of(blanks) == std::string_view::npos) return {};
  text.remove_prefix(text.find_first_not_of(blanks));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

/// The licence stands on indented lines, each with its number. An entry's offset has 8 digits.
bool is_licence(std::string_view line) {
  return line.starts_with("  ") && trimmed(line).find_first_not_of("0123456789") != 8;
}

/// A line is `offset category ... | definition`.
Definition parse(std::string_view line, const std::string& place) {
  const std::string_view fields = line.substr(line.find(' ') + 1);
  std::int64_t category = -1;
  const char* after = std::from_chars(fields.begin(), fields.end(), category).ptr;
  const std::size_t bar = line.find('|');
  if (bar == std::string_view::npos || category < 0 || category >= category_count ||
      after == fields.end() || *after != ' ') {
    throw ember::Error(place +
                       ": expected a WordNet entry, with a category from 00 to 44 as its second "
                       "field and a definition after '|'");
  }
  return {std::string(trimmed(line.substr(bar + 1))), category};
}

void read_file(const std::string& path, std::vector<Definition>& definitions) {
  std::ifstream file(path);
  if (!file) {
    throw ember::Error(
        "cannot open " + path +
        ".\nInstall WordNet with `sudo apt-get install wordnet-base`, or download WordNet 3.0 "
        "from\nhttps://wordnet.princeton.edu and name its dict folder with --data.");
  }
  const std::size_t before = definitions.size();
  std::int64_t number = 0;
  for (std::string line; std::getline(file, line);) {
    if (++number == 1 && line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);  // a byte-order mark
    const std::string_view entry = trimmed(line);
    if (entry.find('\r') != std::string_view::npos)
      throw ember::Error(path + " ends its lines with carriage returns; expected line feeds");
    if (!entry.empty() && !(definitions.size() == before && is_licence(line)))
      definitions.push_back(parse(entry, path + ", line " + std::to_string(number)));
  }
  if (file.bad()) throw ember::Error("cannot read " + path);
  if (definitions.size() == before) throw ember::Error(path + " holds no WordNet entries");
}

}  // namespace

std::vector<Definition> read(const std::string& folder) {
  std::vector<Definition> definitions;
  for (const char* part : {"noun", "verb", "adj", "adv"})
    read_file(folder + "/data." + part, definitions);
  return definitions;
}

std::string category_name(std::int64_t category) {
  static constexpr std::array<const char*, category_count> names{
      "adj.all",          "adj.pert",           "adv.all",
      "noun.Tops",        "noun.act",           "noun.animal",
      "noun.artifact",    "noun.attribute",     "noun.body",
      "noun.cognition",   "noun.communication", "noun.event",
      "noun.feeling",     "noun.food",          "noun.group",
      "noun.location",    "noun.motive",        "noun.object",
      "noun.person",      "noun.phenomenon",    "noun.plant",
      "noun.possession",  "noun.process",       "noun.quantity",
      "noun.relation",    "noun.shape",         "noun.state",
      "noun.substance",   "noun.time",          "verb.body",
      "verb.change",      "verb.cognition",     "verb.communication",
      "verb.competition", "verb.consumption",   "verb.contact",
      "verb.creation",    "verb.emotion",       "verb.motion",
      "verb.perception",  "verb.possession",    "verb.social",
      "verb.stative",     "verb.weather",       "adj.ppl"};
  return names.at(static_cast<std::size_t>(category));
}

}  // namespace example::wordnet
