#pragma once

// The model, the optimizers and the loop that carry out a `Recipe`.

#include <optional>

#include "framework/autograd/tape/leaf.hpp"
#include "tests/optim/custom_optimizers.hpp"
#include "tests/support/deferred.hpp"
#include "tests/together/recipe.hpp"

namespace ember::test {

class MixedModel : public nn::Module {
 public:
  static constexpr std::int64_t dense_width = 6;
  static constexpr std::int64_t classes = 4;

  MixedModel(const Recipe& recipe, distributed::ProcessGroup& group) : recipe_(recipe) {
    if (recipe.has(Feature::shards)) {
      collection_ = shards_ =
          &child("tables", distributed::ShardedEmbeddingBagCollection(recipe.tables, group));
    } else if (recipe.has(Feature::collection)) {
      collection_ = &child("tables", nn::EmbeddingBagCollection(recipe.tables));
    }
    for (auto [name, rows, width, options] : recipe.tables) {
      options.sparse = recipe.has(Feature::sparse);
      tables.push_back(collection_ != nullptr
                           ? &(*collection_)[name]
                           : &child(name, nn::EmbeddingBag(rows, width, options)));
      tables.back()->weight.detach() *= 0.1;  // or its own rounding would hide its few updates
    }
  }

  /// A batch is ids and offsets for each table, weights for the second, features and labels.
  [[nodiscard]] Variable operator()(const Variables& batch) const {
    const auto join = [this](const Variables& in) {
      const Variable pooled =
          collection_ != nullptr
              ? (*collection_)({in[0], in[2]}, {in[1], in[3]}, {Variable(), in[4]})
              : cat({(*tables[0])(in[0], in[1]), (*tables[1])(in[2], in[3], in[4])}, 1);
      return stem_(cat({pooled, in[5]}, 1));
    };
    const auto residual = [this](const Variable& x) {
      if (is_recomputing()) has_recomputed = true;
      return x + block_(x);
    };
    const bool checkpoints = recipe_.has(Feature::checkpoint);
    Variable x = checkpoints && recipe_.checkpoints_lookup ? checkpoint(join, batch) : join(batch);
    for (int use = 0; use < 2; ++use) x = checkpoints ? checkpoint(residual, x) : residual(x);
    return head_(x);
  }

  /// The tables' come first, whichever module holds them.
  [[nodiscard]] Variables weights() const {
    Variables all = {tables[0]->weight, tables[1]->weight};
    for (const Variables& part : {stem_.parameters(), block_.parameters(), head_.parameters()})
      all.insert(all.end(), part.begin(), part.end());
    return all;
  }

  /// Where this rank's rows begin in the whole of `weights()[i]`.
  [[nodiscard]] std::int64_t first_row(std::size_t i, int rank) const {
    return shards_ != nullptr && i < tables.size()
               ? shards_->row_bounds(recipe_.tables[i].name)[rank]
               : 0;
  }

  std::vector<nn::EmbeddingBag*> tables;
  mutable bool has_recomputed = false;

