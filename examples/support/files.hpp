#pragma once

#include <array>
#include <string>
#include <string_view>

namespace example {

/// The files of a model's folder that make up its tokenizer.
inline constexpr std::array tokenizer_files{
    "tokenizer.json",    "tokenizer_config.json", "special_tokens_map.json",
    "added_tokens.json", "chat_template.jinja",   "vocab.json",
    "merges.txt"};

/// A file's bytes, as they are.
[[nodiscard]] std::string read_file(const std::string& path);

/// Replaces a file all at once.
void write_file(const std::string& path, std::string_view bytes);

/// Makes a folder if it is not there, and refuses one that cannot be written to.
void make_folder(const std::string& path);

/// The same for a model. Unless `force` is set, it refuses a folder that has one of its files.
void make_model_folder(const std::string& path, bool force);

/// Refuses a path where no file could be saved, so that this is known before the work is done.
void check_can_save(const std::string& path);

}  // namespace example
