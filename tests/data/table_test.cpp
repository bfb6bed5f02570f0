#include <algorithm>
#include <cmath>

#include "tests/data/files.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/costs.hpp"
#include "tests/support/warnings.hpp"

using namespace ember;
using namespace ember::test;
using namespace std::string_literals;
using Strings = std::vector<std::string>;

namespace {

data::Table table_of(const std::string& bytes, const data::TableOptions& options = {}) {
  const Folder folder;
  put(folder / "t.csv", bytes);
  return data::read_table(folder / "t.csv", options);
}

std::string text_of(const std::string& bytes, const std::string& encoding = {}) {
  const Folder folder;
  put(folder / "t.txt", bytes);
  return data::read_text(folder / "t.txt", {.encoding = encoding});
}

template <class Unit>
std::string bytes_of(const std::basic_string<Unit>& text, bool big_endian) {
  std::string bytes;
  for (const Unit unit : text) {
    for (std::size_t i = 0; i < sizeof(Unit); ++i)
      bytes += static_cast<char>(unit >> 8 * (big_endian ? sizeof(Unit) - 1 - i : i));
  }
  return bytes;
}

Numbers column_x(const std::string& bytes, const data::TableOptions& options = {}) {
  return table_of(bytes, options).numbers("x");
}

/// Whether a column has these cells, with one warning that has these words, or else with none.
template <class Cells>
bool reads(const std::string& bytes, const std::string& column, const Cells& expected,
           const data::TableOptions& options = {}, const std::string& warning = {}) {
  const Warnings warnings;
  const data::Table table = table_of(bytes, options);
  if constexpr (std::is_same_v<Cells, Numbers>) {
    CHECK(table.numbers(column) == expected);
  } else {
    CHECK(table.strings(column) == expected);
  }
  return warning.empty() ? warnings.count() == 0 : warnings.only(warning);
}

}  // namespace

TEST_CASE("text arrives as UTF-8 with plain line ends") {
  const std::string text = "café € 😀\nb\n";
  for (const bool big_endian : {false, true}) {
    CHECK(text_of(bytes_of(u"\uFEFFcafé € 😀\r\nb\r\n"s, big_endian)) == text);
    CHECK(text_of(bytes_of(u"café € 😀\nb\n"s, big_endian)) == text);
    CHECK(text_of(bytes_of(U"\uFEFFcafé € 😀\nb\n"s, big_endian)) == text);
  }
  CHECK(text_of("\uFEFFcafé € 😀\r\uFEFFb\r\r\n\x1A") == text);
  CHECK(text_of("caf\xE9 \x80 \x84"
                "Fu\xDF\x93") == "café € „Fuß“");
  CHECK(text_of("\xF2\xE5\xEA\xF1\xF2", "Windows-1251") == "текст");
  CHECK(text_of(std::string(100000, 'a') + "\xE9") == std::string(100000, 'a') + "é");
  CHECK(text_of("\x1F\x8B\x08\0\0\0\0\0\0\x03\x4B\xE4\x02\0\x07\xA1\xEA\xDD\x02\0\0\0"s) == "a\n");
  CHECK(text_of("").empty());
}

TEST_CASE("text that cannot be decoded is refused with its line") {
  CHECK_REFUSED(text_of("é\r\nè\r\n\xE9\r\n"), "t.txt, line 3: this is not UTF-8");
  CHECK_REFUSED(text_of("a\n\xF2\xE5\xEA\xF1\xF2"), "line 2: this is neither Unicode nor");
  CHECK_REFUSED(text_of("a\n\x81"), "line 2: this is not Windows-1252");
  CHECK_REFUSED(text_of("\xFF\xFE\n\0b"s), "line 2: this is not UTF-16LE");
  CHECK_REFUSED(text_of("one\ntwo\0\0"s), "line 2: a zero byte");
  CHECK_REFUSED(text_of("PK\3\4"), "Save the sheet as CSV");
  CHECK_REFUSED(text_of("a", "Klingon"), "does not know the encoding \"Klingon\"");
  CHECK_REFUSED(data::read_text("no/such/file"), "cannot open no/such/file");
  CHECK_REFUSED(data::read_text("/"), "Is a directory");
}

