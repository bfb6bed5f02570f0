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
