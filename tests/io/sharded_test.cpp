#include "tests/io/samples.hpp"
#include "tests/support/warnings.hpp"

using namespace ember;
using namespace ember::test;

namespace {

/// A layer's weight and bias, each in a shard of its own.
struct ShardedLayer {
  ShardedLayer() {
    io::save_safetensors({{"weight", layer.weight}}, folder / "1",
                         {.metadata = {{"format", "pt"}}});
    io::save_safetensors({{"bias", layer.bias}}, folder / "2");
  }

  [[nodiscard]] std::string index(const std::string& text) const {
    put(folder / "model.safetensors.index.json", text);
    return folder / "model.safetensors.index.json";
  }
  [[nodiscard]] std::string with_bias_in(const std::string& shard) const {
    return index(R"({"metadata": {"total_size": 8}, "weight_map": {"weight": "1", "bias": )" +
                 shard + "}}");
  }

  Folder folder;
  nn::Linear layer{300, 200};
};

}  // namespace

TEST_CASE("a sharded model loads from its index, whole or one tensor at a time") {
  const ShardedLayer saved;
  const std::string index = saved.with_bias_in("\"2\"");
  check_identical(io::load_safetensors(index), saved.layer.state_dict());

  nn::Linear layer(300, 200);
  reset_peak_memory();
  const io::SafetensorsFile file(index);
  CHECK(memory_stats().peak_bytes_in_use == memory_stats().bytes_in_use);
  CHECK(file.metadata().at("format") == "pt");
  CHECK(file.shape("weight") == Shape{200, 300});
  check_identical({{"x", file.load_rows("weight", 190, 10)}},
                  {{"x", saved.layer.weight.detach().narrow(0, 190, 10)}});
  CHECK_REFUSED(file.load_rows("weight", 191, 10), "has no 10 rows from row 191");
  CHECK_REFUSED(file.load_rows("absent", 0, 1), "no such dense tensor");
  io::load_model(layer, index);
  check_identical(layer.state_dict(), saved.layer.state_dict());

  put(index, "\xEF\xBB\xBF\r\n" + contents(index));
  CHECK(io::load_safetensors(index).size() == 2);
}

TEST_CASE("load_model never holds the weights twice, and changes nothing if they do not fit") {
  const Folder folder;
  nn::Linear layer(2000, 1000);
  const StateDict before = {{"weight", layer.weight.detach().clone()},
                            {"bias", layer.bias.detach().clone()}};
  StateDict saved = {{"weight", randn({1000, 2000})}, {"bias", ones({1})}};
  io::save_safetensors(saved, folder / "f");
  CHECK_REFUSED(io::load_model(layer, folder / "f"), "bias must be dense with shape [1000]");
  check_identical(layer.state_dict(), before);

  saved["bias"] = ones({1000});
  io::save_safetensors(saved, folder / "f");
  reset_peak_memory();
  io::load_model(layer, folder / "f");
  CHECK(memory_stats().peak_bytes_in_use - memory_stats().bytes_in_use < 3'000'000);
  check_identical(layer.state_dict(), saved);

  layer.bias = layer.weight;
  io::save_safetensors({{"weight", saved["weight"]}, {"bias", -saved["weight"]}}, folder / "f");
  CHECK_REFUSED(io::load_model(layer, folder / "f"), "are tied");
}

TEST_CASE("an index and its shards may be links, as in Hugging Face's cache") {
  const ShardedLayer saved;
  const Folder snapshot;
  std::filesystem::create_symlink(saved.folder / "1", snapshot / "1");
  std::filesystem::create_symlink(saved.folder / "2", snapshot / "second");
  std::filesystem::create_symlink(saved.with_bias_in("\"second\""), snapshot / "index.json");
  check_identical(io::load_safetensors(snapshot / "index.json"), saved.layer.state_dict());
}

TEST_CASE("the index decides which shard gives a tensor") {
  const ShardedLayer saved;
  io::save_safetensors({{"bias", saved.layer.bias}, {"weight", ones({1})}, {"more", ones({1})}},
                       saved.folder / "2");
  const Warnings warnings;
  check_identical(io::load_safetensors(saved.with_bias_in("\"2\"")), saved.layer.state_dict());
  CHECK(warnings.only(R"("more": it is in "2", but not in the index)"));
}

TEST_CASE("an index that does not match its folder is refused on opening") {
  const ShardedLayer saved;
  put(saved.folder / "pointer", "version https://git-lfs.github.com/spec/v1\n");
  const std::pair<std::string, const char*> cases[] = {
      {R"("3")", "its shard \"3\": cannot open it"},
      {R"("1")", R"(its shard "1": it lacks "bias")"},
      {R"("pointer")", "git lfs pull"},
      {R"("model.safetensors.index.json")", "it is no safetensors file"},
      {R"("a/../../2")", "must lie in the index's folder"},
      {'"' + saved.folder / "2" + '"', "must lie in the index's folder"},
      {R"("2\u0000")", "must lie in the index's folder"},
      {"2", "a JSON number in place of its shard's name"},
      {"1e999", "not valid JSON"},
      {"", "not valid JSON at byte"}};
  for (const auto& [shard, cause] : cases)
    CHECK_REFUSED(io::SafetensorsFile(saved.with_bias_in(shard)), cause);
  CHECK_REFUSED(io::load_safetensors(saved.index(R"({"n_layer": 6})")), "no object \"weight_map\"");
}