TEST_CASE("a table gives the same cells however it was saved") {
  const Warnings of_titles_and_totals;
  const std::string quoted = "\"a, \"\"b\"\";\nc\"";
  const auto saved = [&](const std::string& above, const std::string& header, char gap,
                         const std::string& first, const std::string& second) {
    return above + header + "\ncafé" + gap + first + "\n" + quoted + gap + second + "\n";
  };
  const Strings files{
      saved("", "item name,price", ',', "1234.5", "-0.25"),
      saved("", "Item_Name\tPRICE", '\t', "1.2345e3", "-.25"),
      saved("", "item-name;price", ';', "1234,5", "-0,25"),
      saved("sep=;\n", "item name;price", ';', "1.234,50", "\u22120,25"),
      saved("", "item name|price", '|', "1 234,5", "-2,5E-1"),
      saved("", " \"item name\" , price ", ',', " \"1,234.5\" ", " -0.25\u00A0"),
      saved("\nPrices\nin euros\nof May\n\n", "item name,price", ',', "+1234.5\n\n,\n", "-0.25"),
      saved("Prices, 2024;\n;\n", "item name;price", ';', "1234,5", "-0,25"),
      saved("", "item name,price,,", ',', "1234.5,,", "-0.25"),
      saved("", "item name,price", ',', "1234.5\nitem name,price", "-0.25,"),
      saved("", "item name;price", ';', "1234,5", "-0,25\nTotal:;1.234,25"),
      bytes_of(u"\uFEFFitem name\tprice\r\ncafé\t1234,5\r\n\"a, \"\"b\"\";\r\nc\"\t-0,25"s, false),
  };
  for (const std::string& file : files) {
    for (const Strings& names : {Strings{}, Strings{"price"}, Strings{"price", "item name"}}) {
      CAPTURE(file);
      const data::Table table = table_of(file, {.columns = names});
      CHECK(table.columns().size() == 2);
      CHECK(table.strings("item name") == Strings{"café", "a, \"b\";\nc"});
      CHECK(table.numbers("price") == Numbers{1234.5, -0.25});
    }
  }
}

TEST_CASE("the header is found below titles, and may leave columns without a name") {
  const Warnings of_titles;
  CHECK(column_x(",x\n0,5\n1,6\n") == Numbers{5, 6});
  CHECK(column_x("a,,x\n1,2,5\n3,4,6\n") == Numbers{5, 6});
  CHECK(column_x("Group,,Other,\na,b,c,x\n1,2,3,5\n1,2,3,6\n") == Numbers{5, 6});
  CHECK(column_x("Saved by,Kim\na,x\n1,5\n", {.columns = {"x"}}) == Numbers{5});
  CHECK(column_x("Saved by,Kim\na,x\n1,5\n", {.first_line = 2}) == Numbers{5});
  CHECK(table_of("ТЕКСТ,Größe\nа,1\n").strings("текст") == Strings{"а"});
  CHECK(table_of("TIẾNG,ngày\na,1\n").strings("tiếng") == Strings{"a"});
  CHECK(table_of("x,X\n1,2\n").numbers("X") == Numbers{2});
  CHECK(table_of("1,5;2,5\n3,5;4\n", {.header = false}).numbers("2") == Numbers{2.5, 4});
  CHECK(column_x("word,x\none,1\ntwo,2\ntotal,7\n") == Numbers{1, 2, 7});
  CHECK(column_x("x,word\n1,mean\n2,max\n3,sum\n") == Numbers{1, 2, 3});
  CHECK(column_x("x,y\n1,2\nNaN,3\n", {.missing = 0}) == Numbers{1, 0});
  CHECK(table_of("text,,label\ngood,x,pos\nbad,y,neg\n").strings("label") == Strings{"pos", "neg"});
  CHECK(table_of("Label,\ntext,label\ngood,pos\nbad,neg\n", {.columns = {"label"}})
            .strings("label") == Strings{"pos", "neg"});
  CHECK(table_of("a,b\n").size() == 0);
  CHECK(table_of("Title\n\na,b\n\"1\n\",2\n\n3,4").line(1) == 7);
  CHECK(column_x("a   x\n  1  5 \n", {.delimiter = ' '}) == Numbers{5});
}

