#include "framework/io/zip/zip.hpp"
#include "tests/io/samples.hpp"
#include "tests/support/warnings.hpp"

using namespace ember;
using namespace ember::test;
using namespace std::string_literals;

namespace {

std::string npy_of(const std::string& header, const std::string& elements = "") {
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + elements;
}

std::string array_of(const std::string& descr, const std::string& shape,
                     const std::string& elements, const std::string& fortran_order = "False") {
  return npy_of(
      "{'descr': " + descr + ", 'fortran_order': " + fortran_order + ", 'shape': " + shape + "}\n",
      elements);
}

Variable load_bytes(const std::string& bytes) {
  const Folder folder;
  put(folder / "f", bytes);
  return io::load_npy(folder / "f");
}

void overwrite(std::string& bytes, std::size_t at, std::int64_t number) {
  std::memcpy(&bytes[at], &number, sizeof number);
}

}  // namespace

TEST_CASE("npy and npz keep every kind of tensor") {
  const Folder folder;
  StateDict tensors = every_kind_of_tensor();
  tensors["fortran"] = randn({2, 3, 4}).permute({2, 1, 0});
  tensors["folder/größe.npy"] = randn({300, 301});
  tensors["compressible"] = zeros({1 << 18});
  StateDict singly;
  for (const auto& [name, tensor] : tensors) {
    io::save_npy(tensor, folder / "f");
    singly[name] = io::load_npy(folder / "f");
  }
  check_identical(singly, tensors);
  CHECK(singly["fortran"].strides() == tensors["fortran"].strides());

  for (const bool compressed : {false, true}) {
    io::save_npz(tensors, folder / "f", {.compressed = compressed});
    CHECK((contents(folder / "f").size() < 1 << 20) == compressed);
    check_identical(io::load_npz(folder / "f"), tensors);
  }
  io::save_npz({}, folder / "f");
  CHECK(io::load_npz(folder / "f").empty());
}

TEST_CASE("npz keeps names with control characters, in a directory of any length") {
  const Folder folder;
  StateDict tensors;
  for (const int count : {1, 2000}) {
    for (int i = 0; i < count; ++i) tensors["\x1b[0m\x01ß" + std::to_string(i)] = full({1}, i);
    io::save_npz(tensors, folder / "f");
    check_identical(io::load_npz(folder / "f"), tensors);
  }
}

TEST_CASE("npy reads either byte order, Fortran order and any spelling of the header") {
  CHECK(numbers(load_bytes(array_of("'>i2'", "(2, 3)", "\0\1\0\4\0\2\0\5\0\3\xFF\xFA"s, "True"))) ==
        Numbers{1, 2, 3, 4, 5, -6});
  CHECK(numbers(load_bytes(array_of("'>f4'", "()", "\x3F\xC0\0\0"s))) == Numbers{1.5});
  const std::string terse = R"({"shape":(1L,),"fortran_order":False,"descr":"u1",})";
  CHECK(numbers(load_bytes(npy_of(terse, "\7"))) == Numbers{7});
}

TEST_CASE("an inconsistent npy file is refused by its cause, before any allocation") {
  const std::pair<std::string, const char*> cases[] = {
      {array_of("'<f4'", "(1000000000000,)", "abcd"), "needs 4000000000000 bytes, but 4 are left"},
      {array_of("'<f4'", "()", "abcde"), "goes on for 1 bytes"},
      {array_of("'<f8'", "(0, 4611686018427387904)", ""), "64-bit integer"},
      {array_of("'<f4'", "(-1,)", ""), "expected an extent"},
      {array_of("'<f4'", "(99999999999999999999,)", ""), "expected an extent"},
      {array_of("'|u1'", "(1,1,1,1,1,1,1,1,1,1,1,1,1)", "a"), "at most 12 dimensions"},
      {array_of("'<c8'", "(0,)", ""), "the dtype \"<c8\""},
      {array_of("'|O'", "(1,)", ""), "pickled Python objects"},
      {array_of("[('a', '<f4')]", "(0,)", ""), "structured array"},
      {array_of("'<f4'", "(0,)", "", "1"), "expected True or False"},
      {npy_of("{'descr': '<f4', 'shape': ()}"), "has no fortran_order"},
      {npy_of("{'shape': (), 'shape': ()}"), "repeated key \"shape\""},
      {npy_of("{'descr"), "expected a string"},
      {"\x93NUMPY\4\0\0\0"s, "its npy version is 4.0"},
      {"\x93NUMPY\2\0\xFF\xFF\xFF\xFF"s, "the limit is 65535"},
      {"1.5,2.5\n3.5,4.5\n", "it is no npy file"},
  };
  reset_peak_memory();
  for (const auto& [bytes, cause] : cases) CHECK_REFUSED(load_bytes(bytes), cause);
  CHECK(memory_stats().peak_bytes_in_use == memory_stats().bytes_in_use);

  const Folder folder;
  io::save_npy(ones({3}), folder / "f");
  CHECK_REFUSED(io::load_npz(folder / "f"), "an npy file, which load_npy reads");
  check_every_truncation(folder / "f", [](const auto& path) { return io::load_npy(path); });
}

