#include "task.hpp"

#include <ember.hpp>

#include <charconv>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <functional>

#include "../support/files.hpp"
#include "../support/interruption.hpp"
#include "model.hpp"

using namespace ember;

namespace example::click_log {
namespace {

using distributed::ProcessGroup;
using Logits = std::function<Variable(const data::TableBatch&)>;

/// What a resumed run takes from its checkpoint, beside the schema.
struct Schedule {
  std::int64_t batch_size;
  std::int64_t shuffle_buffer;
  std::int64_t epochs;
  bool is_finished = false;

  [[nodiscard]] StateDict state_dict() const { return io::pack(parts(*this)); }
  void load_state_dict(const StateDict& state) { io::unpack(parts(*this), state); }

  static io::Parts parts(auto& self) {
    return {{"batch_size", self.batch_size},
            {"shuffle_buffer", self.shuffle_buffer},
            {"epochs", self.epochs},
            {"is_finished", self.is_finished}};
  }
};

template <class Tables>
Logits logits_of(const Tables& tables, const Head& head, Device device) {
  return [&tables, &head, device](data::TableBatch batch) {
    for (Variables* list : {&batch.ids, &batch.offsets}) {
      for (Variable& entry : *list) entry = entry.to(device);
    }
    return head(tables(batch.ids, batch.offsets), batch.numbers);
  };
}

class Job {
 public:
  Job(const Task& task, const Training& training)
      : task_(task),
        training_(training),
        format_{.encoding = task.encoding},
        schedule_{training.batch_size, task.shuffle_buffer, std::max<std::int64_t>(task.epochs, 1)},
        report_(task.score.empty() ? stdout : stderr) {
    if (training_.device.is_cuda() && group_.size() > 1) training_.device = group_.gpu();
    if (!task.load.empty()) {
      load({{"schema", schema_}}, task.load);
    } else if (task.resume) {
      load({{"schema", schema_}, {"schedule", schedule_}}, task.checkpoint);
      if (task.epochs > 0) schedule_.epochs = task.epochs;
    } else {
      schema_ = schema_from_options();
      refuse_unfinished_checkpoint();
    }
    check_paths();
  }

  void run() {
    manual_seed(training_.seed);
    Head head(schema_);
    head.to(training_.device);
    if (schema_.is_quantized) {
      if (!task_.export_to.empty()) throw Error(task_.load + " is an export already");
      QuantizedTables tables(schema_);
      load({{"tables", tables}, {"head", head}}, task_.load);
      tables.to(training_.device);
      return use(logits_of(tables, head, training_.device));
    }
    {
      distributed::ShardedEmbeddingBagCollection tables(schema_.tables(training_.device), group_);
      const io::Parts model = {{"schema", schema_}, {"tables", tables}, {"head", head}};
      if (task_.load.empty()) {
        train(tables, head, model);
        if (!task_.save.empty()) distributed::save_checkpoint(model, task_.save, group_);
      } else {
        load(model, task_.load);
      }
      use(logits_of(tables, head, training_.device));
    }
    if (task_.export_to.empty() || !leads()) return;
    const QuantizedTables tables(schema_, task_.load.empty() ? task_.checkpoint : task_.load);
    schema_.is_quantized = true;
    io::save_checkpoint({{"schema", schema_}, {"tables", tables}, {"head", head}}, task_.export_to);
  }

 private:
  [[nodiscard]] bool leads() const { return group_.rank() == 0; }

  void load(const io::Parts& parts, const std::string& path) {
    distributed::load_checkpoint(parts, path, group_, {.partial = true});
  }

  [[nodiscard]] Schema schema_from_options() const {
    Schema schema{.label = task_.label, .width = training_.width};
    if (const std::string& text = task_.threshold; !text.empty()) {
      const char* const end = text.data() + text.size();
      if (std::from_chars(text.data(), end, schema.threshold).ptr != end ||
          !std::isfinite(schema.threshold))
        throw Error("--threshold must be a number, but is " + text);
    }
    schema.add_categorical(task_.categorical, task_.buckets, 0);
    schema.add_categorical(task_.bags, task_.buckets, task_.separator[0]);
    schema.add_numeric(task_.numeric);
    schema.check();
    return schema;
  }

  void refuse_unfinished_checkpoint() {
    if (!group_.any(leads() && std::filesystem::exists(task_.checkpoint))) return;
    Schedule saved = schedule_;
    load({{"schedule", saved}}, task_.checkpoint);
    if (!saved.is_finished)
      throw Error(task_.checkpoint +
                  " holds an unfinished run; give --resume, or another --checkpoint");
  }

