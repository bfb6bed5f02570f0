#include "framework/distributed/data_parallel.hpp"

#include <algorithm>
#include <utility>

#include "framework/autograd/engine/pass_scope.hpp"
#include "framework/autograd/tape/hooks.hpp"
#include "framework/autograd/tape/leaf.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"
#include "framework/distributed/group/worker.hpp"
#include "framework/distributed/training/averaging.hpp"
#include "framework/distributed/training/replicas.hpp"

namespace ember::distributed {

using namespace detail;

namespace {

/// A Variable, and the count of writes that it had.
class Snapshot {
 public:
  explicit Snapshot(const Variable& x) : variable_(x), version_(version_of(x)) {}

  [[nodiscard]] bool matches(const Variable& x) const {
    return x.is_same(variable_) && version_of(x) == version_;
  }

 private:
  static std::uint64_t version_of(const Variable& x) {
    return x.defined() ? value_of(x).tensor.storage().version() : 0;
  }

  Variable variable_;
  std::uint64_t version_;
};

std::vector<Snapshot> snapshots_of(const Variables& all) {
  return std::vector<Snapshot>(all.begin(), all.end());
}

/// Parameters whose gradients are reduced together.
class Bucket {
 public:
  std::string name;  ///< of its first parameter
  Variables parameters;
  std::int64_t awaited = 0;  ///< how many have not had their gradient in this backward

  /// Notes the gradients as they are now. Backward changes none in place while it is held here.
  void take() {
    taken_.clear();
    means_.clear();
    for (const Variable& parameter : parameters) {
      const Variable gradient = parameter.grad();
      taken_.emplace_back(gradient);
      if (gradient.defined() && gradient.requires_grad())
        fail("DataParallel: no graph passes between ranks, so backward cannot have create_graph");
      means_.push_back(
          {value_of(parameter).signature(), gradient.defined() ? value_of(gradient) : Value()});
    }
  }

  void exchange(Channel& channel) {
    average(channel, "the exchange of gradients from \"" + name + "\" on", means_);
  }

  /// A parameter can get several gradients in one backward, as under `checkpoint`.
  [[nodiscard]] bool is_outdated() const {
    return !std::ranges::equal(taken_, parameters, &Snapshot::matches, {}, &Variable::grad);
  }

  void deliver() {
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (means_[i].value.tensor.defined()) parameters[i].set_grad(Variable(means_[i].value));
    }
    taken_.clear();
    means_.clear();
  }

 private:
  std::vector<Snapshot> taken_;
  std::vector<Gradient> means_;
};

/// Backward reaches a model's last parameters first, so the buckets start with those.
std::vector<Bucket> buckets_of(const nn::Module& model, double cap_mb) {
  std::vector<Bucket> buckets;
  const NamedVariables named = model.named_parameters();
  double room = 0;
  for (auto entry = named.rbegin(); entry != named.rend(); ++entry) {
    const auto& [name, parameter] = *entry;
    if (is_shard(parameter)) continue;
    if (room <= 0) {
      room = (buckets.empty() ? std::min(cap_mb, 1.0) : cap_mb) * (1 << 20);
      buckets.emplace_back().name = name;
    }
    buckets.back().parameters.push_back(parameter);
    room -= static_cast<double>(parameter.numel() * size_of(parameter.dtype()));
  }
  return buckets;
}

/// It works on a frozen parameter too, which may be unfrozen later.
HookHandle watch(const Variable& parameter, int event, std::function<void()> action) {
  Hooks& hooks = leaf_of(parameter.state()).ensure_hooks();
  const auto hook = [action = std::move(action)](const Variable& /*leaf*/) {
    return action(), Variable();
  };
  return {hooks, hooks.add(event, hook, true)};
}

}  // namespace

/// Buckets are sent in one order on every rank, each as soon as it and those before it are
/// complete. One with a parameter that this rank did not use is sent when backward ends.
class DataParallel::Exchange {
 public:
  Exchange(const nn::Module& model, double timeout, const DataParallelOptions& options,
           const bool& enabled)
      : model_(model),
        enabled_(std::make_shared<const bool*>(&enabled)),
        broadcasts_buffers_(options.broadcast_buffers),
        channel_(timeout),
        buckets_(buckets_of(model, options.bucket_cap_mb)),
        parameters_(model.parameters()),
        buffers_(snapshots_of(model.buffers())) {
    for (Bucket& bucket : buckets_) {
      for (const Variable& parameter : bucket.parameters) {
        leaf_of(parameter.state()).has_replicas = true;
        hooks_.push_back(watch(parameter, Hooks::before_backward, [this] {
          if (capture_listener != nullptr) tell_capture();
          if (**enabled_ && !in_backward_) begin();
        }));
        hooks_.push_back(watch(parameter, Hooks::after_accumulation, [this, &bucket] {
          if (in_backward_) note_gradient_in(bucket);
        }));
      }
    }
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    for (HookHandle& hook : hooks_) hook.remove();
    for (const Variable& parameter : parameters_) leaf_of(parameter.state()).has_replicas = false;
  }

