#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "framework/nn/embedding.hpp"

namespace ember::detail {
struct BagLookup;
}

namespace ember::distributed {
class ShardedEmbeddingBagCollection;
}

namespace ember::nn {

/// One table of a collection.
struct EmbeddingBagConfig {
  std::string name;
  std::int64_t num_embeddings = 0;
  std::int64_t embedding_dim = 0;
  EmbeddingBagOptions options = {};  ///< the gradient is sparse, whatever they say
};

/// Tables of any widths and modes, with one dtype and device, that are looked up in one call. Their
/// weights are named "embedding_bags.NAME.weight".
class EmbeddingBagCollection : public Module {
 public:
  explicit EmbeddingBagCollection(const std::vector<EmbeddingBagConfig>& tables);

  /// The pooled rows of all tables, side by side: [bags, embedding_dim()]. Each list has an entry
  /// for each table, as `EmbeddingBag` takes it. A list whose entries would all be undefined may be
  /// empty. Forward hooks are given the `ids`.
  [[nodiscard]] Variable operator()(const Variables& ids, const Variables& offsets = {},
                                    const Variables& per_sample_weights = {}) const;

  /// The table of that name.
  [[nodiscard]] EmbeddingBag& operator[](const std::string& name) const;
  /// The number of tables.
  [[nodiscard]] std::int64_t size() const { return std::ssize(tables_); }
  /// The sum of their widths.
  [[nodiscard]] std::int64_t embedding_dim() const;

 private:
  friend distributed::ShardedEmbeddingBagCollection;

  struct Table {
    std::string subject;  ///< of its errors
    EmbeddingBag* bags;
  };

  /// `make_weight(i)` allocates the weight of table i, which this then fills.
  EmbeddingBagCollection(const std::vector<EmbeddingBagConfig>& tables,
                         FunctionRef<Variable(std::size_t)> make_weight);

  [[nodiscard]] virtual Variable look_up(const Variables& ids, const Variables& offsets,
                                         const Variables& per_sample_weights) const;
  [[nodiscard]] std::vector<detail::BagLookup> checked(const Variables& ids,
                                                       const Variables& offsets,
                                                       const Variables& per_sample_weights) const;
  /// Refuses tables that no collection can have.
  static void check_configs(const std::vector<EmbeddingBagConfig>& tables);

  std::vector<Table> tables_;
};

}  // namespace ember::nn
