// The tools that show what happens: to_dot and the profiler.

#include <doctest/doctest.h>

#include <cstdio>
#include <ember.hpp>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <thread>

using namespace ember;
using doctest::Contains;

namespace {

int count_of(const std::string& text, const std::string& part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

struct Model : nn::Module {
  nn::Sequential& blocks = child("blocks", nn::Sequential(nn::Linear(3, 4)));
  Variable& gain = parameter("gain", ones({2}));

  Model() { blocks.push_back(nn::Linear(4, 2)); }
};

ProfileRow row_of(const Profiler& profiler, const std::string& name,
                  Activity activity = Activity::forward) {
  for (const ProfileRow& row : profiler.rows()) {
    if (row.name == name && row.activity == activity) return row;
  }
  return {};
}

nlohmann::json trace_of(const Profiler& profiler, const std::string& path) {
  profiler.save_chrome_trace(path);
  nlohmann::json trace = nlohmann::json::parse(std::ifstream(path));
  std::remove(path.c_str());
  return trace.at("traceEvents");
}

}  // namespace

TEST_CASE("to_dot draws each operation once, with shapes and parameter names") {
  const Model model;
  const Variable x = ones({5, 3}, {.requires_grad = true});
  const Variable y = model.gain * model.blocks(x);
  const Variables halves = chunk(y, 2);
  const Variable loss = halves[0].sum() + halves[1].sum();

  const std::string plain = to_dot(loss);
  CHECK(count_of(plain, "fillcolor") == 13);
  CHECK(count_of(plain, " -> ") == 13);
  CHECK(count_of(plain, R"("blocks.0.weight\nfloat32 [4, 3]")") == 1);
  CHECK(count_of(plain, R"("blocks.1.bias\nfloat32 [2]")") == 1);
  CHECK(count_of(plain, R"("leaf\nfloat32 [5, 3]")") == 1);
  CHECK(count_of(plain, R"("chunk\n#0 float32 [3, 2]\n#1 float32 [2, 2]")") == 1);
  CHECK(to_dot(loss, model.named_parameters()) == plain);

  const std::string named = to_dot(loss, {{"a \"b\"\\\n&", x}, {"y", y}, {"absent", {}}});
  CHECK(count_of(named, R"("a \"b\"\\\n&amp;\nfloat32 [5, 3]")") == 1);
  CHECK(count_of(named, R"("mul\ny: float32 [5, 2]")") == 1);
  CHECK(count_of(to_dot(loss, model.blocks.state_dict()), R"("0.weight\n)") == 1);

  loss.backward();
  CHECK(to_dot(loss) == plain);
  CHECK_THROWS_WITH_AS((void)to_dot(ones({2})), Contains("no tape"), Error);
}

TEST_CASE("to_dot draws a deep tape") {
  Variable y = ones({}, {.requires_grad = true});
  for (int i = 0; i < 100'000; ++i) y = -y;
  CHECK(count_of(to_dot(y), " -> ") == 100'000);
}

TEST_CASE("the profiler counts each operation once, forward and backward") {
  const Variable a = ones({8, 4}, {.requires_grad = true});
  const Variable b = ones({4, 2}, {.requires_grad = true});
  Profiler profiler;
  for (int i = 0; i < 3; ++i) {
    const ProfileRegion step("step");
    const ProfileRegion again("step");
    const Variable product = matmul(a, b);
    {
      const ProfileOperation mine(std::string("mine"));
      CHECK_THROWS_AS((void)matmul(a, a), Error);
      (void)exp(product);
    }
    product.sum().backward();
  }
  CHECK_THROWS_WITH_AS(static_cast<void>(Profiler()), Contains("another one"), Error);
  profiler.stop();
  (void)matmul(a, b);

  CHECK(row_of(profiler, "matmul").calls == 3);
  CHECK(row_of(profiler, "matmul").bytes >= 3 * 8 * 2 * 4);
  CHECK(row_of(profiler, "matmul", Activity::backward).calls == 3);
  CHECK(row_of(profiler, "mine").bytes == 3 * 8 * 2 * 4);
  CHECK(row_of(profiler, "exp").calls == 0);
  const ProfileRow step = row_of(profiler, "step", Activity::region);
  CHECK(step.calls == 3);
  double seconds = 0;
  for (const ProfileRow& row : profiler.rows()) seconds += row.name == "step" ? 0 : row.seconds;
  CHECK(seconds <= step.seconds);

  const std::string table = to_string(profiler);
  for (const char* part : {"\nmatmul ", "\ntotal ", "\nregion ", "\nstep "})
    CHECK(count_of(table, part) == 1);
}

TEST_CASE("the profiler ignores a scope that was opened under an earlier one") {
  Profiler first;
  auto early = std::make_unique<ProfileOperation>("early");
  first.stop();
  const Profiler second;
  (void)empty({1});
  early.reset();
  CHECK(first.rows().empty());
  CHECK(second.rows().size() == 1);
  CHECK(row_of(second, "empty").bytes == 4);
}

TEST_CASE("the profiler's trace is JSON, with nested calls inside their callers") {
  const std::string name = "a \"b\"\\\n\u00e9";
  const Profiler profiler;
  CHECK(trace_of(profiler, "nested_trace.json").empty());
  {
    const ProfileOperation outer(name);
    (void)empty({3});
  }
  const nlohmann::json events = trace_of(profiler, "nested_trace.json");
  REQUIRE(events.size() == 2);
  CHECK(events[0].at("name") == "empty");
  CHECK(events[1].at("name") == name);
  CHECK(events[1].at("ph") == "X");
  CHECK(events[1].at("args").at("bytes") == 12);
  CHECK(events[1].at("ts") <= events[0].at("ts"));
  CHECK(events[1].at("dur") >= events[0].at("dur"));
  CHECK_THROWS_WITH_AS(profiler.save_chrome_trace("no/such/folder.json"), Contains("cannot write"),
                       Error);
}

TEST_CASE("a name that is not UTF-8 leaves the trace valid") {
  const Profiler profiler;
  {
    const ProfileRegion region("caf\xE9");
  }
  CHECK(trace_of(profiler, "latin_trace.json").at(0).at("name") == "caf\\xe9");
}

TEST_CASE("the profiler follows every thread" * doctest::test_suite("threads")) {
  const Profiler profiler;
  const auto work = [] {
    for (int i = 0; i < 200; ++i) (void)empty({1});
  };
  std::thread other(work);
  work();
  CHECK(row_of(profiler, "empty").calls >= 200);
  other.join();
  CHECK(row_of(profiler, "empty").calls == 400);
  CHECK(row_of(profiler, "empty").bytes == 1600);
  std::set<int> threads;
  for (const auto& event : trace_of(profiler, "threads_trace.json"))
    threads.insert(event.at("tid").get<int>());
  CHECK(threads.size() == 2);
}
