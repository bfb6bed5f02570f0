#include "framework/compile/capture/recording.hpp"

#include <algorithm>
#include <functional>
#include <string_view>
#include <utility>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/capture/listener.hpp"

namespace ember::detail::compiler {
namespace {

class HostStep final : public Step {
 public:
  HostStep(HostAction action, std::uint64_t argument, Tensor object)
      : Step(action.name),
        action_(std::move(action)),
        argument_(argument),
        object_(std::move(object)) {
    undoing = action_.undo ? Undo::by_itself : Undo::impossible;
  }

  void visit(OperandVisitor& visitor) override { visitor(Access::update, argument_, object_); }
  bool run() override {
    action_.run(value);
    return true;
  }
  void undo() override { action_.undo(value); }

  alignas(UpdateRule) std::byte value[std::max(sizeof(UpdateRule), sizeof(RandomState))] = {};

 private:
  HostAction action_;
  std::uint64_t argument_;
  Tensor object_;
};

std::uint64_t key_of(const RandomState& state) {
  Digest digest;
  digest.add(state.seed, state.draws);
  return digest.value;
}

/// The bytes of its storage that a tensor spans.
std::pair<std::int64_t, std::int64_t> span_of(const Tensor& tensor) {
  const std::int64_t size = size_of(tensor.dtype());
  return {tensor.layout().offset * size, (tensor.layout().offset + tensor.layout().reach()) * size};
}

}  // namespace

/// Moves a step's tensors to stand-ins: first those that it reads, since a write may rename them.
class Recording::Translator final : public OperandVisitor {
 public:
  Translator(Recording& recording, Step& step) : recording_(recording), step_(step) {
    digest.add(std::hash<std::string>()(step.kernel));
    step.visit(*this);
    Digest outcome;  // the shapes that a guard writes are part of that
    for (Tensor* const out : written_)
      *out = recording.translated(*out, Access::write, step.is_guard ? outcome : digest);
  }

  void tensor(Tensor& tensor, Access access) override {
    if (access == Access::write) return written_.push_back(&tensor);
    tensor = recording_.translated(tensor, access, digest);
  }

  void number(std::uint64_t bits) override { digest.add(bits); }

  /// Backward and recomputation use a draw again, so it is found by its value.
  void draw(RandomState& state) override {
    const auto found = recording_.draws_.find(key_of(state));
    if (found == recording_.draws_.end()) return digest.add(key_of(state));
    Draw& latest = found->second.back();
    if (std::exchange(latest.is_used, true) && found->second.size() > 1)
      recording_.refuse("draws the same random numbers twice, and needs one of the draws again");
    digest.add(latest.step);
    step_.feeds.push_back({latest.feed.from, &state, sizeof(state), latest.feed.source});
  }

  void rule(UpdateRule& rule) override {
    if (recording_.rules_.empty()) return recording_.refuse("updates without an optimizer");
    const Feed next = recording_.rules_.front();
    recording_.rules_.pop_front();
    step_.feeds.push_back({next.from, &rule, sizeof(rule), next.source});
  }

  Digest digest;

