#include "mnist.hpp"

#include <ember.hpp>
#include <fstream>

namespace example::mnist {
namespace {

using namespace ember;

/// Unpacking tools spell the names in more than one way.
Variable read_file(const std::string& stem, const std::string& kind) {
  for (const char* separator : {"-", "."}) {
    for (const char* ending : {".gz", ""}) {
      const std::string path = std::string(stem).append(separator).append(kind).append(ending);
      if (std::ifstream(path)) return data::read_idx(path);
    }
  }
  throw Error("cannot open " + stem + "-" + kind +
              ".gz.\nInstall Fashion-MNIST with `sudo apt-get install dataset-fashion-mnist`, or "
              "name a\nfolder with its four files, or with MNIST's, with --data.");
}

}  // namespace

Images read(const std::string& folder, const std::string& part) {
  const Variable pixels = read_file(folder + "/" + part + "-images", "idx3-ubyte");
  const Variable labels = read_file(folder + "/" + part + "-labels", "idx1-ubyte");
  if (labels.dim() != 1 || labels.numel() == 0 || pixels.shape() != Shape{labels.numel(), 28, 28} ||
      pixels.dtype() != DType::uint8) {
    throw Error(folder + ": expected one or more 28 x 28 images of bytes with a label each, but " +
                part + " has " + to_string(pixels.dtype()) + " images " +
                to_string(pixels.shape()) + " and labels " + to_string(labels.shape()));
  }
  return {pixels.unsqueeze(1) / 255, labels.to(DType::int64)};
}

}  // namespace example::mnist
