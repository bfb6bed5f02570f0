#pragma once

// Every parser of users' files, as the fuzzer and the test of its seeds call it.

#include <map>
#include <stdexcept>
#include <string>

#include "framework/io/pytorch/flatten.hpp"
#include "tests/io/run.hpp"

namespace ember::test {

struct Reader {
  /// Reads a file and uses what it holds. It may throw nothing but an `Error`.
  void (*read)(const std::string& path);
  /// The most bytes of tensors that one byte of the file can stand for.
  std::int64_t expansion;
};

inline void use(const Variable& tensor) { (void)tensor.clone(); }

inline void use(const StateDict& tensors) {
  for (const auto& entry : tensors) use(entry.second);
}

/// PyTorch's views may repeat an element any number of times, so only their corners are read.
inline void use_views(const StateDict& tensors) {
  for (auto [key, tensor] : tensors) {
    for (int dim = 0; dim < tensor.dim() && !tensor.is_sparse(); ++dim) {
      if (tensor.size(dim) > 2) tensor = tensor.slice(dim, 0, {}, tensor.size(dim) - 1);
    }
    use(tensor);
  }
}

/// The data.pkl of a PyTorch file, which no archive then keeps from changing its length.
inline void read_pickle(const std::string& path) {
  const detail::InputFile file = detail::concerning(path, [&] { return detail::InputFile(path); });
  const auto storage = [](std::string_view /*key*/, const detail::StoredType& type) {
    return detail::value_of(zeros({32}, {type.dtype})).tensor;
  };
  detail::LeftOut left_out;
  use_views(detail::concerning(path, [&] {
    return detail::flatten_pickle(file.bytes(0, file.size(), "the pickle"), storage, left_out);
  }));
}

/// A checksum would stop nearly every change, so the state also goes straight to the parts.
inline void read_checkpoint(const std::string& path) {
  Run run;
  try {
    io::load_checkpoint(run.parts(), path);
  } catch (const Error&) {
    io::Parts parts = run.parts();
    parts.emplace_back("default_generator", default_generator());
    io::unpack(parts, io::load_safetensors(path));
  }
  run.steps = 0;
  run.train(1, [] {});
}

inline void read_every_column(const std::string& path) {
  const data::Table table = data::read_table(path);
  for (const std::string& column : table.columns()) (void)table.strings(column);
  use(table.matrix(table.columns().empty() ? table.columns()
                                           : std::vector{table.columns().back()}));
}

/// A stream also has to give the cells that `read_table` gives.
inline void stream_every_column(const std::string& path) {
  const std::vector<std::string> names = data::TableStream(path).columns();
  data::TableStreamOptions options{.text = names, .table = {.columns = names}};
  if (!names.empty()) options.categorical.push_back({names[0], 7, '|'});
  const data::TableStream stream(path, options);
  data::DataLoader loader(stream, {.batch_size = INT64_MAX});
  for (const data::TableBatch& batch : loader) {
    const data::Table table = data::read_table(path, {.columns = names});
    for (std::size_t column = 0; column < names.size(); ++column)
      if (batch.texts[column] != table.strings(names[column])) throw std::logic_error(path);
  }
}

inline const std::map<std::string, Reader>& readers() {
  constexpr std::int64_t widening = 4;
  constexpr std::int64_t deflate = 1032;
  static const std::map<std::string, Reader> all = {
      {"safetensors", {[](const std::string& path) { use(io::load_safetensors(path)); }, widening}},
      {"npy", {[](const std::string& path) { use(io::load_npy(path)); }, widening}},
      {"npz", {[](const std::string& path) { use(io::load_npz(path)); }, widening * deflate}},
      {"pytorch",
       {[](const std::string& path) { use_views(io::load_pytorch(path)); }, widening * deflate}},
      {"pickle", {read_pickle, widening * deflate}},
      {"checkpoint", {read_checkpoint, widening}},
      {"idx", {[](const std::string& path) { use(data::read_idx(path)); }, widening * deflate}},
      {"table", {read_every_column, widening * deflate}},
      {"stream", {stream_every_column, 2 * widening * deflate}}};
  return all;
}

}  // namespace ember::test
