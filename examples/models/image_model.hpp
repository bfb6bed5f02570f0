#pragma once

#include <ember.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace example {

/// How a picture becomes a network's input.
struct Preprocessing {
  std::int64_t size = 224;  ///< of the square that is cut out
  double crop = 0.875;      ///< its share of the picture's shorter side
  std::vector<double> mean;
  std::vector<double> stddev;

  /// A square [3, size, size] from the middle of the picture.
  [[nodiscard]] ember::Variable centred(const ember::Variable& picture) const;
  /// One from a random place, and mirrored half of the time.
  [[nodiscard]] ember::Variable varied(const ember::Variable& picture) const;
};

/// A network, the names of its classes, and the form in which it takes pictures.
struct ImageModel {
  std::string architecture;
  std::vector<std::string> classes;
  Preprocessing preprocessing;
  ember::nn::Sequential network;

  /// From a folder in the form of `timm/resnet18.a1_in1k`.
  [[nodiscard]] static ImageModel load(const std::string& folder);
  /// Into such a folder, which timm reads too.
  void save(const std::string& folder) const;

  /// The layer that scores the classes.
  [[nodiscard]] ember::nn::Linear& head() const { return network.at<ember::nn::Linear>(-1); }
  /// A copy for other classes, whose head is untrained.
  [[nodiscard]] ImageModel with_classes(std::vector<std::string> names) const;
};

}  // namespace example
