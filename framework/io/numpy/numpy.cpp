#include "framework/io/numpy.hpp"

#include <algorithm>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/io/detail/left_out.hpp"
#include "framework/io/detail/recognize.hpp"
#include "framework/io/detail/sparse_arrays.hpp"
#include "framework/io/numpy/npy_header.hpp"
#include "framework/io/zip/zip.hpp"

namespace ember::io {

using namespace detail;

namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::string_view extension = ".npy";
constexpr std::int64_t longest_header = 0xFFFF;

/// The same elements with the order of dimensions reversed, which turns one order into the other.
Tensor reversed(const Tensor& tensor) {
  Layout layout = tensor.layout();
  std::ranges::reverse(layout.shape);
  std::ranges::reverse(layout.strides);
  return tensor.view(layout);
}

/// The two pieces of an npy file.
struct NpyBytes {
  std::string header;
  HostBytes elements;
};

NpyBytes npy_bytes(const Variable& variable) {
  const Tensor& tensor = value_of(variable).tensor;
  const bool fortran_order = !tensor.is_contiguous() && reversed(tensor).is_contiguous();
  std::string text = to_python({.type = &stored_type(tensor.dtype()),
                                .fortran_order = fortran_order,
                                .shape = tensor.shape()});
  std::string header = std::string(magic) + '\1' + '\0';
  constexpr std::size_t alignment = 64;
  text.append(-(header.size() + 2 + text.size() + 1) % alignment, ' ') += '\n';
  append_little_endian(header, text.size(), 2);
  return {header + text, HostBytes(Variable(fortran_order ? reversed(tensor) : tensor))};
}

/// Reads an npy file of `size` bytes, which `read` gives in order.
Tensor read_npy(std::int64_t size, ReadBytes read) {
  const auto check_left = [&](std::int64_t count, std::string_view what) {
    if (count > size)
      fail("it is truncated: {} needs {} bytes, but {} are left", what, count, size);
  };
  const auto take = [&](std::int64_t count) {
    check_left(count, "its header");
    std::string bytes(count, '\0');
    read(reinterpret_cast<std::byte*>(bytes.data()), count);
    size -= count;
    return bytes;
  };
  if (take(magic.size()) != magic) fail("it is no npy file");
  const std::string version = take(2);
  if (version[0] < 1 || version[0] > 3 || version[1] != 0) {
    fail("its npy version is {}.{}, but only 1.0, 2.0 and 3.0 are read",
         static_cast<std::uint8_t>(version[0]), static_cast<std::uint8_t>(version[1]));
  }
  const int length_bytes = version[0] == 1 ? 2 : 4;
  const auto length = static_cast<std::int64_t>(little_endian(take(length_bytes), length_bytes));
  if (length > longest_header)
    fail("its header claims {} bytes, but the limit is {}", length, longest_header);
  NpyHeader header = parse_npy_header(take(length));

  const std::int64_t bytes = stored_bytes(*header.type, header.shape);
  const std::string array =
      fmt::format("{} of shape {}", header.type->numpy_name, to_string(header.shape));
  check_left(bytes, array);
  if (bytes < size) fail("it goes on for {} bytes after its {}", size - bytes, array);
  if (header.fortran_order) std::ranges::reverse(header.shape);
  const Tensor tensor = read_elements(*header.type, header.shape, header.order, read);
  return header.fortran_order ? reversed(tensor) : tensor;
}

/// Not what an archiver adds when someone zips a folder of npy files.
bool is_array(std::string_view name) {
  return !name.ends_with('/') && !name.starts_with("__MACOSX/") && !name.ends_with(".DS_Store");
}

}  // namespace

void save_npy(const Variable& tensor, const std::string& path) {
  concerning("save_npy: " + path, [&] {
    check_savable("the Variable", tensor);
    const NpyBytes bytes = npy_bytes(tensor);
    AtomicFile file(path);
    file.write(bytes.header);
    file.write(bytes.elements.view());
    file.commit();
  });
}

Variable load_npy(const std::string& path, const LoadOptions& options) {
  return concerning("load_npy: " + path, [&] {
    const InputFile file(path);
    if (!file.starts_with(magic)) refuse_format(file, "npy");
    std::int64_t position = 0;
    const Tensor tensor = read_npy(file.size(), [&](std::byte* into, std::int64_t count) {
      file.read(position, count, into);
      position += count;
    });
    return Variable(on_device(tensor, options.device));
  });
}

void save_npz(const StateDict& tensors, const std::string& path, const NpzOptions& options) {
  concerning("save_npz: " + path, [&] {
    const StateDict arrays = split_sparse(tensors);
    for (const auto& [name, tensor] : arrays) check_savable(in_quotes(name), tensor);
    ZipWriter archive(path);
    for (const auto& [name, tensor] : arrays) {
      const NpyBytes bytes = npy_bytes(tensor);
      archive.add(name + std::string(extension), {bytes.header, bytes.elements.view()},
                  options.compressed);
    }
    archive.commit();
  });
}

StateDict load_npz(const std::string& path, const LoadOptions& options) {
  const std::string subject = "load_npz: " + path;
  LeftOut left_out;
  StateDict tensors = concerning(subject, [&] {
    const InputFile file(path);
    if (!file.starts_with(zip_local_header) && !file.starts_with(zip_end_record))
      refuse_format(file, "npz");
    refuse_if_pickled(file);
    ZipReader archive(file);
    const std::vector<std::string> names = archive.names();
    StateDict arrays;
    for (std::size_t i = 0; i < names.size(); ++i) {
      std::string key = names[i];
      if (!is_array(key)) continue;
      if (key.ends_with(extension)) key.resize(key.size() - extension.size());
      // An array that is left out is still verified, since damage can look like another dtype.
      archive.read(i, [&](std::int64_t size, ReadBytes read) {
        left_out.attempt(key, [&] {
          if (!arrays.emplace(key, Variable(on_device(read_npy(size, read), options.device)))
                   .second)
            fail("two members have this name");
        });
      });
    }
    return join_sparse(std::move(arrays));
  });
  left_out.report(subject);
  return tensors;
}

}  // namespace ember::io
