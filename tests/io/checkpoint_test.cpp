#include "tests/io/samples.hpp"

using namespace ember;
using namespace ember::test;

namespace {

enum class Phase : std::uint8_t { warming, cooling };

/// A user's own kind of part.
struct Best {
  double loss = 0;
  int epoch = 0;

  [[nodiscard]] StateDict state_dict() const {
    return io::pack({{"loss", loss}, {"epoch", epoch}});
  }
  void load_state_dict(const StateDict& state) {
    io::unpack({{"loss", loss}, {"epoch", epoch}}, state);
  }
};

struct Values {
  bool flag = false;
  std::uint64_t large = 0;
  float ratio = 0;
  Phase phase = Phase::warming;
  std::string text;
  std::vector<std::string> words;
  std::vector<int> counts;
  std::vector<double> losses;
  Generator generator;
  Variable tensor;
  StateDict extra;
  Best best;

  io::Parts parts() {
    return {{"flag", flag},           {"large", large},   {"ratio", ratio},   {"phase", phase},
            {"text", text},           {"words", words},   {"counts", counts}, {"losses", losses},
            {"generator", generator}, {"tensor", tensor}, {"extra", extra},   {"best", best}};
  }
};

}  // namespace

TEST_CASE("a checkpoint restores every kind of part, and the default generator") {
  const Folder folder;
  Values saved{.flag = true,
               .large = ~0ULL,
               .ratio = 0.1F,
               .phase = Phase::cooling,
               .text = std::string("a\0\xFF", 3),
               .words = {"", "two words", ""},
               .counts = {-1, 7},
               .losses = {},
               .generator = Generator(~5ULL),
               .tensor = randn({2, 3}).t(),
               .extra = {{"a.b", ints({4})}},
               .best = {0.3, 4}};
  io::save_checkpoint(saved.parts(), folder / "f");
  const Numbers next = numbers(randn({3}));

  Values loaded;
  loaded.losses = {1};
  io::load_checkpoint(loaded.parts(), folder / "f");
  check_identical(io::pack(loaded.parts()), io::pack(saved.parts()));
  CHECK(loaded.large == ~0ULL);
  CHECK(loaded.text == saved.text);
  CHECK((loaded.words == saved.words));
  CHECK(loaded.generator.state() == saved.generator.state());
  CHECK(loaded.best.epoch == 4);
  CHECK(numbers(randn({3})) == next);
}

TEST_CASE("a checkpoint that does not fit changes nothing") {
  const Folder folder;
  const std::string path = folder / "f";
  io::save_checkpoint({{"first", nn::Linear(2, 2)}, {"epoch", 300}, {"last", nn::Linear(2, 3)}},
                      path);
  nn::Linear first(2, 2);
  nn::Linear last(2, 3);
  nn::Linear wider(2, 4);
  int epoch = 0;
  std::uint8_t narrow = 0;
  std::string text;
  const Numbers weight = numbers(first.weight);
  const RandomState random = default_generator().state();

  const auto load = [&](const io::Part& second, const io::Part& third) {
    io::load_checkpoint({{"first", first}, second, third}, path);
  };
  CHECK_REFUSED(load({"epoch", epoch}, {"last", wider}), "last: load_state_dict: the state does");
  CHECK_REFUSED(load({"epoch", narrow}, {"last", last}), "epoch: 300 is outside the range");
  CHECK_REFUSED(load({"epoch", text}, {"last", last}), "but found one int64 number");
  CHECK_REFUSED(load({"epoch", 1}, {"last", last}), "it can only be saved");
  CHECK_REFUSED(load({"step", epoch}, {"last", last}), "it has no part \"step\"; it has");
  CHECK_REFUSED(io::load_checkpoint({{"first", first}}, path), "also has \"epoch\" \"last\"");
  CHECK(numbers(first.weight) == weight);
  CHECK(epoch == 0);

  io::load_checkpoint({{"epoch", epoch}}, path, {.partial = true});
  CHECK(epoch == 300);
  CHECK(default_generator().state() == random);

  CHECK_REFUSED(io::save_checkpoint({{"a", 1}, {"a", 2}}, path), "two parts are named \"a\"");
  CHECK_REFUSED(io::save_checkpoint({{"a.b", 1}}, path), "has a dot");
}

TEST_CASE("no changed byte of a checkpoint goes unnoticed") {
  const Folder folder;
  const std::string path = folder / "f";
  Variable x = ones({2});
  io::save_checkpoint({{"x", x}}, path);
  const std::string whole = contents(path);
  for (std::size_t at = 0; at < whole.size(); ++at) {
    INFO(at);
    std::string changed = whole;
    changed[at] ^= 1;
    put(path, changed);
    CHECK_REFUSED(io::load_checkpoint({{"x", x}}, path), path.c_str());
  }
}

TEST_CASE("a checkpoint of another version, or plain weights, are refused as such") {
  const Folder folder;
  io::save_safetensors({}, folder / "f", {.metadata = {{"ember.checkpoint", "2"}}});
  CHECK_REFUSED(io::load_checkpoint({}, folder / "f"), "its format version is \"2\"");
  io::save_safetensors({}, folder / "f");
  CHECK_REFUSED(io::load_checkpoint({}, folder / "f"), "but no checkpoint");
}

TEST_CASE("a missing key does not undefine a Variable, but a saved undefined one does") {
  Variable w = ones({2});
  int n = 0;
  CHECK_REFUSED(io::unpack({{"w", w}, {"n", n}}, io::pack({{"n", 3}})), "w: it is missing");
  CHECK(numbers(w) == Numbers{1, 1});
  io::unpack({{"w", w}}, io::pack({{"w", Variable()}}));
  CHECK_FALSE(w.defined());
}
