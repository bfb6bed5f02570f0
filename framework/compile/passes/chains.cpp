// Within each run of maps and reductions, a map joins the latest chain of its size unless it must
// follow a step that comes after that chain. Any other kernel ends the run, so nothing moves far.

#include <fmt/core.h>

#include <map>

#include "framework/compile/passes/chain_step.hpp"
#include "framework/compile/passes/dataflow.hpp"
#include "framework/compile/passes/passes.hpp"

namespace ember::detail::compiler {
namespace {

using Links = std::vector<Chain::Link>;

/// Below this, a call costs more than its work, so even unrelated maps gain from sharing one.
constexpr std::int64_t tiny_numel = 1024;
/// `add_n` adds more terms than this faster than links do.
constexpr std::size_t most_terms = 3;

/// The links of a step, or none. They count among themselves, and the last has the result.
Links links_of(const std::unique_ptr<Step>& step) {
  if (const auto* const map = as<MapStep>(step)) return {map->link};
  if (const auto* const copy = as<Call<&Backend::copy>>(step)) {
    const auto& [from, to] = copy->arguments;
    if (from.device() != to.device() || from.dtype() == to.dtype()) return {};
    return {{Map::identity, to.dtype(), {{from}}, to.dtype(), to}};
  }
  const auto* const sum = as<Call<&Backend::add_n>>(step);
  if (sum == nullptr) return {};
  const auto& [compute, terms, out] = sum->arguments;
  if (!is_floating(compute) || terms.size() < 2 || terms.size() > most_terms) return {};
  Links links;
  for (std::size_t i = 1; i < terms.size(); ++i) {
    const Chain::Input so_far =
        i == 1 ? Chain::Input{terms[0]} : Chain::Input{.link = static_cast<int>(i) - 2};
    links.push_back({Map::add, compute, {so_far, {terms[i]}}, widened(compute)});
  }
  links.back().dtype = out.dtype();
  links.back().out = out;
  return links;
}

/// The CPU runs every chain. A GPU keeps the values in registers, so it declines long chains, and
/// some dtypes.
bool runs_any_chain(Device device) { return device.is_cpu(); }

/// The fuser that takes these links, or null.
const Fuser* fuser_of(const Links& links) {
  if (links.empty()) return nullptr;
  const Tensor& out = links.back().out;
  const Fuser* const fuser = out.is_contiguous() ? fuser_for(out.device()) : nullptr;
  for (const Chain::Link& link : links) {
    for (const Chain::Input& input : link.inputs) {
      if (fuser && input.tensor.defined() && !fuser->suits_chain(input.tensor, out.shape()))
        return nullptr;
    }
  }
  if (fuser && !runs_any_chain(out.device()) && !fuser->chain({out.numel(), links, {}}))
    return nullptr;
  return fuser;
}

class ChainBuilder {
 public:
  ChainBuilder(const Fuser& fuser, std::int64_t numel) : fuser_(fuser) { chain_.numel = numel; }

  /// What it writes may be used again only element for element.
  [[nodiscard]] bool can_take(std::span<const Use> uses) const {
    bool is_related = chain_.numel <= tiny_numel;
    bool streams = false;
    for (const Use& use : uses) {
      streams = streams || (!use.writes() && use.tensor->layout().reach() >= chain_.numel);
      const auto found = touched_.find(use.buffer);
      if (found == touched_.end()) continue;
      is_related = true;
      const Touch& touch = found->second;
      const bool in_step = touch.is_in_step && is_same_run(touch.view, *use.tensor);
      if ((touch.is_written || use.writes()) && !in_step) return false;
    }
    return is_related || !streams;
  }

  [[nodiscard]] bool has_room_for(const Step& step, const Links& links,
                                  const Program& program) const {
    if (runs_any_chain(links.back().out.device())) return true;
    ChainBuilder longer = *this;
    longer.take(step, links, program);
    return fuser_.chain(longer.chain_) != nullptr;
  }

  void take(const Step& step, Links links, const Program& program) {
    const int first = static_cast<int>(chain_.links.size());
    const Shape shape = links.back().out.shape();
    for (Chain::Link& link : links) {
      for (Chain::Input& input : link.inputs) {
        if (input.link >= 0) input.link += first;
        if (!input.tensor.defined()) continue;
        const int writer = touch(program.buffer_of(input.tensor), input.tensor).link;
        input =
            writer >= 0 ? Chain::Input{.link = writer} : Chain::Input{input.tensor.expand(shape)};
      }
      chain_.links.push_back(std::move(link));
    }
    const Tensor& out = chain_.links.back().out;
    Touch& written = touch(program.buffer_of(out), out);
    if (written.link >= 0) chain_.links[written.link].out = {};
    written.link = static_cast<int>(chain_.links.size()) - 1;
    written.is_written = true;
    note(step);
  }

