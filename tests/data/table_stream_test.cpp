#include <string>
#include <vector>

#include "tests/data/files.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/warnings.hpp"

using namespace ember;
using namespace ember::test;
using namespace std::string_literals;

namespace {

/// All of a file, in one batch.
data::TableBatch whole_stream(const std::string& bytes, const data::TableStreamOptions& options) {
  const Folder folder;
  put(folder / "t.csv", bytes);
  data::DataLoader loader(data::TableStream(folder / "t.csv", options), {.batch_size = INT64_MAX});
  return *loader.begin();
}

std::string repeated(const std::string& text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

void check_streams_as_table(const std::string& bytes, data::TableOptions options = {}) {
  CAPTURE(bytes.substr(0, 80));
  const Folder folder;
  put(folder / "t.csv", bytes);
  const Warnings warnings;
  options.missing = -1;
  const data::Table table = data::read_table(folder / "t.csv", options);
  const std::string last = table.columns().back();
  const data::TableBatch batch = whole_stream(
      bytes,
      {.numeric = {{last}}, .text = table.columns(), .dtype = DType::float64, .table = options});
  REQUIRE(std::ssize(batch.lines) == table.size());
  CHECK(batch.lines.back() == table.line(table.size() - 1));
  CHECK((numbers(batch.numbers) == table.numbers(last)));
  for (std::size_t column = 0; column < batch.texts.size(); ++column)
    CHECK((batch.texts[column] == table.strings(table.columns()[column])));
}

}  // namespace

TEST_CASE("a table streams as bags of ids, numbers and texts") {
  const data::TableBatch batch = whole_stream(
      "User,genres,age,clicked\n7,Action| Comedy,31,True\n7.0,,NA,False\nann,Drama,2.5,1\n",
      {.categorical = {{"genres", 1000, '|'}, {"user", 500}},
       .numeric = {{"clicked"}, {"age", -1}},
       .text = {"user"}});
  const auto genre = [](const char* name) { return data::hash_id(name, 1000); };
  assert_close(batch.ids[0], ints({genre("Action"), genre("Comedy"), genre("Drama")}));
  assert_close(batch.offsets[0], ints({0, 2, 2}));
  assert_close(batch.ids[1],
               ints({data::hash_id(7, 500), data::hash_id(7, 500), data::hash_id("ann", 500)}));
  assert_close(batch.offsets[1], ints({0, 1, 2}));
  assert_close(batch.numbers, from_values<float>({1, 31, 0, -1, 1, 2.5}, {3, 2}));
  CHECK(batch.texts[0] == std::vector<std::string>{"7", "7.0", "ann"});
  CHECK(batch.lines == std::vector<std::int64_t>{2, 3, 4});
}

TEST_CASE("a stream gives the cells that read_table gives") {
  // The larger count spans several of the pieces in which a file is read.
  for (const int rows : {2, 30'000}) {
    check_streams_as_table("Title\n\na;x\n" + repeated("café;1,5\r\n;\r\n;2\r\n", rows));
    check_streams_as_table("a,x\n" + repeated("\"b\n\"\"c\"\"\",1.5\na,x\n", rows) + "a,");
    check_streams_as_table("a\tx\r" + repeated("\"open \"it\t1\r", rows));
    check_streams_as_table("a,x\n" + repeated("plain one,1\n", rows) + "caf\xE9,2\n");
    check_streams_as_table("a,x\n" + repeated("b,2\n", rows) + "Total," + std::to_string(2 * rows));
    check_streams_as_table("a,x\n" + repeated("b,2\n", rows) + "Total,1\n");
    check_streams_as_table("x\n" + repeated("1\n\"\"\n\n", rows), {.skip_blank_rows = false});
    check_streams_as_table(repeated("b|2\n", rows), {.header = false});
    check_streams_as_table(repeated("{\"a\": \"b\"}\n{\"x\": 2.5, \"a\": 1}\n", rows));
    check_streams_as_table(
        "\xFF\xFE"
        "a\0,\0x\0\n\0"s +
        repeated("\x3D\xD8\x0A\xDE,\0"
                 "1\0\r\0\n\0"s,
                 rows));
  }
  check_streams_as_table("a\tx\n\"" + repeated("a long cell\n", 60'000) + "\"\t1\nb\t2\n");
  check_streams_as_table(
      "\x1F\x8B\x08\x00\x00\x00\x00\x00\x02\x03\xAB\xE0\x32\xE7\x02\x00\x93\x9B\x8A\xF2\x04\x00\x00\x00"s);
}

TEST_CASE("a row that contradicts a stream's first 1,000 is an error with its line") {
  const data::TableStreamOptions x{.numeric = {{"x"}}};
  CHECK_REFUSED(whole_stream("a;x\n" + repeated("b;1\n", 1000) + "b;2.5\n", x),
                "t.csv, line 1002: expected a number with the decimal mark ','");
  CHECK(whole_stream("a;x\n" + repeated("b;1\n", 999) + "b;2.5\n", x).numbers[999].item<double>() ==
        2.5);
  CHECK_REFUSED(whole_stream("a,x\n" + repeated("b,1\n", 1000) + "b,\"1,234\"\n", x),
                "line 1002: \"1,234\" in column \"x\" may have decimals or thousands");
  CHECK_REFUSED(whole_stream("a,x\n" + repeated("b,1\n", 1000) + "b,c,1\nb,1\n", x),
                "t.csv, line 1002: expected 2 cells");
  CHECK_REFUSED(whole_stream("a\tx\n" + repeated("b\t1\n", 1000) + "\"b\t1\nb\t1\n", x),
                "line 1002: the quote that opens a cell is never closed. If quotes are text");
  const std::string plain = repeated("plain,1\n", 100'000);
  CHECK_REFUSED(whole_stream("é,x\n" + plain + "\xE9,1\n", x),
                "line 100002: this looks like Windows-1252");
  CHECK_REFUSED(whole_stream("\xE9,x\n" + plain + "é,1\n", x),
                "line 100002: this looks like UTF-8");
}

TEST_CASE("a stream refuses what it cannot read, and a file that has changed") {
  CHECK_REFUSED(whole_stream("a,b\n1,2\n", {.text = {"c"}}), "there is no column \"c\"");
  CHECK_REFUSED(whole_stream("a,b\n1,2\n", {.categorical = {{"a"}}}), "1 or more buckets");
  CHECK_REFUSED(whole_stream("a,b\n1,\n", {.numeric = {{"a", 0}, {"b"}}}), "an empty cell");
  CHECK_REFUSED(whole_stream("a\n1.5\n", {.numeric = {{"a"}}, .dtype = DType::int64}), "exactly");
  CHECK_REFUSED(data::TableStream("no/such/file"), "no/such/file: cannot open it");
  CHECK_REFUSED(data::TableStream("/dev/null"), "a pipe or a device");

  const Folder folder;
  put(folder / "t.csv", "a,b\n1,2\n3,4\n");
  data::DataLoader loader(data::TableStream{folder / "t.csv"});
  (void)loader.begin();
  put(folder / "t.csv", "b,a\n1,2\n3,4\n");
  data::DataLoader other(data::TableStream{folder / "t.csv"});
  CHECK_REFUSED(other.load_state_dict(loader.state_dict()), "a file that has changed");
  CHECK_REFUSED(loader.begin(), "t.csv has changed");
}

TEST_CASE("a table's stream resumes from a checkpoint" * doctest::test_suite("threads")) {
  const Folder folder;
  std::string file = "id\n";
  for (int row = 0; row < 3000; ++row) file += std::to_string(row) + "\n";
  put(folder / "t.csv", file);
  const data::TableStream stream(folder / "t.csv", {.numeric = {{"id"}}});
  data::DataLoader loader(
      stream, {.batch_size = 100, .shuffle = true, .num_workers = 2, .shuffle_buffer = 500});
  Variables batches;
  for (const data::TableBatch& batch : loader) {
    batches.push_back(batch.numbers);
    if (batches.size() == 17) io::save_checkpoint({{"loader", loader}}, folder / "run");
  }
  data::DataLoader resumed(stream, {.batch_size = 3000, .shuffle = true, .shuffle_buffer = 500});
  io::load_checkpoint({{"loader", resumed}}, folder / "run");
  CHECK(numbers((*resumed.begin()).numbers) == numbers(cat(batches).narrow(0, 1700, 1300)));
}

TEST_CASE("a stream that takes blank cells warns of a blank row") {
  const Folder folder;
  const std::string path = folder / "log.csv";
  std::ofstream(path) << "user,age\nann,3\n,\nbob,4\n";
  for (const data::TableStreamOptions& options :
       {data::TableStreamOptions{.categorical = {{"user", 8}}},
        data::TableStreamOptions{.numeric = {{"age", 0.0}}}}) {
    const Warnings warnings;
    data::DataLoader loader(data::TableStream(path, options), {.batch_size = 8});
    for (const data::TableBatch& batch : loader)
      CHECK(batch.lines == std::vector<std::int64_t>{2, 4});
    CHECK(warnings.only("skip_blank_rows"));
  }
}
