#pragma once

#include <string_view>

#include "framework/io/detail/file.hpp"

namespace ember::detail {

/// Whether the file starts as a safetensors file does: with a length, and then a JSON object.
[[nodiscard]] bool starts_as_safetensors(const InputFile& file);

/// What a file that starts so is, such as "an HDF5 file"; empty if it may be text.
[[nodiscard]] std::string_view binary_format_of(std::string_view start);

/// Refuses what `torch.save` or `pickle` wrote, and says what reads or converts it.
void refuse_if_pickled(const InputFile& file);

/// Refuses what `torch.jit.save` wrote, with the Python that takes its weights out.
[[noreturn]] void refuse_torchscript(const InputFile& file);

/// Refuses a file that is not in the `expected` format, and says what it is if that can be told.
[[noreturn]] void refuse_format(const InputFile& file, std::string_view expected);

}  // namespace ember::detail
