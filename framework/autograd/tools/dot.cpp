#include "framework/autograd/dot.hpp"

#include <map>
#include <string_view>

#include "framework/autograd/engine/graph.hpp"
#include "framework/autograd/tape/leaf.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/valid_utf8.hpp"

namespace ember::detail {
namespace {

/// The names of places on the tape: of a node's number and one of its results.
using Labels = std::map<std::pair<Graph::Index, std::size_t>, std::string>;

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char letter : valid_utf8(text)) {
    if (letter == '"' || letter == '\\') result += '\\';
    if (letter == '\n') {
      result += "\\n";
    } else if (letter == '&') {
      result += "&amp;";
    } else {
      result += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
  }
  return result + '"';
}

std::string described(const Signature& value) {
  return (value.pattern ? "sparse " : "") + std::string(to_string(value.dtype)) + ' ' +
         to_string(value.shape);
}

/// A leaf's name. An entry of a `state_dict` is off the tape, but shows the same elements.
std::string name_of(const Leaf& leaf, const Names& names) {
  const Variable owner = leaf.owner();
  for (const auto& [name, variable] : names) {
    if (owner.defined() && variable.defined() &&
        value_of(variable).tensor.is_same_view(value_of(owner).tensor))
      return name;
  }
  return leaf.label;
}

Labels labels_of(const Graph& graph, const Names& names) {
  Labels labels;
  Names detached;
  for (const auto& [name, variable] : names) {
    if (variable.defined() && variable.requires_grad()) {
      const Edge& edge = variable.state().current_edge();
      labels.try_emplace({graph.find(edge.node.get()), edge.output}, name);
    } else {
      detached.emplace_back(name, variable);
    }
  }
  for (Graph::Index index = 0; index < graph.size(); ++index) {
    if (!graph.node(index).is_leaf()) continue;
    const std::string name = name_of(static_cast<const Leaf&>(graph.node(index)), detached);
    labels.try_emplace({index, 0}, name.empty() ? "leaf" : name);
  }
  return labels;
}

/// The operation, then a line for each result.
std::string caption(const Graph& graph, Graph::Index index, const Labels& labels) {
  const Node& node = graph.node(index);
  if (node.is_leaf()) return labels.at({index, 0}) + '\n' + described(node.outputs[0]);
  std::string text = node.name;
  for (std::size_t output = 0; output < node.outputs.size(); ++output) {
    text += '\n';
    if (node.outputs.size() > 1) text += fmt::format("#{} ", output);
    if (const auto label = labels.find({index, output}); label != labels.end())
      text += label->second + ": ";
    text += described(node.outputs[output]);
  }
  return text;
}

std::string arrows_into(const Graph& graph, Graph::Index index) {
  std::string text;
  for (const Node::Input& input : graph.node(index).inputs) {
    const Edge& edge = input.edge;
    if (!edge.node) continue;
    text += fmt::format("  n{} -> n{}", graph.find(edge.node.get()), index);
    if (edge.node->outputs.size() > 1) text += fmt::format(" [label=\" #{}\"]", edge.output);
    text += ";\n";
  }
  return text;
}

}  // namespace

std::string draw_tape(const Variable& root, const Names& names) {
  if (!root.defined()) refuse_as_dense("to_dot", root);
  if (!root.requires_grad()) {
    fail("to_dot: the Variable of shape {} does not require a gradient, so it has no tape",
         root.shape());
  }
  const Graph graph({&root.state().current_edge(), 1});
  const Labels labels = labels_of(graph, names);
  std::string text =
      "digraph tape {\n"
      "  node [shape=box, style=\"rounded,filled\", fontname=Helvetica, fontsize=11];\n"
      "  edge [fontname=Helvetica, fontsize=10];\n";
  for (Graph::Index index = 0; index < graph.size(); ++index) {
    const bool is_leaf = graph.node(index).is_leaf();
    const char* colour = is_leaf ? "lightblue" : index == 0 ? "palegreen" : "whitesmoke";
    text += fmt::format("  n{} [label={}, fillcolor={}];\n", index,
                        quoted(caption(graph, index, labels)), colour);
    text += arrows_into(graph, index);
  }
  return text + "}\n";
}

}  // namespace ember::detail
