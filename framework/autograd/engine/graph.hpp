#pragma once

#include <cstdint>
#include <span>

#include "framework/autograd/tape/node.hpp"

namespace ember::detail {

/// The part of the tape behind some roots, with its nodes numbered. Nothing is written to the nodes
/// themselves, so threads may walk graphs that share them.
class Graph {
 public:
  using Index = std::uint32_t;
  static constexpr Index none = UINT32_MAX;

  /// The roots must outlive the graph.
  explicit Graph(std::span<const Edge> roots);

  [[nodiscard]] Index size() const { return static_cast<Index>(entries_.size()); }
  [[nodiscard]] Node& node(Index index) const { return *entries_[index].node; }
  /// `none` for a node outside the graph.
  [[nodiscard]] Index find(const Node* node) const { return table_[slot_of(node)]; }
  /// The node behind each input of a node, or `none` where no gradient is wanted.
  [[nodiscard]] std::span<const Index> sources(Index index) const {
    return std::span(sources_).subspan(entries_[index].first_source, node(index).inputs.size());
  }
  /// Reverse topological order: every node before those that it depends on.
  [[nodiscard]] SmallBlockVector<Index> newest_first() const;

 private:
  struct Entry {
    Node* node;
    std::size_t first_source;
  };

  [[nodiscard]] std::size_t slot_of(const Node* node) const;
  Index add(Node* node);

  SmallBlockVector<Entry> entries_;
  SmallBlockVector<Index> sources_;
  SmallBlockVector<Index> table_;  ///< open addressing, at most half full
};

}  // namespace ember::detail