  /// So that a mistake shows before the training.
  void check_paths() const {
    if (!task_.test.empty()) (void)schema_.open(task_.test, true, format_);
    if (!task_.score.empty()) (void)schema_.open(task_.score, false, format_);
    std::vector<std::string> taken{task_.train, task_.test, task_.score, task_.load};
    for (const std::string& path :
         {task_.load.empty() ? task_.checkpoint : "", task_.save, task_.export_to}) {
      if (path.empty() || !leads()) continue;
      check_can_save(path);
      for (const std::string& other : taken) {
        if (!other.empty() &&
            std::filesystem::weakly_canonical(other) == std::filesystem::weakly_canonical(path))
          throw Error(path + " is named twice, and would be overwritten");
      }
      taken.push_back(path);
    }
  }

  void train(nn::EmbeddingBagCollection& tables, Head& head, io::Parts parts) {
    const data::TableStream log = schema_.open(task_.train, true, format_);
    Variables parameters = tables.parameters();
    for (const Variable& weight : parameters) nn::init::normal_(weight, 0, 0.01);
    for (const Variable& weight : head.parameters()) parameters.push_back(weight);
    optim::Adagrad optimizer(parameters, {.lr = training_.lr, .initial_accumulator_value = 1e-6});
    data::DataLoader loader(
        log, group_.shard({.batch_size = (schedule_.batch_size - 1) / group_.size() + 1,
                           .shuffle = true,
                           .num_workers = 1,
                           .shuffle_buffer = schedule_.shuffle_buffer}));
    data::Metrics metrics;
    parts.insert(parts.end(), {{"optimizer", optimizer}, {"loader", loader}, {"metrics", metrics}});
    if (task_.resume) {
      load(parts, task_.checkpoint);
    } else {
      data::DataLoader first_rows(log, {.batch_size = 20'000, .seed = 0});
      const auto first = first_rows.begin();
      if (first == first_rows.end()) throw Error(task_.train + " has no rows");
      head.standardize_like((*first).numbers);
    }
    parts.emplace_back("schedule", schedule_);
    const auto save = [&] {
      schedule_.is_finished = loader.epoch() >= schedule_.epochs;
      metrics = group_.all_reduce(metrics);
      distributed::save_checkpoint(parts, task_.checkpoint, group_);
    };

    const distributed::DataParallel parallel(head, group_);
    const Logits logits = logits_of(tables, head, training_.device);
    const Interruption ctrl_c;
    while (loader.epoch() < schedule_.epochs) {
      data::Progress bar("epoch " + std::to_string(loader.epoch() + 1), std::nullopt,
                         {.disable = !leads()});
      for (std::int64_t steps = 0; const data::TableBatch& batch : loader) {
        optimizer.zero_grad();
        const Variable clicks = schema_.clicks(batch, task_.train).to(training_.device);
        const Variable loss = binary_cross_entropy_with_logits(logits(batch), clicks);
        if (!isfinite(loss).item<bool>()) throw Error("the loss has diverged; try a lower --lr");
        (loss * loader.loss_weight()).backward();
        optimizer.step();

        metrics.add("loss", loss.item<double>(), static_cast<double>(loader.batch_samples()));
        bar.set(metrics.means());
        bar.advance();
        const bool stops = group_.any(ctrl_c.came());
        if (stops || ++steps % task_.checkpoint_every == 0) save();
        if (stops) {
          bar.finish();
          if (leads())
            std::fprintf(stderr, "saved %s; --resume goes on from it\n", task_.checkpoint.c_str());
          ctrl_c.exit();
        }
      }
      metrics.reset();
      save();
    }
  }

  void use(const Logits& logits) {
    const NoGrad no_grad;
    const data::LoaderOptions in_order =
        group_.shard({.batch_size = 4096, .num_workers = 1, .seed = 0});
    if (!task_.test.empty()) {
      data::Auc auc;
      data::DataLoader loader(schema_.open(task_.test, true, format_), in_order);
      for (const data::TableBatch& batch : loader) {
        const Variable scores = logits(batch);
        if (loader.batch_samples() > 0) auc.add(scores, schema_.clicks(batch, task_.test));
      }
      const double overall = data::Auc(group_.all_reduce(auc.counts())).value();
      if (leads()) std::fprintf(report_, "test AUC: %.4f\n", overall);
    }
    if (task_.score.empty()) return;
    data::DataLoader loader(schema_.open(task_.score, false, format_), in_order);
    for (const data::TableBatch& batch : loader) {
      const Variable own = stack({from_values(batch.lines).to(DType::float64),
                                  sigmoid(logits(batch).to(Device::cpu()).to(DType::float64))},
                                 1);
      const auto all =
          cat(group_.all_gather(own.narrow(0, 0, loader.batch_samples()))).to_vector<double>();
      for (std::size_t i = 0; leads() && i < all.size(); i += 2)
        std::printf("%.0f\t%.6g\n", all[i], all[i + 1]);
    }
  }

  const Task& task_;
  Training training_;
  data::TableOptions format_;
  ProcessGroup group_;
  Schema schema_;
  Schedule schedule_;
  std::FILE* report_;  ///< scores get standard output to themselves
};

}  // namespace

void Task::run(Training training) const { Job(*this, training).run(); }

}  // namespace example::click_log
