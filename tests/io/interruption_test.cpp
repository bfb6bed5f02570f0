// A limit on the size of files stops a save at any chosen byte: with a kill, or as a full disk
// does.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <functional>

#include "tests/io/run.hpp"
#include "tests/io/samples.hpp"
#include "tests/support/settings.hpp"

using namespace ember;
using namespace ember::test;

namespace fs = std::filesystem;

namespace {

enum class Stop : std::uint8_t { kill, full_disk };
enum class Ending : std::uint8_t { finished, refused, killed, otherwise };

void stop_writes_at(std::size_t byte, Stop how) {
  const rlimit limit{byte, byte};
  setrlimit(RLIMIT_FSIZE, &limit);
  std::signal(SIGXFSZ, how == Stop::kill ? +[](int) { std::raise(SIGKILL); } : SIG_IGN);
}

Ending in_child_process(FunctionRef<void()> work) {
  const RestoreSettings restore;
  set_num_threads(1);  // a child has none of its parent's threads
  const pid_t child = fork();
  if (child == 0) {
    try {
      work();
      _exit(0);
    } catch (const Error& error) {
      _exit(std::string(error.what()).find(": cannot write it: ") != std::string::npos ? 1 : 2);
    }
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  if (WIFSIGNALED(status)) return WTERMSIG(status) == SIGKILL ? Ending::killed : Ending::otherwise;
  if (WEXITSTATUS(status) == 1) return Ending::refused;
  return WEXITSTATUS(status) == 0 ? Ending::finished : Ending::otherwise;
}

std::ptrdiff_t count_files(const Folder& folder) {
  return std::distance(fs::directory_iterator(folder / ""), {});
}

}  // namespace

TEST_CASE("after a kill or a full disk at any point of any save, the previous file is whole") {
  const StateDict tensors = {{"a", randn({300})}, {"b", arange(100)}};
  const std::function<void(const std::string&)> saves[] = {
      [&](const auto& path) { io::save_safetensors(tensors, path); },
      [&](const auto& path) { io::save_checkpoint({{"tensors", tensors}}, path); },
      [&](const auto& path) { io::save_npy(tensors.at("a"), path); },
      [&](const auto& path) { io::save_npz(tensors, path); },
      [&](const auto& path) { io::save_npz(tensors, path, {.compressed = true}); }};
  for (const auto& save : saves) {
    const Folder folder;
    const std::string path = folder / "f";
    save(path);
    const std::string whole = contents(path);
    const auto stopped = [&](std::size_t byte, Stop how) {
      return in_child_process([&] { stop_writes_at(byte, how), save(path); });
    };
    put(path, "previous");
    for (const std::size_t byte : {0UL, 9UL, whole.size() / 2, whole.size() - 1}) {
      const std::ptrdiff_t files = count_files(folder);
      CHECK(stopped(byte, Stop::full_disk) == Ending::refused);
      CHECK(count_files(folder) == files);
      CHECK(stopped(byte, Stop::kill) == Ending::killed);
      CHECK(contents(path) == "previous");
    }
    CHECK(stopped(whole.size(), Stop::kill) == Ending::finished);
    CHECK((contents(path) == whole));
  }
}

TEST_CASE("a run that is killed in the middle of saves, and resumed, equals an unbroken one") {
  constexpr int last_step = 14;
  const Folder folder;
  manual_seed(1);
  Run unbroken;
  unbroken.train(last_step, [] {});
  io::save_checkpoint(unbroken.parts(), folder / "unbroken");
  const std::string expected = contents(folder / "unbroken");

  const std::string path = folder / "broken";
  const auto go_on = [&](int fatal_step) {
    const bool resumes = fs::exists(path);
    manual_seed(resumes ? 100 + fatal_step : 1);
    Run run;
    if (resumes) io::load_checkpoint(run.parts(), path);
    run.train(last_step, [&] {
      if (run.steps == fatal_step) stop_writes_at(expected.size() * fatal_step / 30, Stop::kill);
      io::save_checkpoint(run.parts(), path);
    });
  };
  // An epoch has four steps, so these resume at its start, in its middle and at its very end.
  for (const int fatal_step : {1, 3, 5, 6, 12}) {
    CHECK(in_child_process([&] { go_on(fatal_step); }) == Ending::killed);
    int saved_steps = 0;
    if (fs::exists(path)) io::load_checkpoint({{"steps", saved_steps}}, path, {.partial = true});
    CHECK(saved_steps == fatal_step - 1);
  }
  go_on(0);
  CHECK((contents(path) == expected));
}

TEST_CASE("a save follows links, keeps permissions, and leaves a reader its old file") {
  const Folder folder;
  fs::create_symlink("real", folder / "latest");
  io::save_safetensors({{"x", ones({1})}}, folder / "latest");
  const auto private_file = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(folder / "real", private_file);
  const io::SafetensorsFile reader(folder / "latest");
  io::save_safetensors({{"x", zeros({1})}}, folder / "latest");

  CHECK(fs::is_symlink(folder / "latest"));
  CHECK(fs::status(folder / "real").permissions() == private_file);
  CHECK(numbers(io::load_safetensors(folder / "real").at("x")) == Numbers{0});
  CHECK(numbers(reader.load("x")) == Numbers{1});
  CHECK(count_files(folder) == 2);
}

TEST_CASE("a save writes into a pipe, and refuses a folder or a missing one") {
  const Folder folder;
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  const int reader = open((folder / "pipe").c_str(), O_RDONLY | O_NONBLOCK);
  io::save_npy(ones({1}), folder / "pipe");
  char bytes[200];
  CHECK(read(reader, bytes, sizeof bytes) == 132);
  close(reader);
  CHECK(fs::is_fifo(folder / "pipe"));

  CHECK_REFUSED(io::save_npy(ones({1}), folder / ""), "Is a directory");
  CHECK_REFUSED(io::save_npy(ones({1}), folder / "absent/f"), "absent/f: cannot create a file");
}