TEST_CASE("a single column keeps its commas, and stray quotes stay text") {
  const Warnings of_titles;
  CHECK(table_of("x\nyes, sir\nno\nx\n").strings("x") == Strings{"yes, sir", "no", "x"});
  CHECK(column_x("Title\nx\n1,5\n2,5\n", {.columns = {"x"}}) == Numbers{1.5, 2.5});
  CHECK(table_of("x,y\n\"Dune\" is 2\" thick,1\n").strings("x") ==
        Strings{"\"Dune\" is 2\" thick"});
  CHECK(table_of("x\ty\n\"open\t1\na \"b\" c\t2\n").strings("x") == Strings{"\"open", "a \"b\" c"});
  CHECK(table_of("x,y\n\" a \",1\n").strings("x") == Strings{" a "});
  CHECK(table_of("x,y\n\"a\",1\n", {.quoting = false}).strings("x") == Strings{"\"a\""});
}

TEST_CASE("a mark before three digits is read as the table shows, or refused") {
  const Warnings of_marks;
  CHECK(column_x("x,y\n1.234,a\n") == Numbers{1.234});
  CHECK(column_x("x;y\n1,234;a\n") == Numbers{1.234});
  CHECK(column_x("x;y\n1.234;a\n0.125;b\n") == Numbers{1.234, 0.125});
  CHECK(column_x("x;y\n1.234;a\n1.234.567;b\n") == Numbers{1234, 1234567});
  CHECK(column_x("x;y\n1.234;0,5\n") == Numbers{1234});
  CHECK(column_x("x,y\n\"1,234\",0.5\n") == Numbers{1234});
  CHECK(column_x("x\ty\n1,234\t0,5\n") == Numbers{1.234});
  CHECK(column_x("x\ty\n1,234\ta\n", {.decimal = '.'}) == Numbers{1234});
  CHECK_REFUSED(column_x("x\ty\n7\ta\n1,234\ta\n"), "line 3: \"1,234\" in column \"x\" may have");
  CHECK_REFUSED(column_x("x;y\n1.234;a\n"), "may have decimals or thousands");
  CHECK_REFUSED(column_x("x,y\n1.234,\"1,2\"\n"), "may have decimals or thousands");
  CHECK_REFUSED(column_x("x;y\n1.5;a\n2,5;b\n"), "line 3: expected a number with the decimal mark");
}

TEST_CASE("columns become a matrix, with a chosen number for what is missing") {
  const data::Table table = table_of("a,b,c\n1,,300\n2.5,NA,-inf\n", {.missing = -1});
  assert_close(table.matrix({"b", "a"}), from_values<float>({-1, 1, -1, 2.5}, {2, 2}));
  assert_close(table.matrix({"b"}, {.dtype = DType::int64}), ints({-1, -1}).view({2, 1}));
  CHECK(table.numbers("c") == Numbers{300, -INFINITY});
  CHECK_REFUSED(table.matrix({"a"}, {.dtype = DType::int64}), "line 3: 2.5 in column \"a\" cannot");
  CHECK_REFUSED(table.matrix({"c"}, {.dtype = DType::uint8}), "line 2: 300 in column \"c\" cannot");
}

