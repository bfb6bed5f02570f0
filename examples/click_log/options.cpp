// The command line of a `Task`.

#include "framework/core/error.hpp"
#include "task.hpp"

namespace example::click_log {

void Task::add_options(CommandLine& cli) {
  cli.option("--train", train, "Your own log: CSV or TSV, gzipped or not, of any length");
  cli.option("--label", label, "Its column of clicks, 0 or 1");
  cli.option("--threshold", threshold, "Count a label of at least this as a click, as for ratings");
  cli.option("--categorical", categorical, "Its columns of ids, such as user:1000000,item");
  cli.option("--bags", bags, "Its columns with a list of ids in each cell");
  cli.option("--separator", separator, "What stands between the ids of such a list");
  cli.option("--numeric", numeric, "Its columns of numbers, such as price,age");
  cli.positive("--buckets", buckets, "The rows of a table whose column names no number");
  cli.option("--epochs", epochs, "Passes over the log; by default 1, or those of a resumed run");
  cli.positive("--shuffle-buffer", shuffle_buffer, "The rows that are shuffled together");
  cli.option("--encoding", encoding, "Of the files, where it cannot be told");
  cli.option("--checkpoint", checkpoint, "Saved after each epoch, and at Ctrl-C");
  cli.positive("--checkpoint-every", checkpoint_every, "And after this many steps");
  cli.flag("--resume", resume, "Go on from the checkpoint, on any number of ranks");
  cli.option("--save", save, "Where to save the trained model");
  cli.option("--load", load, "A model, an export or a checkpoint, in place of training");
  cli.option("--export", export_to, "Where to save the model with 8-bit tables");
  cli.option("--test", test, "A log with labels, whose AUC is printed");
  cli.option("--score", score, "A log for which each row's line and probability are printed");
}

bool Task::is_asked_for(const CommandLine& cli) const {
  const auto refuse_schema = [&](const std::string& reason) {
    cli.refuse({"--label", "--threshold", "--categorical", "--bags", "--separator", "--numeric",
                "--buckets", "--shuffle-buffer"},
               reason);
  };
  const auto refuse_training = [&](const std::string& reason) {
    cli.refuse({"--epochs", "--checkpoint", "--checkpoint-every", "--resume", "--save"}, reason);
  };
  if (train.empty() && load.empty()) {
    refuse_schema("needs --train");
    refuse_training("needs --train");
    cli.refuse({"--export", "--test", "--score", "--encoding"}, "needs --train or --load");
    return false;
  }
  cli.refuse({"--items", "--tags", "--steps", "--require"}, "is only for the generated log");
  if (!load.empty()) {
    cli.refuse({"--train"}, "does not go with --load; --resume goes on from a checkpoint");
    refuse_training("does not go with --load");
    if (test.empty() && score.empty() && export_to.empty())
      throw ember::Error("--load needs --test, --score or --export");
  }
  if (resume || !load.empty()) {
    refuse_schema("is saved with the model");
    cli.refuse({"--width", "--lr", "--seed", "--batch-size"}, "is saved with the model");
  }
  if (epochs < 0) throw ember::Error("--epochs must not be negative");
  if (separator.size() != 1) throw ember::Error("--separator must be one ASCII character");
  return true;
}

}  // namespace example::click_log
