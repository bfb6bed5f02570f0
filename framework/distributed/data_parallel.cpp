#include "framework/distributed/data_parallel.hpp"

#include <algorithm>
#include <utility>

#include "framework/autograd/pass_scope.hpp"
#include "framework/core/fail.hpp"
#include "framework/distributed/averaging.hpp"
#include "framework/distributed/replicas.hpp"
#include "framework/distributed/worker.hpp"

namespace ember::distributed {

using namespace detail;

namespace {

/// Parameters whose gradients travel together.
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
      const Variable& gradient = taken_.emplace_back(parameter.grad());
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
    return !std::ranges::equal(parameters, taken_, &Variable::is_same, &Variable::grad);
  }

  void deliver() {
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (means_[i].value.tensor.defined()) parameters[i].set_grad(Variable(means_[i].value));
    }
    taken_.clear();
    means_.clear();
  }

 private:
  Variables taken_;
  std::vector<Gradient> means_;
};

/// Backward reaches a model's last parameters first, so the buckets start with those.
std::vector<Bucket> buckets_of(const nn::Module& model, double cap_mb) {
  std::vector<Bucket> buckets;
  const NamedVariables named = model.named_parameters();
  double room = 0;
  for (auto entry = named.rbegin(); entry != named.rend(); ++entry) {
    const auto& [name, parameter] = *entry;
    if (room <= 0) {
      room = (buckets.empty() ? std::min(cap_mb, 1.0) : cap_mb) * (1 << 20);
      buckets.emplace_back().name = name;
    }
    buckets.back().parameters.push_back(parameter);
    room -= static_cast<double>(parameter.numel() * size_of(parameter.dtype()));
  }
  return buckets;
}

/// Even on a frozen parameter, which may thaw later.
HookHandle watch(const Variable& parameter, const std::function<void(const Variable&)>& hook) {
  const bool was_trained = parameter.requires_grad();
  const HookHandle handle = parameter.requires_grad_().register_post_accumulate_grad_hook(hook);
  parameter.requires_grad_(was_trained);
  return handle;
}

}  // namespace

/// Buckets leave in one order on every rank, each as soon as it and those before it are complete.
/// One with a parameter that this rank did not use leaves when backward ends.
class DataParallel::Exchange {
 public:
  Exchange(const nn::Module& model, double timeout, const DataParallelOptions& options,
           const bool& enabled)
      : channel_(timeout), buckets_(buckets_of(model, options.bucket_cap_mb)) {
    for (const Variable& buffer : options.broadcast_buffers ? model.buffers() : Variables())
      buffers_.push_back({buffer, version_of(buffer)});
    for (Bucket& bucket : buckets_) {
      for (const Variable& parameter : bucket.parameters) {
        hooks_.push_back(watch(parameter, [this, &bucket, &enabled](const Variable& /*leaf*/) {
          if (enabled) note_gradient_in(bucket);
        }));
      }
    }
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    for (HookHandle& hook : hooks_) hook.remove();
  }

  /// Sends what has not left yet, and puts the means in place. If it throws, no gradient changes.
  void finish() {
    const std::size_t first_unsent = end_background();
    for (Bucket& bucket : std::span(buckets_).subspan(first_unsent)) {
      bucket.take();
      bucket.exchange(channel_);
    }

    std::string own;
    for (const Bucket& bucket : buckets_) own += bucket.is_outdated() ? 'y' : 'n';
    for (const auto& [buffer, version] : buffers_) own += version_of(buffer) != version ? 'y' : 'n';
    const std::vector<std::string> notes = channel_.meet("the end of backward", own);
    auto changed = [&, next = std::size_t{0}]() mutable {
      const std::size_t i = next++;
      return std::ranges::any_of(notes, [i](const std::string& note) { return note.at(i) == 'y'; });
    };
    for (Bucket& bucket : buckets_) {
      if (!changed()) continue;
      bucket.take();
      bucket.exchange(channel_);
    }
    std::vector<Tensor> changed_buffers;
    for (const Watched& watched : buffers_) {
      if (changed()) changed_buffers.push_back(value_of(watched.buffer).tensor);
    }
    overwrite_from_first(channel_, changed_buffers);

    for (auto& [buffer, version] : buffers_) version = version_of(buffer);
    for (Bucket& bucket : buckets_) bucket.deliver();
  }

 private:
  struct Watched {
    Variable buffer;
    std::uint64_t version;
  };

  static std::uint64_t version_of(const Variable& x) {
    return value_of(x).tensor.storage().version();
  }

  void note_gradient_in(Bucket& bucket) {
    if (!in_backward_) begin();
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
      channel_.meet("an exception in backward");
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): that exception says more
    }
  }

  Channel channel_;
  std::vector<Bucket> buckets_;
  std::vector<Watched> buffers_;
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
  channel.meet(fmt::format("DataParallel (broadcast_buffers {}, bucket_cap_mb {})",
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
