#include <sys/stat.h>

#include "tests/io/samples.hpp"
#include "tests/support/warnings.hpp"

using namespace ember;
using namespace ember::test;
using namespace std::string_literals;

namespace {

std::string with_length(std::uint64_t length, const std::string& rest) {
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + rest;
}

std::string file_of(const std::string& header, const std::string& elements = "") {
  return with_length(header.size(), header + elements);
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
         offsets + "}";
}

std::string one_tensor(const std::string& dtype, const std::string& shape,
                       const std::string& offsets, const std::string& elements) {
  return file_of("{" + entry("x", dtype, shape, offsets) + "}", elements);
}

StateDict state_from(const std::string& bytes) {
  const Folder folder;
  put(folder / "f", bytes);
  return io::load_safetensors(folder / "f");
}

}  // namespace

TEST_CASE("safetensors keeps every kind of tensor, any name, and metadata") {
  const Folder folder;
  StateDict tensors = every_kind_of_tensor();
  tensors["größe \"\\\n"] = ones({2}, {.requires_grad = true}) * 2;
  tensors[""] = ones({1});
  const io::Metadata metadata = {{"format", "pt"}, {"shape", "\t日本"}};
  io::save_safetensors(tensors, folder / "f", {.metadata = metadata});
  check_identical(io::load_safetensors(folder / "f"), tensors);

  const io::SafetensorsFile file(folder / "f");
  CHECK((file.metadata() == metadata));
  CHECK(file.keys().size() == tensors.size());
  CHECK(numbers(file.load("int32.0d")) == Numbers{63});
  CHECK_REFUSED(file.load("absent"), "\"absent\": there is no such tensor");

  io::save_safetensors({}, folder / "f");
  CHECK(io::load_safetensors(folder / "f").empty());
}

TEST_CASE("safetensors are read into their own memory, without a second copy") {
  const Folder folder;
  const StateDict tensors = {{"a", randn({1500, 1001})}, {"b", randn({1 << 20})}};
  io::save_safetensors(tensors, folder / "f");
  reset_peak_memory();
  const std::int64_t before = memory_stats().bytes_in_use;
  const StateDict loaded = io::load_safetensors(folder / "f");
  CHECK(memory_stats().peak_bytes_in_use == memory_stats().bytes_in_use);
  CHECK(memory_stats().bytes_in_use > before);
  check_identical(loaded, tensors);
}

TEST_CASE("safetensors widens the integers that Ember lacks") {
  const auto loaded = [](const std::string& dtype, const std::string& shape) {
    return state_from(one_tensor(dtype, shape, "[0,4]", "\xFF\xFF\2\0"s)).at("x");
  };
  CHECK(numbers(loaded("I8", "[4]")) == Numbers{-1, -1, 2, 0});
  CHECK(numbers(loaded("I16", "[2]")) == Numbers{-1, 2});
  CHECK(numbers(loaded("U16", "[2]")) == Numbers{65535, 2});
  CHECK(numbers(loaded("U32", "[]")) == Numbers{0x2FFFF});
  CHECK(bytes_of(loaded("BOOL", "[4]")) == "\1\1\1\0"s);
}

TEST_CASE("safetensors widens 8-bit floats") {
  const auto loaded = [](const std::string& dtype, const std::string& elements) {
    const Variable x = state_from(one_tensor(dtype, "[4]", "[0,4]", elements)).at("x");
    CHECK(x.dtype() == DType::bfloat16);
    CHECK(isnan(x[3]).item<bool>());
    return numbers(x.slice(0, 0, 3));
  };
  CHECK(loaded("F8_E4M3", "\x01\xB8\x7E\x7F") == Numbers{0x1p-9, -1, 448});
  CHECK(loaded("F8_E4M3FNUZ", "\x01\xC0\x7F\x80") == Numbers{0x1p-10, -1, 240});
  CHECK(loaded("F8_E5M2", "\x01\xBC\x7C\x7D") == Numbers{0x1p-16, -1, __builtin_inf()});
  CHECK(loaded("F8_E5M2FNUZ", "\x01\xC0\x7F\x80") == Numbers{0x1p-17, -1, 57344});
  CHECK(loaded("F8_E8M0", "\x00\x7F\xFE\xFF"s) == Numbers{0x1p-127, 1, 0x1p127});
}

TEST_CASE("a tensor that Ember cannot hold is left out with a warning, or refused if asked for") {
  const Folder folder;
  const std::pair<const char*, const char*> cases[] = {
      {"C64", R"("x": it has the dtype "C64")"},
      {"U64", "\"x\": element 0 is 18446744073709551615, which is too large for int64"}};
  for (const auto& [dtype, cause] : cases) {
    put(folder / "f", file_of("{" + entry("x", dtype, "[1]", "[0,8]") + "," +
                                  entry("y", "U8", "[]", "[8,9]") + "}",
                              std::string(8, '\xFF') + "\7"));
    const Warnings warnings;
    check_identical(io::load_safetensors(folder / "f"), {{"y", full({}, 7).to(DType::uint8)}});
    const io::SafetensorsFile file(folder / "f");
    CHECK(numbers(file.load("y")) == Numbers{7});
    CHECK_REFUSED(file.load("x"), cause);
    CHECK(warnings.only(cause));
  }
}