 private:
  Recording& recording_;
  Step& step_;
  std::vector<Tensor*> written_;
};

void Recording::on_created(const Storage& storage) { locals_[&storage] = {}; }

void Recording::on_destroyed(const Storage& storage) noexcept {
  if (locals_.erase(&storage) == 0) ports_.erase(&storage);
}

void Recording::refuse(const char* cause) {
  if (refusal.empty()) refusal = cause;
}

std::vector<Tie> Recording::add_given(const Tensor& tensor, std::size_t given) {
  if (tensor.numel() == 0) return {};
  const CaptureScope paused;
  const auto [begin, end] = span_of(tensor);
  std::vector<Tie> ties;
  bool is_inside = false;
  std::vector<Port>& ports = ports_[&tensor.storage()];
  for (const Port& port : ports) {
    const std::int64_t port_end = port.begin + port.buffer->bytes();
    if (begin < port_end && port.begin < end)
      ties.push_back({given, port.buffer->given, begin - port.begin});
    is_inside = is_inside || (port.begin <= begin && end <= port_end);
  }
  if (is_inside) return ties;
  ports.push_back({&program_.add_buffer(Buffer::Kind::port, end - begin, tensor.device()), begin});
  ports.back().buffer->given = given;
  return ties;
}

Buffer& Recording::local_buffer(Buffer*& local, const Tensor& tensor, Access access,
                                Digest& digest) {
  Storage& storage = tensor.storage();
  if (storage.is_borrowed() && storage.device().is_cpu() &&
      refusal.empty()) {  // the numbers that a Variable is being made from
    const Tensor all(Ref<Storage>::share(&storage), DType::uint8,
                     Layout::contiguous({storage.bytes()}));
    Buffer& literal = program_.add_buffer(Buffer::Kind::constant, all.numel(), all.device());
    literal.place(Ref<Storage>::share(&copied(all).storage()));
    digest.add(
        std::hash<std::string_view>()({all.data<char>(), static_cast<std::size_t>(all.numel())}));
    return literal;
  }
  if (local == nullptr || (access == Access::write && covers_storage(tensor)))
    local = &program_.add_buffer(Buffer::Kind::temporary, storage.bytes(), storage.device());
  if (access == Access::read && !local->is_written) refuse("reads elements that no kernel wrote");
  return *local;
}

Tensor Recording::translated(const Tensor& tensor, Access access, Digest& digest) {
  Storage& storage = tensor.storage();
  Layout layout = tensor.layout();
  const auto on = [&](Buffer& buffer) {
    buffer.is_written = buffer.is_written || access != Access::read;
    digest.add(buffer.number, layout.offset);
    digest.add_layout(tensor);
    return Tensor(buffer.stand_in, tensor.dtype(), layout);
  };

  if (tensor.numel() == 0) {
    layout.offset = 0;
    return on(program_.add_buffer(Buffer::Kind::temporary, 0, tensor.device()));
  }
  if (const auto local = locals_.find(&storage); local != locals_.end())
    return on(local_buffer(local->second, tensor, access, digest));
  if (const auto ports = ports_.find(&storage); ports != ports_.end()) {
    const auto [begin, end] = span_of(tensor);
    for (const Port& port : ports->second) {
      if (begin < port.begin || end > port.begin + port.buffer->bytes()) continue;
      layout.offset -= port.begin / size_of(tensor.dtype());
      return on(*port.buffer);
    }
  }
  Buffer*& captured = captured_[&storage];
  if (captured == nullptr) {
    captured = &program_.add_buffer(Buffer::Kind::captured, storage.bytes(), storage.device());
    captured->place(Ref<Storage>::share(&storage));
    captured->version = storage.version();
  }
  digest.add(&storage);
  return on(*captured);
}

Tensor Recording::stand_in_for(const Tensor& tensor, Digest& digest) {
  const CaptureScope paused;
  return translated(tensor, Access::read, digest);
}

void Recording::add(std::unique_ptr<Step> step, Digest outcome) {
  const CaptureScope paused;
  step->operation = names_.current();
  has_guards = has_guards || step->is_guard;
  trace.push_back({Translator(*this, *step).digest, outcome,
                   step->operation.empty() ? step->kernel : step->operation});
  program_.steps.push_back(std::move(step));
}

Feed Recording::add_host_step(HostAction action, std::uint64_t argument) {
  const CaptureScope paused;
  actions.insert(action.name);
  Tensor& object = objects_[action.object];
  if (!object.defined()) {
    object = Tensor(program_.add_buffer(Buffer::Kind::host, 0, Device::cpu()).stand_in,
                    DType::uint8, Layout::contiguous({0}));
  }
  Digest digest;
  digest.add(std::hash<std::string_view>()(action.name), action.object, argument);
  auto step = std::make_unique<HostStep>(std::move(action), argument, object);
  step->operation = names_.current();
  trace.push_back({digest, {}, step->kernel});
  const Feed feed{step->value, nullptr, 0, object};
  program_.steps.push_back(std::move(step));
  return feed;
}

void Recording::add_action(HostAction action, std::uint64_t argument) {
  (void)add_host_step(std::move(action), argument);
}

void Recording::add_draw(HostAction action, const RandomState& drawn, std::uint64_t argument) {
  draws_[key_of(drawn)].push_back({add_host_step(std::move(action), argument), trace.size()});
}

void Recording::add_rule(HostAction action) {
  rules_.push_back(add_host_step(std::move(action), 0));
}

}  // namespace ember::detail::compiler
