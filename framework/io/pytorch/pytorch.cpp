#include "framework/io/pytorch.hpp"

#include <map>
#include <vector>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/io/detail/recognize.hpp"
#include "framework/io/pytorch/flatten.hpp"
#include "framework/io/zip/zip.hpp"

namespace ember::io {

using namespace detail;

namespace {

/// A zip archive with one folder, which holds "data.pkl", and each storage as "data/KEY".
class TorchArchive {
 public:
  explicit TorchArchive(const InputFile& file) : zip_(file, ZeroChecksum::means_none) {
    const std::vector<std::string> names = zip_.names();
    std::string folder;
    for (const std::string& name : names) {
      const std::string own = name.substr(0, name.find('/')) + '/';
      if (name == own + "data.pkl") folder = own;
    }
    if (folder.empty()) {
      fail(
          "it is a zip archive, but has no data.pkl as torch.save writes; if it is an npz file, "
          "load_npz reads it");
    }
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (names[i].starts_with(folder) &&
          !records_.emplace(names[i].substr(folder.size()), i).second)
        fail("two members have the name {}", in_quotes(names[i]));
    }
    if (records_.contains("constants.pkl")) refuse_torchscript(file);
    const std::string order = records_.contains("byteorder") ? text("byteorder") : "little";
    if (order != "little" && order != "big") fail("it has the byte order {}", in_quotes(order));
    order_ = order == "big" ? std::endian::big : std::endian::little;
  }

  [[nodiscard]] std::string text(const std::string& name) {
    std::string bytes;
    zip_.read(records_.at(name), [&](std::int64_t size, ReadBytes read) {
      if (size > Pickle::most_bytes)
        fail("it has {} bytes, but the limit is {}", size, Pickle::most_bytes);
      bytes.resize(size);
      read(reinterpret_cast<std::byte*>(bytes.data()), size);
    });
    return bytes;
  }

  [[nodiscard]] Tensor storage(std::string_view key, const StoredType& type) {
    const auto record = records_.find(fmt::format("data/{}", key));
    if (record == records_.end()) fail("there is no storage {}", in_quotes(key));
    Tensor elements;
    zip_.read(record->second, [&](std::int64_t size, ReadBytes read) {
      elements = read_elements(type, {size / type.size}, order_, read);
    });
    return elements;
  }

 private:
  ZipReader zip_;
  std::map<std::string, std::size_t> records_;
  std::endian order_ = std::endian::little;
};

}  // namespace

StateDict load_pytorch(const std::string& path, const LoadOptions& options) {
  const std::string subject = "load_pytorch: " + path;
  LeftOut left_out;
  StateDict tensors = concerning(subject, [&] {
    const InputFile file(path);
    if (!file.starts_with(zip_local_header)) refuse_format(file, "PyTorch");
    TorchArchive archive(file);
    const auto read = [&](std::string_view key, const StoredType& type) {
      return on_device(archive.storage(key, type), options.device);
    };
    return flatten_pickle(archive.text("data.pkl"), read, left_out);
  });
  left_out.report(subject);
  return tensors;
}

}  // namespace ember::io