  /// Sends the remaining buckets, and puts the means in place. If it throws, no gradient changes.
  void finish() {
    try {
      check_parameters();
    } catch (const Error&) {
      abandon();
      throw;
    }
    for (Bucket& bucket : std::span(buckets_).subspan(end_background())) {
      bucket.take();
      bucket.exchange(channel_);
    }

    const Variables buffers = broadcasts_buffers_ ? model_.buffers() : Variables();
    std::string changed;
    for (const Bucket& bucket : buckets_) changed += static_cast<char>(bucket.is_outdated());
    for (std::size_t i = 0; i < buffers.size(); ++i)
      changed += static_cast<char>(i >= buffers_.size() || !buffers_[i].matches(buffers[i]));
    const std::string ending = fmt::format("the end of backward, with {} buffers", buffers.size());
    for (const std::string& theirs : channel_.rendezvous(ending, changed))
      std::ranges::transform(changed, theirs, changed.begin(), std::bit_or());

    for (std::size_t i = 0; i < buckets_.size(); ++i) {
      if (changed[i] == 0) continue;
      buckets_[i].take();
      buckets_[i].exchange(channel_);
    }
    channel_.join_sums();
    copy_buffers(buffers, std::string_view(changed).substr(buckets_.size()));
    for (Bucket& bucket : buckets_) bucket.deliver();
  }

 private:
  /// Either mistake would let the ranks drift apart unnoticed.
  void check_parameters() const {
    if (!std::ranges::equal(model_.parameters(), parameters_, &Variable::is_same)) {
      fail(
          "DataParallel: the model was moved, or a parameter was replaced; write to it with copy_");
    }
    if (in_backward_ && !std::ranges::equal(at_start_, parameters_, &Snapshot::matches)) {
      fail("DataParallel: a parameter changed during backward, before its gradient was averaged");
    }
  }

  void copy_buffers(const Variables& buffers, std::string_view changed) {
    std::vector<Tensor> tensors;
    std::string sizes;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (changed[i] == 0) continue;
      const Tensor& tensor = tensors.emplace_back(dense("DataParallel", buffers[i]));
      sizes += fmt::format(" {}", tensor.numel() * size_of(tensor.dtype()));
    }
    if (!tensors.empty()) {
      channel_.rendezvous("the copying of buffers whose bytes are" + sizes);
      broadcast_from_root(channel_, tensors);
    }
    buffers_ = snapshots_of(buffers);
  }

  /// Within `no_sync` the hooks do nothing, so a backward can be replayed there.
  void tell_capture() const {
    if (!capture_listener->is_local(this)) {
      capture_listener->add_local(this);
      // A refusal has this condition too, so it does not extend to calls within the scope.
      capture_listener->require([flag = std::weak_ptr(enabled_), was = **enabled_] {
        const auto enabled = flag.lock();
        if (!enabled) return Validity::expired;
        return **enabled == was ? Validity::valid : Validity::unsuitable;
      });
    }
    if (**enabled_) refuse_capture("exchanges gradients between ranks");
  }

  void note_gradient_in(Bucket& bucket) {
    --bucket.awaited;
    // Nothing is left to overlap with the last bucket, so it needs no other thread.
    while (sent_ + 1 < buckets_.size() && buckets_[sent_].awaited <= 0) {
      Bucket& next = buckets_[sent_];
      next.take();
      worker_.push([this, &next] { next.exchange(channel_); });
      ++sent_;
    }
  }

  void begin() {
    in_backward_ = true;
    at_start_ = snapshots_of(parameters_);
    channel_.set_in_background(true);
    for (Bucket& bucket : buckets_)
      bucket.awaited = std::ranges::count_if(bucket.parameters, &Variable::requires_grad);
    // Several models finish in one order on all ranks, whichever backward reached first.
    PassScope::current()->at_end(channel_.number, [this] { finish(); }, [this] { abandon(); });
  }

  /// Returns how many buckets have been exchanged.
  std::size_t end_background() {
    in_backward_ = false;
    channel_.set_in_background(false);
    const std::size_t sent = std::exchange(sent_, 0);
    worker_.wait();
    return sent;
  }

  /// Makes the other ranks' backward throw as well, so that all stay in step.
  void abandon() noexcept {
    try {
      end_background();
      channel_.rendezvous("an exception in backward");
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): that exception says more
    }
  }

  const nn::Module& model_;
  std::shared_ptr<const bool*> enabled_;  ///< a compiled function may outlive it
  bool broadcasts_buffers_;
  Channel channel_;
  std::vector<Bucket> buckets_;
  Variables parameters_;
  std::vector<Snapshot> at_start_;  ///< of the parameters, in this backward
  std::vector<Snapshot> buffers_;   ///< after the last exchange
  std::vector<HookHandle> hooks_;
  bool in_backward_ = false;
  std::size_t sent_ = 0;
  Worker worker_;
};

DataParallel::DataParallel(nn::Module& model, ProcessGroup& group,
                           const DataParallelOptions& options) {
  if (!(options.bucket_cap_mb > 0))
    fail("DataParallel: expected a bucket_cap_mb above 0, but got {}", options.bucket_cap_mb);
  Channel& channel = group.channel();
  channel.rendezvous(fmt::format("DataParallel (broadcast_buffers {}, bucket_cap_mb {})",
                                 options.broadcast_buffers, options.bucket_cap_mb));
  make_replicas(channel, model);
  if (group.size() > 1)
    exchange_ = std::make_unique<Exchange>(model, channel.timeout(), options, exchanges_);
}

DataParallel::~DataParallel() = default;

void DataParallel::synchronize() {
  if (PassScope::current() != nullptr) fail("DataParallel: synchronize was called within backward");
  if (exchange_) exchange_->finish();
}

}  // namespace ember::distributed
