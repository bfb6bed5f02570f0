#include "framework/data/progress.hpp"

#include <doctest/doctest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <thread>

#include "framework/core/error.hpp"
#include "framework/core/function_ref.hpp"
#include "framework/data/logging/progress_text.hpp"

using namespace ember;
using namespace ember::detail;

namespace {

/// What `body` writes to standard error, which meanwhile is a file.
std::string captured(FunctionRef<void()> body) {
  std::FILE* file = std::tmpfile();
  const int saved = dup(STDERR_FILENO);
  dup2(fileno(file), STDERR_FILENO);
  body();
  dup2(saved, STDERR_FILENO);
  close(saved);
  std::string text(4096, '\0');
  text.resize(pread(fileno(file), text.data(), text.size(), 0));
  std::fclose(file);
  return text;
}

}  // namespace

TEST_CASE("progress shows the share, the values, the rate and the time left") {
  ProgressStatus status{
      .label = "epoch 1", .total = 400, .done = 100, .seconds = 2, .values = {{"loss", 1.25}}};
  CHECK(progress_line(status) == "epoch 1:  25%  100/400  loss 1.2500  50.0/s  6.0s left");
  CHECK(progress_bar(status, 65, false) ==
        "epoch 1 ##......  25%  100/400  loss 1.2500  50.0/s  6.0s left");
  CHECK(progress_bar(status, 65, true).starts_with("epoch 1 ██░░░░░░ "));
  for (int columns = 0; columns < 120; ++columns) {
    CHECK(std::ssize(progress_bar(status, columns, false)) <= columns);
  }
  CHECK(progress_bar({.label = "époque"}, 2, true) == "ép");

  status = {.label = "slow", .total = 1000, .done = 1, .seconds = 119.7, .values = {{"lr", 1e-5}}};
  CHECK(progress_line(status) == "slow:   0%     1/1000  lr 1.00e-05  2m00s each  33h13m left");
  CHECK(progress_line({.label = "nothing", .finished = true}) == "nothing: 100%  0/0");
  CHECK(progress_line({.label = "stream", .total = INT64_MAX, .done = 100, .seconds = 2}) ==
        "stream: 100  50.0/s  in 2.0s");
}

TEST_CASE("in a file, progress is one plain line per quarter" * doctest::test_suite("threads")) {
  const std::string text = captured([] {
    data::Progress bar("epoch", 400);
    const auto work = [&] {
      for (int step = 0; step < 200; ++step) {
        bar.set("loss", 0.5);
        bar.advance();
      }
    };
    const std::jthread other(work);
    work();
  });
  CHECK(std::ranges::count(text, '\n') == 4);
  CHECK(text.find_first_of("\r\x1b") == std::string::npos);
  CHECK(text.starts_with("epoch:  25%  100/400  loss 0.5000  "));
  CHECK(text.find("\nepoch: 100%  400/400  loss 0.5000  ") != std::string::npos);
}

TEST_CASE("progress finishes once, where it stands, and refuses negative numbers") {
  const std::string text = captured([] {
    data::Progress bar("early", 100);
    bar.advance(10);
    CHECK_THROWS_AS(bar.advance(-1), Error);
    bar.finish();
    bar.advance(50);
  });
  CHECK(text.starts_with("early:  10%   10/100"));
  CHECK(std::ranges::count(text, '\n') == 1);
  CHECK_THROWS_AS(data::Progress("bad", -1), Error);
  CHECK(captured([] { data::Progress("empty", 0).advance(); }).starts_with("empty: 100%"));
}

TEST_CASE("resumed progress takes its rate from the new steps, and disabled progress is silent") {
  CHECK(progress_line({.label = "on", .total = 400, .initial = 200, .done = 300, .seconds = 2}) ==
        "on:  75%  300/400  50.0/s  2.0s left");
  const std::string text = captured([] {
    data::Progress bar("on", 100, {.initial = 60});
    bar.set({{"a", 1}, {"b", 2}});
    bar.advance();
  });
  CHECK(text.starts_with("on:  61%   61/100  a 1.0000  b 2.0000"));
  CHECK(std::ranges::count(text, '\n') == 1);
  CHECK(captured([] { data::Progress("off", 4, {.disable = true}).advance(4); }).empty());
}
