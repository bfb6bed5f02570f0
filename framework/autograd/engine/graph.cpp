#include "framework/autograd/engine/graph.hpp"

#include <algorithm>
#include <numeric>

namespace ember::detail {

Graph::Graph(std::span<const Edge> roots) : table_(128, none) {
  entries_.reserve(table_.size() / 2);
  sources_.reserve(table_.size());
  for (const Edge& root : roots) add(root.node.get());
  for (Index index = 0; index < size(); ++index) {
    entries_[index].first_source = sources_.size();
    for (const Node::Input& input : node(index).inputs) {
      sources_.push_back(input.edge.node ? add(input.edge.node.get()) : none);
    }
  }
}

std::size_t Graph::slot_of(const Node* node) const {
  const std::size_t mask = table_.size() - 1;
  std::size_t slot = (reinterpret_cast<std::uintptr_t>(node) * 0x9E3779B97F4A7C15 >> 32) & mask;
  while (table_[slot] != none && entries_[table_[slot]].node != node) slot = (slot + 1) & mask;
  return slot;
}

Graph::Index Graph::add(Node* node) {
  if (2 * entries_.size() >= table_.size()) {
    table_.assign(4 * table_.size(), none);
    for (Index index = 0; index < size(); ++index) table_[slot_of(entries_[index].node)] = index;
  }
  Index& index = table_[slot_of(node)];
  if (index == none) {
    index = size();
    entries_.push_back({node, 0});
  }
  return index;
}

SmallBlockVector<Graph::Index> Graph::newest_first() const {
  SmallBlockVector<Index> order(size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [this](Index index) { return node(index).sequence(); });
  return order;
}

}  // namespace ember::detail