 private:
  const Recipe& recipe_;
  std::int64_t hidden_ = recipe_.hidden;
  std::int64_t joined_ =
      recipe_.tables[0].embedding_dim + recipe_.tables[1].embedding_dim + dense_width;
  nn::EmbeddingBagCollection* collection_ = nullptr;
  distributed::ShardedEmbeddingBagCollection* shards_ = nullptr;
  // Smooth throughout, so that a rounding error stays one.
  nn::Sequential& stem_ = child("stem", nn::Sequential(nn::Linear(joined_, hidden_), nn::Tanh()));
  nn::Sequential& block_ =
      child("block", nn::Sequential(nn::BatchNorm1d(hidden_), nn::Linear(hidden_, hidden_),
                                    nn::GELU(), nn::Dropout(0.2)));
  nn::Linear& head_ = child("head", nn::Linear(hidden_, classes));
};

/// Each algorithm is Ember's, or the same as a user would write it. The terms under and beside the
/// roots are large, since otherwise a step takes the sign of a gradient that is mere rounding.
inline std::unique_ptr<optim::Optimizer> optimizer_for(const Recipe& recipe,
                                                       const Variables& weights) {
  using Step = optim::CustomOptimizer::Step;
  static constexpr double lr = 0.05;
  static constexpr double floor = 0.25;
  static constexpr double decay = 0.01;
  const std::array<ScriptedOptimizer::Script, 3> scripts{
      [](const Variable& p, const Variable& g, Step& step) { p -= step["lr"] * g; },
      [](const Variable& p, const Variable& g, Step& step) {
        const Variable sum = step.state("sum");
        sum += square(g);
        p -= step["lr"] * g / sqrt(sum + floor);
      },
      [](const Variable& p, const Variable& g, Step& step) {
        const Variable m = step.state("exp_avg");
        const Variable v = step.state("exp_avg_sq");
        m.copy_(lerp(g, m, 0.9));
        v.copy_(lerp(square(g), v, 0.999));
        p *= 1 - step["lr"] * decay;
        p -= step["lr"] / (1 - pow(0.9, step.count())) * m /
             (sqrt(v / (1 - pow(0.999, step.count()))) + floor);
      }};
  const std::array makers{maker_of<optim::SGD>({.lr = lr}),
                          maker_of<optim::Adagrad>({.lr = lr, .initial_accumulator_value = floor}),
                          maker_of<optim::AdamW>({.lr = lr, .eps = floor, .weight_decay = decay})};
  const auto index = static_cast<std::size_t>(recipe.algorithm);
  if (!recipe.has(Feature::own_optimizer)) return makers[index](weights);
  return std::make_unique<ScriptedOptimizer>(weights, scripts[index],
                                             ScriptedOptimizer::Options{{"lr", lr}});
}

/// One life of a training program. It notes in `seen` what it finds to be really at work.
class Trainer {
 public:
  static constexpr double max_norm = 0.3;

  Trainer(const Recipe& recipe, distributed::ProcessGroup& group, Features& seen)
      : model(recipe, group),
        optimizer(optimizer_for(recipe, weights)),
        recipe_(recipe),
        group_(group),
        seen_(seen) {
    if (recipe.has(Feature::ranks))
      parallel_.emplace(model, group, distributed::DataParallelOptions{.bucket_cap_mb = 1e-3});
    if (!recipe.has(Feature::compile)) return;
    if (recipe.compiles_whole_step) {
      step_ = compiled_.emplace_back(compile(step_));
    } else {
      pass_ = compiled_.emplace_back(compile(pass_));
      update_ = compiled_.emplace_back(compile(update_));
    }
  }

  /// Takes the step with that number, and returns its losses and its norm.
  Variables train(std::int64_t step) {
    Variables batches;
    for (int pass = 0; pass < recipe_.passes; ++pass) {
      for (int rank = 0; rank < recipe_.ranks; ++rank) {
        if (parallel_ && rank != group_.rank()) continue;
        for (const Variable& part : batch_for(step, pass, rank)) batches.push_back(part);
      }
    }
    const std::int64_t sent = group_.bytes_sent();
    Variables results = step_(batches);
    schedule_.step();

    seen_.note(Feature::ranks, group_.bytes_sent() > sent);
    seen_.note(Feature::checkpoint, model.has_recomputed);
    seen_.note(Feature::clipping, results.back().item<double>() > max_norm);
    // The backward must replay. A lookup in shards is an exchange, which leaves only the update.
    const std::size_t replayed = recipe_.has(Feature::shards) ? 1 : 0;
    seen_.note(Feature::compile, !compiled_.empty() && compiled_[replayed].stats().replays > 0);
    note_deferral();
    return results;
  }

  [[nodiscard]] io::Parts parts() {
    return {{"model", model}, {"optimizer", *optimizer}, {"schedule", schedule_}};
  }

  MixedModel model;
  Variables weights = model.weights();
  std::unique_ptr<optim::Optimizer> optimizer;

 private:
  using Function = std::function<Variables(const Variables&)>;
  static constexpr std::ptrdiff_t batch_parts = 7;

