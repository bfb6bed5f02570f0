#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

Variable look_up(Arguments& a) {
  return embedding(a["input"], a["weight"],
                   {.padding_idx = a.maybe<std::int64_t>("padding_idx"),
                    .max_norm = a.maybe<double>("max_norm"),
                    .norm_type = a.get("norm_type", 2.0),
                    .scale_grad_by_freq = a.get("scale_grad_by_freq", false),
                    .sparse = a.get("sparse", false)});
}

Variable look_up_bags(Arguments& a) {
  using enum BagMode;
  return embedding_bag(
      a["input"], a["weight"], a.optional("offsets"),
      {.max_norm = a.maybe<double>("max_norm"),
       .norm_type = a.get("norm_type", 2.0),
       .scale_grad_by_freq = a.get("scale_grad_by_freq", false),
       .mode = a.choice<BagMode>("mode", {{"mean", mean}, {"sum", sum}, {"max", max}}),
       .sparse = a.get("sparse", false),
       .per_sample_weights = a.optional("per_sample_weights"),
       .include_last_offset = a.get("include_last_offset", false),
       .padding_idx = a.maybe<std::int64_t>("padding_idx")});
}

const Family embeddings(Family::without_out,
                        {{"embedding", look_up}, {"embedding_bag", look_up_bags}});

}  // namespace
}  // namespace conformance
