#pragma once

// Which columns of a log a model reads, and how.

#include <ember.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace example::click_log {

/// What is saved with a model.
struct Schema {
  std::string label = "label";
  double threshold = __builtin_nan("");  ///< if it is a number, labels from it on are clicks
  std::vector<std::string> categorical = {};
  std::vector<std::int64_t> buckets = {};     ///< the rows of each one's table
  std::vector<std::int64_t> separators = {};  ///< a character for a column of lists, else 0
  std::vector<std::string> numeric = {};
  std::int64_t width = 0;
  bool is_quantized = false;

  /// Adds columns from a list such as "user:1000000,item", where the number is that of the buckets.
  void add_categorical(const std::string& list, std::int64_t usual_buckets, char separator);
  void add_numeric(const std::string& list);
  /// Refuses a column that is named twice, and a model without a table.
  void check() const;

  [[nodiscard]] std::vector<ember::nn::EmbeddingBagConfig> tables(ember::Device device) const;
  /// The label, if it is wanted, is the last of a batch's numbers. A missing feature is NaN.
  [[nodiscard]] ember::data::TableStream open(const std::string& path, bool with_label,
                                              const ember::data::TableOptions& format) const;
  /// 0 or 1 for each row. Errors name the file by `path`.
  [[nodiscard]] ember::Variable clicks(const ember::data::TableBatch& batch,
                                       const std::string& path) const;

  [[nodiscard]] ember::StateDict state_dict() const { return ember::io::pack(parts(*this)); }
  void load_state_dict(const ember::StateDict& state) { ember::io::unpack(parts(*this), state); }

 private:
  static ember::io::Parts parts(auto& self) {
    return {{"label", self.label},
            {"threshold", self.threshold},
            {"categorical", self.categorical},
            {"buckets", self.buckets},
            {"separators", self.separators},
            {"numeric", self.numeric},
            {"width", self.width},
            {"is_quantized", self.is_quantized}};
  }
};

}  // namespace example::click_log