TEST_CASE("npz arrays that Ember cannot hold are left out with one warning") {
  const Folder folder;
  detail::ZipWriter archive(folder / "f");
  archive.add("classes.npy", {array_of("'<U1'", "(2,)", "a\0\0\0b\0\0\0"s)}, true);
  archive.add("objects.npy", {array_of("'|O'", "(1,)", "\x80\4N.")}, false);
  archive.add("records.npy", {array_of("[('a', '<f4')]", "(0,)", "")}, false);
  archive.add("x.npy", {array_of("'|u1'", "(1,)", "\7")}, false);
  archive.commit();
  const Warnings warnings;
  check_identical(io::load_npz(folder / "f"), {{"x", full({1}, 7).to(DType::uint8)}});
  CHECK(warnings.only("3 tensors are left out:\n  \"classes\": it has the dtype \"<U1\""));
}

TEST_CASE("a truncated npz file is refused, and a changed one never gives other values") {
  const Folder folder;
  const std::string path = folder / "f";
  const StateDict tensors = {{"a", arange(5)}, {"b", ones({2})}};
  for (const bool compressed : {false, true}) {
    io::save_npz(tensors, path, {.compressed = compressed});
    const std::string whole = contents(path);
    check_every_truncation(path, [](const auto& name) { return io::load_npz(name); });
    for (std::size_t at = 0; at < whole.size(); ++at) {
      INFO(at);
      std::string changed = whole;
      changed[at] ^= 1;
      put(path, changed);
      try {
        check_identical(io::load_npz(path), tensors);
      } catch (const Error& error) {
        CHECK(std::string(error.what()).starts_with("load_npz: " + path));
      }
    }
  }
}

TEST_CASE("an npz member that lies about its size or place is refused before any allocation") {
  const Folder folder;
  const std::string path = folder / "f";
  io::save_npz({{"a", zeros({1000})}, {"b", zeros({1})}}, path, {.compressed = true});
  const std::string whole = contents(path);
  constexpr std::size_t size_in_entry = 46 + 5 + 4;  // the fixed fields, the name, the extra's head
  const auto load_with = [&](std::size_t at, std::int64_t number) {
    std::string changed = whole;
    overwrite(changed, at, number);
    put(path, changed);
    return io::load_npz(path);
  };
  const std::size_t first = whole.find("PK\1\2") + size_in_entry;
  const std::size_t second = whole.rfind("PK\1\2") + size_in_entry;
  reset_peak_memory();
  CHECK_REFUSED(load_with(first, 1LL << 40), "\"a.npy\": it unpacks to 4128 bytes, but claims");
  CHECK_REFUSED(load_with(first + 8, 1LL << 40), "it is truncated: \"a.npy\" needs");
  CHECK_REFUSED(load_with(first + 8, 200), "\"b.npy\" overlaps another member");
  CHECK_REFUSED(load_with(second + 16, 0), "\"b.npy\" has another name in its own header");
  CHECK(memory_stats().peak_bytes_in_use == memory_stats().bytes_in_use);
}

TEST_CASE("an npz directory that hides members or bytes is refused, and padding is not") {
  const Folder folder;
  const std::string path = folder / "f";
  const StateDict tensors = {{"a", zeros({1000})}, {"b", ones({1})}};
  io::save_npz(tensors, path, {.compressed = true});
  const std::string whole = contents(path);
  const auto load = [&](const std::string& bytes) {
    put(path, bytes);
    return io::load_npz(path);
  };
  check_identical(load(whole + std::string(500, '\0')), tensors);

  std::string fewer = whole;
  for (const std::size_t count_at : {24, 32}) overwrite(fewer, whole.rfind("PK\6\6") + count_at, 1);
  CHECK_REFUSED(load(fewer), "its zip directory is damaged");
  CHECK_REFUSED(load(whole.substr(0, 60) + "PK\5\6" + std::string(18, '\0')), "lists none");

  std::string renamed = whole;
  renamed[whole.rfind("b.npy")] = 'c';
  CHECK_REFUSED(load(renamed), "\"c.npy\" has another name in its own header");

  std::string other_checksum = whole;
  other_checksum[whole.find("PK\1\2") + 16] ^= 1;
  CHECK_REFUSED(load(other_checksum), "\"a.npy\": it is damaged: its bytes do not match");
}

TEST_CASE("what NumPy could not read is not saved") {
  const Folder folder;
  CHECK_REFUSED(io::save_npy(sparse_zeros({2}), folder / "f"), "the Variable is sparse");
  for (const char* name : {"\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82", "\x80"})
    CHECK_REFUSED(io::save_npz({{name, ones({1})}}, folder / "f"), "is not valid UTF-8");
  CHECK_REFUSED(io::save_npz({{"a\0b"s, ones({1})}}, folder / "f"), "\"a\\x00b.npy\" has a null");
  CHECK(std::filesystem::is_empty(folder / ""));
}