  /// Bags of any length, some empty. A third of the ids are among four, the padding included.
  [[nodiscard]] Variables batch_for(std::int64_t step, int pass, int rank) const {
    Generator generator(((recipe_.seed * 100 + step) * 100 + pass) * 100 + rank);
    const std::int64_t size = recipe_.batch;
    const std::int64_t count = 3 * size;
    const auto below = [&](std::int64_t end, std::int64_t length) {
      return randint(0, end, {length}, {.generator = &generator});
    };
    Variables batch;
    for (const nn::EmbeddingBagConfig& table : recipe_.tables) {
      const Variable ids = below(table.num_embeddings, count);
      batch.push_back(where(below(3, count) == 0, ids % 4, ids));
      const Variable starts = sort(below(count, size)).values;
      batch.push_back(starts - starts[0]);
    }
    batch.push_back(rand({count}, {.generator = &generator}));
    batch.push_back(randn({size, MixedModel::dense_width}, {.generator = &generator}));
    batch.push_back(argmax(batch.back().narrow(1, 0, MixedModel::classes), 1));
    return batch;
  }

  [[nodiscard]] Variable loss_of(const Variables& batch) {
    std::optional<Autocast> mixed;
    if (recipe_.has(Feature::autocast) && !recipe_.autocasts_whole_loop) mixed.emplace();
    const Variable logits = model(batch);
    seen_.note(Feature::autocast, logits.dtype() == DType::bfloat16);
    return cross_entropy(logits, batch.back()) / recipe_.passes;
  }

  Variables pass(const Variables& batch) {
    const Variable loss = loss_of(batch);
    loss.backward();
    return {loss};
  }

  /// The plain run's way: one backward through the batches of every pass and every rank.
  Variable pass_over_all(const std::vector<Variables>& batches) {
    Variables losses;
    RandomState draws = default_generator().state();
    for (std::size_t i = 0; i < batches.size(); ++i) {
      if (i % recipe_.ranks == 0) draws = default_generator().state();
      default_generator().set_state(draws);  // ranks with one seed drop the same elements
      losses.push_back(loss_of(batches[i]));
    }
    const Variable loss = stack(losses).sum() / recipe_.ranks;
    loss.backward();
    return loss;
  }

  Variables update() {
    Variable norm = zeros({});
    if (recipe_.has(Feature::clipping)) norm = optim::clip_grad_norm(weights, max_norm);
    if (recipe_.clips_by_hand) {
      for (const Variable& weight : weights) norm = norm + square(weight.grad()).sum();
      norm = sqrt(norm);
      const double scale = std::min(1.0, max_norm / (norm.item<double>() + 1e-6));
      for (const Variable& weight : weights) weight.set_grad(weight.grad() * scale);
    }
    optimizer->step();
    return {norm};
  }

  Variables whole_step(const Variables& inputs) {
    std::vector<Variables> batches;
    for (auto first = inputs.begin(); first != inputs.end(); first += batch_parts)
      batches.emplace_back(first, first + batch_parts);

    optimizer->zero_grad({.set_to_none = !recipe_.keeps_zeros});
    if (recipe_.none()) return {pass_over_all(batches), update()[0]};
    Variables results;
    for (const Variables& batch : batches) {
      if (parallel_) {
        const auto local = parallel_->no_sync(recipe_.synchronizes || &batch != &batches.back());
        results.push_back(pass_(batch)[0]);
      } else {
        results.push_back(pass_(batch)[0]);
      }
      if (recipe_.compiles_whole_step) continue;
      if (!recipe_.has(Feature::deferred)) {
        for (const nn::EmbeddingBag* table : model.tables) (void)table->weight.grad();
      }
      note_deferral();
    }
    if (parallel_ && recipe_.synchronizes) parallel_->synchronize();
    results.push_back(update_({})[0]);
    return results;
  }

  /// It looks without building the gradient.
  void note_deferral() {
    detail::leaf_of(weights[0].state()).update_grad([&](const detail::GradientSum& sum) {
      seen_.note(Feature::deferred, sum.is_deferred());
    });
  }

  const Recipe& recipe_;
  distributed::ProcessGroup& group_;
  Features& seen_;
  optim::ExponentialLR schedule_{*optimizer, 0.95};
  std::optional<distributed::DataParallel> parallel_;
  Function pass_ = [this](const Variables& batch) { return pass(batch); };
  Function update_ = [this](const Variables&) { return update(); };
  Function step_ = [this](const Variables& inputs) { return whole_step(inputs); };
  std::vector<Compiled<Variables>> compiled_;
};

}  // namespace ember::test
