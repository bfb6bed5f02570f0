// Finds the communities of a graph from a few labelled nodes, with attention over each node's
// neighbours. Time and memory follow the edges.

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <ember.hpp>
#include <string>

#include "examples/support/command_line.hpp"

using namespace ember;

namespace {

constexpr std::int64_t communities = 4, feature_count = 16, hidden = 32, degree = 8;

struct GraphAttention : nn::Module {
  GraphAttention(std::int64_t in, std::int64_t out)
      : query(child("query", nn::Linear(in, hidden))),
        key(child("key", nn::Linear(in, hidden, {.bias = false}))),
        value(child("value", nn::Linear(in, out))) {}

  Variable operator()(const Variable& graph, const Variable& x) const {
    const Variable scores =
        sampled_addmm(graph, query(x), key(x).t(), {.beta = 0, .alpha = 1 / std::sqrt(hidden)});
    return matmul(softmax(scores, 1), value(x));
  }

  nn::Linear &query, &key, &value;
};

struct Network : nn::Module {
  GraphAttention& near = child<GraphAttention>("near", feature_count, hidden);
  GraphAttention& far = child<GraphAttention>("far", hidden, communities);
};

void run(std::int64_t nodes, int steps, const std::string& path, Device device) {
  manual_seed(0);
  // Node i is in community i % 4. It links to itself and to random nodes, most of them in its own.
  const Variable ids = arange(nodes), labels = ids % communities;
  const Variable from = repeat(ids, {degree}), anyone = randint(0, nodes, from.shape());
  const Variable kin = (anyone - anyone % communities + from % communities) % nodes;
  const Variable to = where(rand(from.shape()) < 0.8, kin, anyone);
  const Variable edges = stack({cat({from, ids}), cat({to, ids})});
  const Variable features = randn({nodes, feature_count}) + one_hot(labels, feature_count);
  Network model;
  if (!path.empty()) {
    StateDict start = model.state_dict();
    start["edges"] = edges;
    start["features"] = features;
    io::save_npz(start, path);
  }

  model.to(device);
  const Variable graph =
      coalesce(sparse_coo(edges, ones({edges.size(1)}), {nodes, nodes})).to(device);
  const Variable two_hops = matmul(graph, graph);
  const Variable x = features.to(device), y = labels.to(device);
  const auto logits = [&] { return model.far(two_hops, elu(model.near(graph, x))); };
  const Slice labelled(0, nodes / 4), others(nodes / 4);
  optim::Adam optimizer(model.parameters(), {.lr = 0.01});
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    const Variable loss = cross_entropy(logits()[labelled], y[labelled]);
    loss.backward();
    optimizer.step();
    if (step % 5 == 0) std::printf("step %3d   loss %.6f\n", step, loss.item<double>());
  }
  const Variable right = argmax(logits()[others], 1) == y[others];
  std::printf("accuracy on the other nodes: %.4f\n", mean(right.to(DType::float32)).item<double>());
}

}  // namespace

int main(int argc, char** argv) {
  std::int64_t nodes = 2000;
  int steps = 40;
  std::string path;
  Device device;
  example::CommandLine cli("Classifies the nodes of a random graph with two layers of attention.");
  cli.positive("--nodes", nodes, "The nodes, of which a quarter are labelled");
  cli.positive("--steps", steps, "The training steps");
  cli.option("--save-start", path, "An .npz file for the graph and the initial weights");
  cli.device(device);
  cli.parse(argc, argv);
  return example::run([&] { run(nodes, steps, path, device); });
}
