// Files that torch.save does not write. tests/interop has those that it does.

#include "framework/io/pytorch/pickle.hpp"
#include "framework/io/zip/zip.hpp"
#include "tests/io/samples.hpp"

using namespace ember;
using namespace ember::test;
using namespace std::string_literals;

namespace {

std::string pickled(const std::string& text) {
  return "\x8C"s + static_cast<char>(text.size()) + text;
}

std::string pickled(std::int64_t number) {
  return "\x8A\x08" + std::string(reinterpret_cast<const char*>(&number), sizeof number);
}

std::string pickled_tuple(const std::vector<std::int64_t>& numbers) {
  std::string bytes = "(";
  for (const std::int64_t number : numbers) bytes += pickled(number);
  return bytes + "t";
}

std::string pickled_view(std::int64_t offset, const std::vector<std::int64_t>& shape,
                         const std::vector<std::int64_t>& strides,
                         const std::string& type = "Short", const std::string& key = "0") {
  return "ctorch._utils\n_rebuild_tensor_v2\n((" + pickled("storage") + "ctorch\n" + type +
         "Storage\n" + pickled(key) + pickled("cuda:0") + "K\4tQ" + pickled(offset) +
         pickled_tuple(shape) + pickled_tuple(strides) + "\x89NtR";
}

/// Its one storage holds the int16 numbers 0 to 3.
void save_pickle(const std::string& path, const std::string& pickle, const char* order = "little") {
  detail::ZipWriter archive(path);
  archive.add("a/data.pkl", {"\x80\4", pickle, "."}, false);
  archive.add("a/byteorder", {order}, false);
  archive.add("a/data/0", {"\0\0\1\0\2\0\3\0"s}, false);
  archive.add("a/data/empty", {}, false);
  archive.commit();
}

StateDict load_pickle(const std::string& pickle, const char* order = "little") {
  const Folder folder;
  save_pickle(folder / "f", pickle, order);
  return io::load_pytorch(folder / "f");
}

/// Pairs of pairs, and so on, in which both halves are one object.
std::string doubled(std::string pickle, int times) {
  while (times-- > 0) pickle += "q\0h\0\x86"s;
  return pickle;
}

}  // namespace

TEST_CASE("PyTorch tensors that shared a storage still do") {
  const StateDict tensors =
      load_pickle(pickled_view(0, {2, 2}, {1, 2}) + pickled_view(1, {2}, {2}) + "\x86");
  CHECK(numbers(tensors.at("0")) == Numbers{0, 2, 1, 3});
  tensors.at("1").fill_(9);
  CHECK(numbers(tensors.at("0")) == Numbers{0, 2, 9, 9});
}

TEST_CASE("a PyTorch file from a big-endian machine gives its values") {
  CHECK(numbers(load_pickle(pickled_view(1, {2}, {1}), "big").at("")) == Numbers{256, 512});
  CHECK_REFUSED(load_pickle("N", "middle"), "the byte order \"middle\"");
}

TEST_CASE("a pickle that is unsafe or malformed is refused by its cause") {
  const std::string x = pickled_view(0, {}, {});
  const std::pair<std::string, const char*> cases[] = {
      {"cos\ngetcwd\n)R", "names \"os.getcwd\""},
      {pickled("builtins") + pickled("eval") + "\x93", "names \"builtins.eval\""},
      {"(ios\ngetcwd\n", "the instruction INST"},
      {"ctorch\nSize\n)\x81", "the instruction NEWOBJ"},
      {"\xFF", "0xff is no instruction"},
      {"X\xFF\xFF\xFF\xFF", "it ends too early"},
      {"ctorch", "it ends too early"},
      {"N(\x85", "an operand is missing"},
      {"Nt", "a mark is missing"},
      {"NN", "objects are left over"},
      {"h\1", "no memo entry 1"},
      {"Nr\xFF\xFF\xFF\xFF", "memo entry 4294967295 is out of order"},
      {"NNa", "expected a list"},
      {"}(Nu", "keys with values"},
      {"N)R", "expected a name to call"},
      {"ctorch._utils\n_rebuild_tensor_v2\n)R", "argument 0 is missing"},
      {"ctorch\nFloatStorage\n)R", "expected a tensor, but found torch.FloatStorage"},
      {"}(" + pickled("a.0") + x + pickled("a") + x + "\x85u",
       "\"a.0\": two tensors have this key"},
      {pickled_view(0, {1}, {1}, "Short", "1"), "there is no storage \"1\""},
      {pickled_view(1, {4}, {1}), "reaches past the 4 elements"},
      {pickled_view(0, {3}, {1}, "Float"), "reaches past the 2 elements"},
      {pickled_view(0, {5}, {1LL << 62}), "reaches past"},
      {pickled_view(3, {2}, {-1}), "negative size, stride or offset -1"},
      {pickled_view(0, {2}, {}), "the shape [2], but the strides []"},
      {pickled_view(0, {1LL << 40, 1LL << 40}, {0, 0}), "64-bit integer"},
  };
  for (const auto& [pickle, cause] : cases) CHECK_REFUSED(load_pickle(pickle), cause);
}

TEST_CASE("a small pickle cannot ask for much work") {
  const std::string x = pickled_view(0, {}, {});
  CHECK(load_pickle(x + std::string(100, '\x85')).size() == 1);
  CHECK_REFUSED(load_pickle(x + std::string(100'000, '\x85')), "deeper than the limit of 100");
  CHECK_REFUSED(load_pickle("]q\0h\0a"s), "contains itself");
  CHECK(load_pickle(doubled("N", 80)).empty());
  CHECK(load_pickle(doubled(x, 5)).size() == 32);
  CHECK_REFUSED(load_pickle(doubled(x, 80)), "more keys than the limit");

  constexpr std::int64_t many = 1LL << 32;
  CHECK_REFUSED(
      load_pickle("ctorch._utils\n_rebuild_sparse_tensor\nctorch.serialization\n_get_layout\n" +
                  pickled("torch.sparse_coo") + "\x85R" +
                  pickled_view(0, {1, many}, {0, 0}, "Long") +
                  pickled_view(0, {many}, {0}, "Float") + "ctorch\nSize\n" + pickled_tuple({1}) +
                  "\x85R\x87\x86R"),
      "as large as their storages");
}

TEST_CASE("a pickle has a limit on its instructions") {
  CHECK_REFUSED(load_pickle(std::string(detail::Pickle::most_instructions, '(')),
                "more instructions than the limit");
}

TEST_CASE("a damaged PyTorch file, or a file of another kind, is refused") {
  const Folder folder;
  const std::string path = folder / "f";
  io::save_npz({{"x", ones({1})}}, path);
  CHECK_REFUSED(io::load_pytorch(path), "load_npz reads it");
  io::save_safetensors({{"x", ones({1})}}, path);
  CHECK_REFUSED(io::load_pytorch(path), "load_safetensors reads");

  save_pickle(path, pickled_view(0, {4}, {1}));
  const std::string whole = contents(path);
  std::string changed = whole;
  changed[whole.find("\1\0\2\0\3\0"s)] = 9;
  put(path, changed);
  CHECK_REFUSED(io::load_pytorch(path), "do not match its checksum");
  put(path, whole);
  check_every_truncation(path, [](const auto& name) { return io::load_pytorch(name); });
}
