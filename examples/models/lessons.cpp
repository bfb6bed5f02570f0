#include "lessons.hpp"

#include <algorithm>
#include <span>
#include <string>
#include <utility>

namespace example {

using namespace ember;

namespace {

constexpr std::int64_t most_test_batches = 16;

/// `count` passages, each with the token that follows its last.
Variable draw_passages(const Variable& ids, std::int64_t count, std::int64_t context,
                       Generator& generator) {
  const std::int64_t length = std::min(context + 1, ids.numel());
  const Variable starts = randint(0, ids.numel() - length + 1, {count, 1}, {&generator});
  return ids[starts + arange(length)];
}

/// How surprised the network is by each token, given those before it.
Variable loss_on_passages(const Variables& batch, const Decoder& network) {
  const Variable ids = batch[0].to(network.device());
  return cross_entropy(network(ids.slice(1, 0, -1)).flatten(0, 1), ids.slice(1, 1).flatten());
}

/// The inputs, the places in them that an answer's token follows, and those tokens. The padding
/// comes last, where no token sees it.
Variables batch_of(std::span<const MarkedIds> examples) {
  std::int64_t length = 0;
  for (const MarkedIds& example : examples) length = std::max(length, std::ssize(example.ids) - 1);
  Ids inputs;
  Ids places;
  Ids targets;
  for (const auto& [ids, is_answer] : examples) {
    const std::int64_t start = std::ssize(inputs);
    for (std::size_t i = 1; i < ids.size(); ++i) {
      if (is_answer[i]) {
        places.push_back(std::ssize(inputs));
        targets.push_back(ids[i]);
      }
      inputs.push_back(ids[i - 1]);
    }
    inputs.resize(start + length);
  }
  return {from_values(inputs, {examples.size(), length}), from_values(places),
          from_values(targets)};
}

Variable loss_on_answers(const Variables& batch, const Decoder& network) {
  const Device device = network.device();
  const Variable features = network.features(batch[0].to(device), nullptr).flatten(0, 1);
  return cross_entropy(network.scores(features[batch[1].to(device)]), batch[2].to(device));
}

/// The first token follows none, so it cannot be learnt.
std::int64_t learnt_tokens(const MarkedIds& example) {
  if (example.ids.empty()) return 0;
  return std::count(example.is_answer.begin() + 1, example.is_answer.end(), true);
}

/// Batches that go through the examples pass after pass.
class ShuffledBatches {
 public:
  ShuffledBatches(std::vector<MarkedIds> examples, const LessonOptions& options)
      : examples_(std::move(examples)), options_(options) {}

  Variables operator()(std::int64_t step) {
    const std::int64_t count = std::ssize(examples_);
    std::vector<MarkedIds> batch;
    for (std::int64_t i = step * options_.batch_size; i < (step + 1) * options_.batch_size; ++i) {
      if (std::exchange(pass_, i / count) != i / count) {
        Generator generator(static_cast<std::uint64_t>(options_.seed) + pass_);
        order_ = randperm(count, {&generator}).to_vector<std::int64_t>();
      }
      batch.push_back(examples_[order_[i % count]]);
    }
    return batch_of(batch);
  }

 private:
  std::vector<MarkedIds> examples_;
  LessonOptions options_;
  std::int64_t pass_ = -1;
  std::vector<std::int64_t> order_;
};

}  // namespace

Lessons passage_lessons(const Ids& text, const LessonOptions& options) {
  if (text.size() < 40) throw Error("the text is too short to learn from");
  const Variable ids = from_values(text);
  const std::int64_t cut = ids.numel() - ids.numel() / 20;
  const auto batch = [learnt = ids.slice(0, 0, cut), options](std::int64_t /*step*/) {
    return Variables{
        draw_passages(learnt, options.batch_size, options.context, default_generator())};
  };
  Lessons lessons{.batch = batch, .loss = loss_on_passages, .tokens = cut};
  Generator fixed;
  for (std::int64_t i = 0; i < most_test_batches; ++i) {
    lessons.test_batches.push_back(
        {draw_passages(ids.slice(0, cut), options.batch_size, options.context, fixed)});
  }
  return lessons;
}

Lessons example_lessons(std::vector<MarkedIds> examples, const LessonOptions& options) {
  Lessons lessons{.batch = {}, .loss = loss_on_answers, .has_one_shape = false};
  std::vector<MarkedIds> learnt;
  std::vector<MarkedIds> held_out;
  for (MarkedIds& example : examples) {
    const std::int64_t whole = learnt_tokens(example);
    example.ids.resize(std::min(std::ssize(example.ids), options.context + 1));
    example.is_answer.resize(example.ids.size());
    const std::int64_t tokens = learnt_tokens(example);
    if (tokens == 0) {
      ++lessons.left_out;
      continue;
    }
    if (tokens < whole) ++lessons.cut;
    const bool is_spared = (learnt.size() + held_out.size()) % 20 == 19 &&
                           std::ssize(held_out) / options.batch_size < most_test_batches;
    if (!is_spared) lessons.tokens += tokens;
    (is_spared ? held_out : learnt).push_back(std::move(example));
  }
  if (learnt.empty())
    throw Error("no example has an answer within a context of " + std::to_string(options.context) +
                " tokens");

  lessons.is_held_out = !held_out.empty();
  for (std::span rest(lessons.is_held_out ? held_out : learnt); !rest.empty();) {
    const std::int64_t size = std::min(std::ssize(rest), options.batch_size);
    lessons.test_batches.push_back(batch_of(rest.first(size)));
    rest = rest.subspan(size);
  }
  lessons.batch = ShuffledBatches(std::move(learnt), options);
  return lessons;
}

}  // namespace example