TEST_CASE("a broken table is refused with the line and the cause") {
  CHECK_REFUSED(table_of("\n \n"), "t.csv holds no table");
  CHECK_REFUSED(table_of("a,b\n1,2\nx, y,3\n4,5\n"),
                "line 3: expected 2 cells, as on line 1, but found 3");
  CHECK_REFUSED(table_of("a,b\n1,2\n3\n"), "line 3: expected 2 cells, as on line 1, but found 1");
  CHECK_REFUSED(table_of("a,b\n1,\"x\n2,y\n"), "line 2: the quote that opens a cell is never");
  CHECK_REFUSED(table_of("a\tb\n1\t\"cut sho"), "line 2: the quote that opens a cell is never");
  CHECK_REFUSED(table_of("a,b\n1,\"x\n2,\"y\"\n"),
                "line 2: a quoted cell goes on after its closing quote on line 3");
  CHECK_REFUSED(table_of("1,2\n3,4\n"), "line 1: expected a header");
  CHECK_REFUSED(column_x("a,b\n1,2\n"), "there is no column \"x\", only \"a\", \"b\"");
  CHECK_REFUSED(column_x("x,x\n1,2\n"), "columns 1 and 2 are both named \"x\"");
  CHECK_REFUSED(column_x("x,y\n1,2\n,3\n"),
                "line 3: expected a number in column \"x\", but found an empty");
  for (const char* cell : {"12 kg", "5%", "--1", "1.2.3", "1 2", "0x10", "1e999", "01.02.2024"})
    CHECK_REFUSED(column_x("x;y\n"s + cell + ";a\n"), "line 2: expected a number in column \"x\"");
}

TEST_CASE("a row in which every value is missing is kept, or left out with a warning") {
  CHECK(reads("y\n1.5\n\"\"\n3.5\n", "y", Numbers{1.5, -1, 3.5}, {.missing = -1}));
  CHECK(reads("\"\"\n3.5\n", "1", Numbers{-1, 3.5}, {.header = false, .missing = -1}));
  CHECK_REFUSED(column_x("x\n1.5\n\"\"\n"), "line 3: expected a number");
  for (const char* file : {"a,b\n1.5,1.0\n,\n3.5,3.0\n", "a\n1.5\n\n3.5\n"}) {
    CHECK(reads(file, "a", Numbers{1.5, 3.5}));
    CHECK(reads(file, "a", Numbers{1.5, 3.5}, {.missing = -1}, "line 3: this blank row"));
    CHECK(reads(file, "a", Numbers{1.5, 3.5}, {.missing = -1, .skip_blank_rows = true}));
    CHECK(reads(file, "a", Numbers{1.5, -1, 3.5}, {.missing = -1, .skip_blank_rows = false}));
  }
  CHECK(reads("a,b\n1,2\n\n3,4\n", "a", Numbers{1, 3}, {.missing = -1, .skip_blank_rows = false}));
}

TEST_CASE("a decimal mark that its column does not prove gets a warning") {
  const std::string german = "tags;w\n1,2;1.125\n3;2.375\n";
  CHECK(reads(german, "w", Numbers{1125, 2375}, {}, "`decimal`"));
  CHECK(reads(german, "w", Numbers{1125, 2375}, {.decimal = ','}));
  CHECK(reads(german, "w", Numbers{1.125, 2.375}, {.decimal = '.'}));
  CHECK(reads("x,y\n\"1,234\",0.5\n", "x", Numbers{1234}, {}, "`decimal`"));
  CHECK(reads("x;y\n1,234;a\n", "x", Numbers{1.234}, {}, "`decimal`"));
  CHECK(reads("x;y\n1,234;0,5\n", "x", Numbers{1.234}));
  CHECK(reads("x,y\n1.234,a\n", "x", Numbers{1.234}));
}

TEST_CASE("quotes that join whole rows get a warning, where quoting is not the rule") {
  const std::string file = "text\tlabel\n\"I loved it\tpos\nboring\tneg\nbest ever\"\tpos\n";
  CHECK(reads(file, "label", Strings{"pos"}, {}, "`quoting`"));
  CHECK(reads(file, "label", Strings{"pos", "neg", "pos"}, {.quoting = false}));
  CHECK(reads("text\tlabel\n\"two\nlines\"\tpos\n", "label", Strings{"pos"}));
  CHECK(reads("text,label\n\"a, b\nc\",pos\n", "label", Strings{"pos"}));
}