  [[nodiscard]] bool try_take(const Call<&Backend::reduce>& step, const Program& program) {
    const auto& [plan, input, dims, out] = step.arguments;
    const auto source = touched_.find(&program.buffer_of(input));
    if (source == touched_.end() || source->second.link < 0 ||
        !is_same_run(source->second.view, input) || touched_.contains(&program.buffer_of(out)))
      return false;
    const Chain::Sum sum{plan, source->second.link, input.shape(), dims, out};
    if (!fuser_.suits_chain(sum, chain_.sums)) return false;
    chain_.sums.push_back(sum);
    ++source->second.uses;
    touched_[&program.buffer_of(out)] = {.view = out, .is_in_step = false, .is_written = true};
    note(step);
    return true;
  }

  /// Stores only what is used outside it.
  [[nodiscard]] std::unique_ptr<Step> finish(const ByBuffer<Users>& users) {
    for (const auto& [buffer, touch] : touched_) {
      if (touch.link >= 0 && buffer->kind == Buffer::Kind::temporary &&
          touch.uses == users[buffer].count())
        chain_.links[touch.link].out = {};
    }
    if (members_ > named_members) name_ += fmt::format("+{} more", members_ - named_members);
    auto step = std::make_unique<ChainStep>(fuser_, std::move(chain_), std::move(name_));
    if (members_ == 1) step->operation = operation_;
    return step;
  }

 private:
  static constexpr int named_members = 5;

  struct Touch {
    Tensor view;
    bool is_in_step = true;  ///< all uses are of `view`, with one element for each of the chain's
    bool is_written = false;
    int link = -1;  ///< that last wrote it
    std::size_t uses = 0;
  };

  Touch& touch(const Buffer& buffer, const Tensor& tensor) {
    Touch& own = touched_.try_emplace(&buffer, Touch{tensor}).first->second;
    own.is_in_step &= tensor.numel() == chain_.numel && is_same_run(own.view, tensor);
    ++own.uses;
    return own;
  }

  void note(const Step& step) {
    operation_ = step.operation;
    if (++members_ <= named_members) name_ += (members_ > 1 ? "+" : "") + step.kernel;
  }

  const Fuser& fuser_;
  Chain chain_;
  std::unordered_map<const Buffer*, Touch> touched_;
  int members_ = 0;
  std::string name_;
  std::string operation_;
};

class ChainFinder {
 public:
  explicit ChainFinder(const Program& program) : program_(program), last_(program) {}

  void add(std::unique_ptr<Step> step) {
    const std::vector<Use> uses = program_.uses(*step);
    int earliest = run_start_;
    for (const auto& use : uses) {
      const Last last = last_[use.buffer];
      earliest = std::max({earliest, last.write, use.writes() ? last.read : 0});
    }
    const int place = placed(step, uses, earliest);
    for (const Use& use : uses) {
      int& last = use.writes() ? last_[use.buffer].write : last_[use.buffer].read;
      last = std::max(last, place);
    }
  }

  [[nodiscard]] Steps finish(const ByBuffer<Users>& users) {
    Steps steps;
    for (auto& [step, chain] : items_)
      steps.push_back(step ? std::move(step) : chain->finish(users));
    return steps;
  }

 private:
  struct Item {
    /// On a GPU it stays until another joins its chain, since a kernel of its own is faster.
    std::unique_ptr<Step> step;
    std::unique_ptr<ChainBuilder> chain = {};
  };
  /// The last items that read and write a buffer.
  struct Last {
    int read = 0;
    int write = 0;
  };

  /// Returns the item that the step has become or joined, which is `earliest` or a later one.
  int placed(std::unique_ptr<Step>& step, std::span<const Use> uses, int earliest) {
    const int end = static_cast<int>(items_.size());
    Links links = links_of(step);
    if (const Fuser* const fuser = fuser_of(links)) {
      const std::int64_t numel = links.back().out.numel();
      const Device device = links.back().out.device();
      int& latest = latest_chains_.try_emplace({numel, device.is_cpu() ? -1 : device.index()}, -1)
                        .first->second;
      const bool joins = latest >= earliest && items_[latest].chain->can_take(uses) &&
                         items_[latest].chain->has_room_for(*step, links, program_);
      if (!joins) {
        latest = end;
        items_.push_back({nullptr, std::make_unique<ChainBuilder>(*fuser, numel)});
      }
      items_[latest].chain->take(*step, std::move(links), program_);
      items_[latest].step = joins || device.is_cpu() ? nullptr : std::move(step);
      return latest;
    }
    const auto* const reduce = as<Call<&Backend::reduce>>(step);
    if (reduce && earliest < end && items_[earliest].chain &&
        items_[earliest].chain->try_take(*reduce, program_))
      return earliest;
    if (reduce == nullptr && links.empty()) run_start_ = end + 1;
    items_.push_back({std::move(step)});
    return end;
  }

  const Program& program_;
  std::vector<Item> items_;
  ByBuffer<Last> last_;
  /// By their number of elements, and their GPU or -1.
  std::map<std::pair<std::int64_t, int>, int> latest_chains_;
  int run_start_ = 0;
};

}  // namespace

void fuse_chains(Program& program) {
  const ByBuffer<Users> users = users_of(program, program.steps);
  ChainFinder finder(program);
  for (std::unique_ptr<Step>& step : program.steps) finder.add(std::move(step));
  program.steps = finder.finish(users);
}

}  // namespace ember::detail::compiler
