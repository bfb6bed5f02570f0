#include <cmath>
#include <set>

#include "tests/data/files.hpp"
#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;
using namespace std::string_literals;

TEST_CASE("metrics are weighted means, which go on after a resume") {
  data::Metrics metrics;
  metrics.add("loss", 1, 3);
  metrics.add("loss", 5);
  metrics.add("loss", NAN, 0);
  metrics.add("accuracy", 0.5);
  CHECK(metrics.means() == data::Scalars{{"accuracy", 0.5}, {"loss", 2}});

  data::Metrics resumed;
  resumed.add("other", 1);
  resumed.load_state_dict(metrics.state_dict());
  resumed.add("loss", 4, 4);
  CHECK(resumed.mean("loss") == 3);
  CHECK_REFUSED(resumed.mean("other"), "nothing was added under the name \"other\"");
  CHECK_REFUSED(resumed.add("loss", 1, -1), "a weight of 0 or more");
  CHECK_REFUSED(resumed.load_state_dict({{"loss", ones({3})}}), "its shape is [3]");
  CHECK(resumed.mean("loss") == 3);
  resumed.reset();
  CHECK(resumed.means().empty());
}

TEST_CASE("a CSV log has each row on disk at once, with exact numbers") {
  const Folder folder;
  const std::string path = folder / "runs/first/log.csv";
  data::CsvLog log(path, {"loss", "top \"1\", %"});
  log.write(0, {{"loss", 0.1 + 0.2}});
  log.write(1, {{"top \"1\", %", 50}, {"loss", NAN}});
  CHECK_REFUSED(log.write(2, {{"loss", 1}, {"lost", 1}}), "\"lost\" is none of the columns");
  CHECK(contents(path) == "step,loss,\"top \"\"1\"\", %\"\n0,0.30000000000000004,\n1,nan,50\n");

  CHECK_REFUSED(data::CsvLog(path, {"loss"}), "its first line is not \"step,loss\"");
  CHECK_REFUSED(data::CsvLog(folder / "other.csv", {"step"}), "two columns named \"step\"");
  CHECK_REFUSED(data::CsvLog(folder / "runs", {"loss"}), "Is a directory");
  CHECK_REFUSED(data::CsvLog("/dev/full", {"loss"}), "No space left");
}

TEST_CASE("a resumed CSV log drops a torn row and the steps that will be repeated") {
  const Folder folder;
  const std::string path = folder / "log.csv";
  const auto resumed = [&](const std::string& before, const data::LogOptions& options) {
    put(path, before);
    data::CsvLog(path, {"loss"}, options).write(2, {{"loss", 9}});
    return contents(path);
  };
  const std::string killed = "step,loss\n1,5\n2,6\n3,7\n1";
  CHECK(resumed(killed, {.purge_step = 2}) == "step,loss\n1,5\n2,9\n");
  CHECK(resumed(killed, {.purge_step = 0}) == "step,loss\n2,9\n");
  CHECK(resumed(killed, {}) == "step,loss\n1,5\n2,6\n3,7\n2,9\n");
  CHECK(resumed("step,l", {}) == "step,loss\n2,9\n");
}

TEST_CASE("a cell is no formula, opens no quote, and is UTF-8") {
  for (const char* text : {"=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "＝1", "'=1", "-inf"})
    CHECK(data::csv_cell(text) == "'"s + text);
  for (const char* text : {"", "a=b", "-1", "+0.5", "-", "'tis", "größe", "a;b", "a;-1;b"})
    CHECK(data::csv_cell(text) == text);
  CHECK(data::csv_cell("\"open") == R"("""open")");
  CHECK(data::csv_cell("=F(\"a\",1)") == R"x("'=F(""a"",1)")x");
  CHECK(data::csv_cell("\t=1") == "\"'\t=1\"");
  CHECK(data::csv_cell("a;=1") == "\"a;=1\"");
  CHECK(data::csv_cell("a, b", '\t') == "a, b");
  CHECK(data::csv_cell("a\tb", '\t') == "\"a\tb\"");
  CHECK(data::csv_cell("caf\xE9 \xED\xA0\x80 é\xC3") == R"(caf\xe9 \xed\xa0\x80 é\xc3)");
}

TEST_CASE("a CSV log's names stay text, and a log with unguarded names still grows") {
  const Folder folder;
  const std::string path = folder / "log.csv";
  const auto grown = [&](const std::string& before) {
    put(path, before);
    data::CsvLog(path, {"=1+1", "\xE9,"}, {.purge_step = 2}).write(2, {{"=1+1", 9}});
    return contents(path);
  };
  const std::string old_header = "step,=1+1,\"\xE9,\"\n";
  const std::string header = "step,'=1+1,\"\\xe9,\"\n";
  CHECK(grown(old_header + "1,5,6\n2,7,8\n") == old_header + "1,5,6\n2,9,\n");
  CHECK(grown("") == header + "2,9,\n");
  CHECK(grown("step,=1") == header + "2,9,\n");
  CHECK(grown(header + "1,5,6\n") == header + "1,5,6\n2,9,\n");
  CHECK(data::read_table(path, {.columns = {"=1+1"}}).numbers("=1+1") == Numbers{5, 9});
}

TEST_CASE("a summary writer spells out the bytes of a tag that are not UTF-8") {
  const Folder folder;
  data::SummaryWriter(folder / "run").write(0, {{"caf\xE9", 1}, {"café", 2}});
  const std::string events = contents(std::filesystem::directory_iterator(folder / "run")->path());
  CHECK(events.find("\x0A\x07"
                    "caf\\xe9\x15") != std::string::npos);
  CHECK(events.find("\x0A\x05"
                    "café\x15") != std::string::npos);
}

TEST_CASE("a summary writer frames its events as TensorBoard expects, in a new file each time") {
  const Folder folder;
  data::SummaryWriter(folder / "run").add_scalar("loss", 1.5, 300);
  const data::SummaryWriter resumed(folder / "run", {.purge_step = 7});
  const std::set<std::filesystem::path> files(std::filesystem::directory_iterator(folder / "run"),
                                              {});
  REQUIRE(files.size() == 2);
  CHECK(files.begin()->filename().string().starts_with("events.out.tfevents."));

  const std::string first = contents(*files.begin());
  CHECK(first.find("\x1A\x0D"
                   "brain.Event:2") == 23);
  CHECK(first.find("\x10\xAC\x02\x2A\x0D\x0A\x0B\x0A\x04loss\x15\0\0\xC0\x3F"s) == 63);
  CHECK(first.substr(0, 12) ==
        "\x1A\0\0\0\0\0\0\0\x12\x9B\xD8\x2D"s);  // the length, and its checksum
  CHECK(contents(*files.rbegin()).find("\x10\x07\x3A\x02\x08\x01") != std::string::npos);
  CHECK_REFUSED(data::SummaryWriter(files.begin()->string()), "Not a directory");
}