TEST_CASE("a row of data is not taken for the header") {
  for (const char* file : {"\"name\"\t\"v\"\n\"1\"\t\"ann\"\t2.5\n\"2\"\t\"bob\"\t3.5\n",
                           "name,v\nMazda,ann,2.5\nFiat,bob,3.5\n", "name\n1\tann\n2\tbob\n",
                           "\"name\"\t\"v\"\n\"a\"\t\"ann\"\t\"x\"\n\"b\"\t\"bob\"\t\"y\"\n",
                           "\"x\"\n\"ann\"\t2.5\n\"bob\"\t3.5\n"}) {
    CHECK_REFUSED(table_of(file), "row names need a cell above them");
  }
  for (const char* titled : {"Source,World Bank\ncountry,2019,2020\nDE,1,2\nFR,3,4\n",
                             "Sales, by region\nregion,kind,2020\nN,a,2\nS,b,4\n"}) {
    const Warnings warnings;
    CHECK(table_of(titled).numbers("2020") == std::vector<double>{2, 4});
    CHECK(warnings.count() == 2);  // of the title, and of a header that resembles data
  }
  for (const char* file :
       {"review,kind\nnice,video\nbad,text\nfine,audio\n",
        "review,kind,n\nbad,text,1\nfine,audio,2\n", "kind\nvideo\ntext\naudio\n"}) {
    CHECK_REFUSED(table_of(file, {.columns = {"text"}}).strings("text"),
                  "line 1: there is no column \"text\"");
  }
  CHECK(reads(",,x\na,b,c\nd,e,f\n", "x", Strings{"c", "f"}));
  CHECK(reads(",,0\na,b,1.5\nd,e,2.5\n", "0", Numbers{1.5, 2.5}, {}, "`header`"));
  CHECK(reads("ann,1.5\nbob,2.5\n", "1.5", Numbers{2.5}, {}, "`header`"));
  CHECK(reads("1,NA\n2,3\n", "NA", Numbers{3}, {}, "`header`"));
  CHECK(reads("ann,1.5\nbob,2.5\n", "2", Numbers{1.5, 2.5}, {.header = false}));
  CHECK(reads("town,2020\nUlm,5\n", "2020", Numbers{5}, {.first_line = 1}));
}

TEST_CASE("a row with content that is left out gets a warning") {
  CHECK(reads("Prices\na,x\n1,5\n", "x", Numbers{5}, {}, "line 2: this is taken as the header"));
  CHECK(reads("X\na,x\n1,5\n", "x", Numbers{5}, {.columns = {"x"}}, "`first_line`"));
  CHECK(reads("Prices\na,x\n1,5\n", "x", Numbers{5}, {.first_line = 2}));
  CHECK(reads("a,x\n1,5\na,x\n2,6\n", "x", Numbers{5, 6}, {}, "line 3: this repeats the header"));
  const std::string summed = "a,x\nb,1\nc,2\nTotal,3\n";
  CHECK(reads(summed, "x", Numbers{1, 2}, {}, "line 4: this row is left out as a total"));
  CHECK(reads(summed, "x", Numbers{1, 2}, {.skip_totals = true}));
  CHECK(reads(summed, "x", Numbers{1, 2, 3}, {.skip_totals = false}));
}

TEST_CASE("of delimiters that fit as well, quotes decide, or there is a warning") {
  CHECK(reads("a,\"b;c\"\nd,\"e;f\"\n", "b;c", Strings{"e;f"}));
  CHECK(reads("1,a|b\n2,c|d\n", "2", Strings{"b", "d"}, {.header = false}, "`delimiter`"));
  CHECK(reads("1,a|b\n2,c|d\n", "1", Numbers{1, 2}, {.delimiter = ',', .header = false}));
  CHECK(reads("id,a|b\n2,c|d\n", "id", Numbers{2}, {.columns = {"id"}}));
}

TEST_CASE("truth values are numbers, and NumPy's header is no comment") {
  CHECK(reads("x\nTrue\nFalse\nTRUE\nfalse\n", "x", Numbers{1, 0, 1, 0}));
  for (const char* name : {"x", "# x"}) {
    CHECK(reads("# x,y\n1,2\n", name, Numbers{1}));
    CHECK(reads("# x,y\n1,2\n", name, Numbers{1}, {.columns = {name, "y"}}));
    CHECK(reads("# x y\n1 2\n", name, Numbers{1}, {.delimiter = ' '}));
  }
  CHECK(reads("# x,x\n1,2\n", "x", Numbers{2}));
}

