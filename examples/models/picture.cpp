#include "picture.hpp"

#include <stb/stb_image.h>

#include <algorithm>
#include <climits>
#include <memory>
#include <string_view>

#include "examples/support/files.hpp"

namespace example {

using namespace ember;

namespace {

/// The unsigned number in `size` bytes, or 0 if they are not all there.
std::size_t number_at(std::string_view bytes, std::size_t offset, std::size_t size,
                      bool big_endian) {
  std::size_t number = 0;
  for (std::size_t i = 0; offset + size <= bytes.size() && i < size; ++i)
    number =
        number << 8 | static_cast<unsigned char>(bytes[offset + (big_endian ? i : size - 1 - i)]);
  return number;
}

/// The Exif block among a JPEG's leading segments, or nothing.
std::string_view exif_of(std::string_view jpeg) {
  constexpr std::string_view tag("Exif\0\0", 6);
  for (std::size_t at = 2; at + 4 < jpeg.size() && jpeg[at] == '\xFF' && jpeg[at + 1] != '\xDA';) {
    const std::size_t size = number_at(jpeg, at + 2, 2, true);
    const std::string_view content = jpeg.substr(at + 4, size);
    if (jpeg[at + 1] == '\xE1' && content.starts_with(tag)) return content.substr(tag.size());
    at += 2 + size;
  }
  return {};
}

/// Exif's number from 1 to 8, which stb does not read.
std::size_t orientation_in(std::string_view exif) {
  const auto number = [&](std::size_t offset, std::size_t size) {
    return number_at(exif, offset, size, exif.starts_with("MM"));
  };
  const std::size_t directory = number(4, 4);
  for (std::size_t i = 0; i < number(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + 12 * i;
    if (number(entry, 2) == 0x0112) return number(entry + 8, 2);
  }
  return 1;
}

Variable upright(Variable picture, std::size_t orientation) {
  if (orientation < 2 || orientation > 8) return picture;
  if (orientation >= 5) picture = picture.transpose(1, 2);
  const Dims mirrored[] = {{}, {2}, {1, 2}, {1}};
  return flip(picture, mirrored[(orientation - 1) % 4]);
}

/// What is transparent is often black underneath, like the drawing on it.
Variable on_white(const Variable& planes) {
  const Variable darkness = (255 - planes.narrow(0, 0, 3)) * (planes[3] / 255);
  return round(255 - darkness).to(DType::uint8);
}

}  // namespace

Variable read_picture(const std::string& path) {
  const std::string file = read_file(path);
  const bool is_jpeg = file.starts_with("\xFF\xD8\xFF");
  if (!is_jpeg && !file.starts_with("\x89PNG")) throw Error(path + ": it is no JPEG or PNG file");
  int width = 0;
  int height = 0;
  stbi_uc* pixels =
      stbi_load_from_memory(reinterpret_cast<const stbi_uc*>(file.data()),
                            static_cast<int>(std::min<std::size_t>(file.size(), INT_MAX)), &width,
                            &height, nullptr, is_jpeg ? 3 : 4);
  if (pixels == nullptr) {
    const std::string reason = stbi_failure_reason() != nullptr ? stbi_failure_reason() : "";
    throw Error(path + ": cannot decode it" + (reason.empty() ? "" : ": " + reason));
  }
  const Variable rows = from_blob(pixels, {height, width, is_jpeg ? 3 : 4},
                                  {.owner = std::shared_ptr<void>(pixels, stbi_image_free)});
  const Variable planes = rows.permute({2, 0, 1});
  return is_jpeg ? upright(planes, orientation_in(exif_of(file))) : on_white(planes);
}

Variable resized(Variable picture, std::int64_t shorter_side) {
  const std::int64_t shorter = std::min(picture.size(1), picture.size(2));
  for (const int dim : {1, 2}) {
    const std::int64_t kept = std::min(picture.size(dim), 4 * shorter);
    picture = picture.narrow(dim, (picture.size(dim) - kept) / 2, kept);
  }
  const Variable scaled = interpolate(
      picture.unsqueeze(0) / 255,
      {.size = {picture.size(1) * shorter_side / shorter, picture.size(2) * shorter_side / shorter},
       .mode = Interpolation::cubic,
       .antialias = true});
  return clamp(scaled[0], 0, 1);
}

}  // namespace example
