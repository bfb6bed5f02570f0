#include "search_task.hpp"

#include <filesystem>
#include <utility>

#include "command_line.hpp"
#include "files.hpp"
#include "framework/core/error.hpp"
#include "text.hpp"

namespace example {
namespace {

using ember::Error;

SearchSettings search_settings_of(int argc, const char* const* argv) {
  SearchSettings s;
  CommandLine cli(
      "Finds the texts that are nearest in meaning to a query, with a BERT-family encoder. With\n"
      "--pairs it fine-tunes the encoder first. Without a query, it reads them from standard "
      "input.");
  cli.option("--model", s.model, "A folder from scripts/fetch-model, or from --save");
  cli.option("--texts", s.texts, "What to search: a table, or one text on each line");
  cli.option("--query", s.query, "What to look for");
  cli.option("--queries", s.queries, "Many queries: a table, or one on each line");
  cli.positive("--top", s.top, "How many texts to print for a query");
  cli.option("--index", s.index, "A file that keeps the texts' vectors for the next run");
  cli.option("--embeddings", s.embeddings, "Where to write the texts' vectors, as NumPy's .npy");
  cli.option("--text-column", s.format.text_column, "The column of a table that has the texts");
  cli.option("--query-column", s.query_column, "The column that has the queries");
  cli.flag("--no-header", s.format.no_header, "Tables have no header; columns are 1, 2, ...");
  cli.option("--encoding", s.format.encoding, "For files in neither Unicode nor Windows-1252");
  cli.option("--query-prompt", s.query_prompt, "Goes before each query; by default the model's");
  cli.option("--text-prompt", s.text_prompt, "Goes before each text; by default the model's");
  cli.option("--max-length", s.max_length, "The tokens of a text that count; 0 is the model's");

  cli.option("--pairs", s.pairs, "A table to learn from: queries, and a text that answers each");
  cli.option("--save", s.save, "A folder for the fine-tuned model");
  cli.flag("--force", s.force, "Replace a model or a checkpoint in that folder");
  cli.flag("--resume", s.resume, "Go on from where Ctrl-C stopped the same command");
  cli.positive("--epochs", s.epochs, "The passes over the pairs");
  cli.positive("--batch-size", s.batch_size, "The pairs in a step, which are told from each other");
  cli.positive("--lr", s.lr, "AdamW's highest learning rate");
  cli.option("--test-every", s.test_every, "Hold out one in so many queries; 0 for none");
  cli.option("--seed", s.seed, "Seeds the shuffling and the dropout");
  cli.flag("--mixed", s.mixed, "Mixed precision: bfloat16 products, with float32 weights");
  cli.dtype(s.dtype);
  cli.device(s.device);
  cli.parse(argc, argv);

  if (s.model.empty()) {
    throw Error(
        "--model is missing. Download one with\n"
        "`scripts/fetch-model sentence-transformers/all-MiniLM-L6-v2 FOLDER`.");
  }
  if (s.texts.empty() && s.pairs.empty()) throw Error("give --texts FILE or --pairs FILE");
  if (s.texts.empty())
    cli.refuse({"--query", "--queries", "--top", "--index", "--embeddings"}, "needs --texts");
  if (!s.queries.empty()) cli.refuse({"--query"}, "does not go with --queries");
  if (s.query.empty()) cli.refuse({"--query"}, "is empty");
  for (const auto& [option, text] : {std::pair{"--query", s.query},
                                     {"--query-prompt", s.query_prompt},
                                     {"--text-prompt", s.text_prompt}}) {
    if (std::string rest = text; take_whole_characters(rest) != text)
      cli.refuse({option}, "is not UTF-8");
  }
  if (s.pairs.empty()) {
    cli.refuse({"--save", "--force", "--resume", "--epochs", "--batch-size", "--lr", "--test-every",
                "--seed", "--mixed"},
               "needs --pairs");
  } else if (s.dtype != ember::DType::float32) {
    throw Error("fine-tuning needs float32 weights; give --mixed in place of --dtype");
  } else if (s.save.empty()) {
    throw Error("--pairs needs --save FOLDER, to keep what it learns");
  }
  if (s.test_every < 0 || s.test_every == 1)
    throw Error("--test-every: expected 0, or 2 or more, but got " + std::to_string(s.test_every));
  if (s.batch_size < 2) throw Error("--batch-size: expected 2 or more, but got 1");
  return s;
}

void check_search_outputs(const SearchSettings& s) {
  namespace fs = std::filesystem;
  if (!s.save.empty()) {
    make_model_folder(s.save, s.force);
    if (!s.resume && !s.force && fs::exists(s.checkpoint()))
      throw Error(s.checkpoint() + " holds an unfinished run; give --resume, or --force");
  }
  if (!s.index.empty()) check_can_save(s.index);
  if (s.embeddings.empty()) return;
  check_can_save(s.embeddings);
  // This also keeps it from replacing the texts or the model.
  if (!s.embeddings.ends_with(".npy") || s.embeddings == s.index)
    throw Error("--embeddings: expected a .npy file of its own, but got " + s.embeddings);
}

}  // namespace

SearchTask read_search_task(int argc, const char* const* argv) {
  SearchTask task{search_settings_of(argc, argv), {}, {}, {}};
  const SearchSettings& s = task.settings;
  const auto read = [&](const std::string& path, const std::string& role,
                        const std::string& column) {
    FileFormat format = s.format;
    format.text_column = column;
    // Whoever names a column expects a table, though with --pairs it may be that one.
    const bool must_be_table = column != role && s.pairs.empty();
    return path.empty() ? Texts()
                        : read_texts(path, format, "--" + role + "-column", must_be_table);
  };
  task.texts = read(s.texts, "text", s.format.text_column);
  task.queries = read(s.queries, "query", s.query_column);
  if (!s.pairs.empty()) task.pairs = read_pairs(s.pairs, s.query_column, s.format);
  check_search_outputs(s);
  return task;
}

}  // namespace example