TEST_CASE("JSON Lines are a table") {
  const std::string file = R"({"text": "a, \"b\"\n\u00e9", "x": 1.125, "id": 18446744073709551615}

{"x": null, "text": " ", "ok": true}
{}
)";
  CHECK(table_of(file).columns() == Strings{"text", "x", "id", "ok"});
  CHECK(table_of(file).line(1) == 3);
  CHECK(reads(file, "text", Strings{"a, \"b\"\né", " ", ""}));
  CHECK(reads(file, "id", Strings{"18446744073709551615", "", ""}));
  CHECK(reads(file, "x", Numbers{1.125, -1, -1}, {.missing = -1}));
  CHECK(reads(file, "ok", Numbers{-1, 1, -1}, {.missing = -1}));
  CHECK(reads("{a},x\n1,2\n", "x", Numbers{2}));
  const std::string nested = R"({"m": {"x": [1.50, null, {}], "b": "\"["}, "x": 2})";
  CHECK(reads(nested, "m", Strings{R"({"x":[1.50,null,{}],"b":"\"["})"}));
  CHECK(reads(nested, "x", Numbers{2}));
  CHECK_REFUSED(table_of("{\"x\": 1}\n[1]\n"), "line 2: expected a JSON object");
  CHECK_REFUSED(table_of("{\"x\": 1}\n7\n"), "line 2: expected a JSON object");
  CHECK_REFUSED(table_of("{\"x\": 1}\n{\"x\": 2"), "line 2: this is not valid JSON");
  CHECK_REFUSED(table_of("{\"x\": NaN}\n"), "line 1: this is not valid JSON");
  CHECK_REFUSED(table_of("{\"x\": \"\", \"x\": 2}\n"), "line 1: the key \"x\" comes twice");
  CHECK_REFUSED(table_of(file, {.decimal = ','}), "the decimal mark cannot be ','");
  CHECK_REFUSED(table_of("[{\"x\": 1},\n{\"x\": 2}]\n"), "is one JSON document");
}

TEST_CASE("other formats are refused by name") {
  CHECK_REFUSED(table_of("PAR1\x15\x04\x15"), "t.csv is not text, but a Parquet file");
  CHECK_REFUSED(table_of("ARROW1\0\0\xFF"s), "an Arrow (Feather) file");
  CHECK_REFUSED(table_of("\xFF\xFF\xFF\xFF\x78\0\0\0"s), "an Arrow stream");
  CHECK_REFUSED(table_of("\xFD\x37zXZ\0\0\x04"s), "compressed with xz");
  CHECK_REFUSED(table_of("\x28\xB5\x2F\xFD\x24", {.encoding = "Latin1"}), "compressed with zstd");
  CHECK(reads("PAR1,GGUF\n1,2\n", "PAR1", Numbers{1}));
  CHECK(text_of("<html>") == "<html>");
}

TEST_CASE("a wide table gives its columns in any order, and a matrix costs its own bytes") {
  constexpr int width = 20'000;
  Strings names;
  std::string file;
  for (int column = 0; column < width; ++column) {
    names.push_back("c" + std::to_string(column));
    file += names.back() + ",";
  }
  file += "long\n";
  for (int row = 0; row < 10; ++row) {
    for (int column = 0; column < width; ++column) file += std::to_string(row + column) + ".125,";
    file += std::string(250 + row, 'x') + "\n";
  }
  const data::Table table = table_of(file);
  const Variable expected = arange(10).unsqueeze(1) + arange(width) + 0.125;
  assert_close(table.matrix(names), expected);
  std::ranges::reverse(names);
  assert_close(table.matrix(names), flip(expected, 1));
  CHECK(table.strings("long")[9] == std::string(259, 'x'));
  CHECK(peak_bytes_of([&] { (void)table.matrix(names); }) < 2 * 10 * width * 4);
  CHECK(table.matrix({"c1"}, {.requires_grad = true}).is_leaf());
  CHECK(table.matrix({}).shape() == Shape{10, 0});
}