TEST_CASE("safetensors takes what the format leaves open") {
  const std::string header = R"({"__metadata__": null, "x": {"data_offsets": [0, 1], "more":
      {"shape": [1.5, null]}, "shape": [], "dtype": "U8"}} )";
  CHECK(numbers(state_from(file_of(header, "\7")).at("x")) == Numbers{7});
}

TEST_CASE("an inconsistent safetensors file is refused by its cause, before any allocation") {
  const std::string four = "abcd";
  const std::string first = entry("a", "U8", "[2]", "[0,2]") + ",";
  const std::pair<std::string, const char*> cases[] = {
      {with_length(99'000'000, "{}"), "truncated: the header needs 99000000 bytes"},
      {with_length(200'000'000, "{}"), "the limit is 100000000"},
      {with_length(~0ULL, "{}"), "no safetensors file"},
      {file_of("{\"x\":"), "not valid JSON"},
      {file_of("{}{}"), "not valid JSON"},
      {file_of("{\"\xFF\":1}"), "not valid JSON"},
      {file_of(R"({"x":[]})"), "\"x\" has a list in place of its description"},
      {file_of(R"({"x":{}})"), "no dtype"},
      {file_of(R"({"x":{"dtype":"U8"}})"), "no shape"},
      {file_of(R"({"x":{"shape":[],"shape":[]}})"), "shape twice"},
      {file_of(R"({"__metadata__":{"a":1}})"), "only text is allowed"},
      {one_tensor("C64", "[4]", "[4,0]", four), "end before they begin"},
      {one_tensor("U8", "[-4]", "[0,4]", four), "the number -4 in its shape"},
      {one_tensor("U8", "[4.5]", "[0,4]", four), "the number 4.5 in its shape"},
      {one_tensor("U8", "[[4]]", "[0,4]", four), "a list in its shape"},
      {one_tensor("U8", "4", "[0,4]", four), "the number 4 in its shape"},
      {one_tensor("U8", "[4]", "[0]", four), "no pair of data_offsets"},
      {one_tensor("U8", "[4]", "[4,0]", four), "takes 4 bytes"},
      {one_tensor("F32", "[4]", "[0,4]", four), "F32 of shape [4] takes 16 bytes"},
      {one_tensor("U8", "[1,1,1,1,1,1,1,1,1,1,1,1,4]", "[0,4]", four), "more than 12"},
      {one_tensor("F64", "[4611686018427387904]", "[0,0]", ""), "64-bit integer"},
      {one_tensor("F64", "[0,4611686018427387904]", "[0,0]", ""), "64-bit integer"},
      {one_tensor("U8", "[1000000000000]", "[0,1000000000000]", four), "truncated: \"x\" needs"},
      {one_tensor("U8", "[2]", "[0,2]", four), "goes on for 2 bytes"},
      {one_tensor("U8", "[2]", "[2,4]", four), "follows a gap"},
      {file_of("{" + first + entry("b", "U8", "[3]", "[1,4]") + "}", four), "\"b\" overlaps"},
      {file_of("{" + first + entry("a", "U8", "[2]", "[2,4]") + "}", four), "two descriptions"},
  };
  reset_peak_memory();
  for (const auto& [bytes, cause] : cases) CHECK_REFUSED(state_from(bytes), cause);
  CHECK(memory_stats().peak_bytes_in_use == memory_stats().bytes_in_use);

  const Folder folder;
  io::save_safetensors({{"a", ones({3})}, {"b", ints({1})}}, folder / "f");
  check_every_truncation(folder / "f", [](const auto& path) { return io::load_safetensors(path); });
}

TEST_CASE("a file of another kind is named for what it is") {
  const Folder folder;
  const std::string pt = "PK\3\4" + std::string(22, '\0') + "\x0E\0\0\0model/data.pkl"s;
  put(folder / "model.pt", pt);
  CHECK_REFUSED(io::load_checkpoint({}, folder / "model.pt"), "which load_pytorch reads");
  CHECK_REFUSED(state_from("\x80\2\x8A\x0Al\xFC\x9C\x46\xF9 j"), "before PyTorch 1.6");
  CHECK_REFUSED(state_from("\x80\4N."), "a Python pickle that torch.save did not write");
  CHECK_REFUSED(state_from("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
  CHECK_REFUSED(state_from("<!DOCTYPE html>"), "a web page");
  CHECK_REFUSED(state_from(""), "it is empty");
  CHECK_REFUSED(io::load_safetensors(folder / "absent"), "absent: cannot open it: No such file");
  CHECK_REFUSED(io::load_safetensors(folder / ""), "it is a folder");
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  CHECK_REFUSED(io::load_safetensors(folder / "pipe"), "it is a pipe");
}

TEST_CASE("what safetensors cannot hold is refused, and the previous file stays") {
  const Folder folder;
  const std::string path = folder / "f";
  put(path, "previous");
  CHECK_REFUSED(io::save_safetensors({{"x", Variable()}}, path), "\"x\" is undefined");
  CHECK_REFUSED(io::save_safetensors({{"x.__values__", ones({2})}}, path), "is reserved");
  CHECK_REFUSED(io::save_safetensors({{"__metadata__", ones({1})}}, path), "reserves the name");
  CHECK_REFUSED(io::save_safetensors({{"\xFF", ones({1})}}, path), "not valid UTF-8");
  CHECK(contents(path) == "previous");
}
