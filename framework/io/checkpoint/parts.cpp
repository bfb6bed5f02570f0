#include "framework/io/parts.hpp"

#include <algorithm>
#include <set>
#include <span>

#include "framework/autograd/grad_mode.hpp"
#include "framework/io/file.hpp"

namespace ember {

using namespace detail;

namespace {

/// The one key of an undefined Variable, which tells it from a missing one.
constexpr const char* undefined_key = "undefined";

std::string describe(DType dtype, int dim) {
  return fmt::format("{} {}", to_string(dtype),
                     dim == 0 ? "number" : (dim == 1 ? "list" : "tensor"));
}

std::string key_in(const io::Part& part, const std::string& key) {
  return key.empty() ? part.name() : part.name() + "." + key;
}

void check_names(const io::Parts& parts) {
  std::set<std::string_view> seen;
  for (const io::Part& part : parts) {
    if (part.name().empty() || part.name().find('.') != std::string::npos)
      fail("the name {} of a part is empty or has a dot", in_quotes(part.name()));
    if (!seen.insert(part.name()).second) fail("two parts are named {}", in_quotes(part.name()));
  }
}

/// Moves a part's entries out of `state`, and takes its name off their keys.
StateDict take(const io::Part& part, StateDict& state) {
  StateDict own;
  if (auto plain = state.extract(part.name())) own.emplace("", std::move(plain.mapped()));
  const std::string prefix = part.name() + ".";
  for (auto entry = state.lower_bound(prefix);
       entry != state.end() && entry->first.starts_with(prefix); entry = state.erase(entry)) {
    own.emplace(entry->first.substr(prefix.size()), std::move(entry->second));
  }
  return own;
}

/// A state may share its elements with the object, and would then change with it.
StateDict cloned(StateDict state) {
  const NoGrad no_grad;
  for (auto& [key, value] : state) {
    if (value.defined()) value = value.clone();
  }
  return state;
}

}  // namespace

const Variable& detail::plain_value(const StateDict& state, DType dtype, int dim) {
  if (state.empty()) fail("it is missing");
  const auto& [key, value] = *state.rbegin();
  if (!key.empty() || !value.defined())
    fail("expected one {}, but found the key {}", describe(dtype, dim), in_quotes(key));
  if (value.dtype() != dtype || value.dim() != dim) {
    fail("expected one {}, but found one {}", describe(dtype, dim),
         describe(value.dtype(), value.dim()));
  }
  return value;
}

void detail::refuse_stored_number(std::int64_t number) {
  fail("{} is outside the range of its type", number);
}

StateDict detail::state_of(const std::string& text) {
  const std::span bytes(reinterpret_cast<const std::uint8_t*>(text.data()), text.size());
  return {{"", from_values(bytes)}};
}

void detail::restore(std::string& text, const StateDict& state) {
  const auto bytes = plain_value(state, DType::uint8, 1).to_vector<std::uint8_t>();
  text.assign(bytes.begin(), bytes.end());
}

StateDict detail::state_of(const std::vector<std::string>& texts) {
  std::string bytes;
  std::vector<std::int64_t> ends;
  ends.reserve(texts.size());
  for (const std::string& text : texts) ends.push_back(std::ssize(bytes += text));
  return io::pack({{"bytes", bytes}, {"ends", ends}});
}

void detail::restore(std::vector<std::string>& texts, const StateDict& state) {
  std::string bytes;
  std::vector<std::int64_t> ends;
  io::unpack({{"bytes", bytes}, {"ends", ends}}, state);
  std::vector<std::string> loaded;
  std::int64_t begin = 0;
  for (const std::int64_t end : ends) {
    if (end < begin || end > std::ssize(bytes))
      fail("text {} runs from byte {} to {} of {}", loaded.size(), begin, end, bytes.size());
    loaded.push_back(bytes.substr(begin, end - begin));
    begin = end;
  }
  texts = std::move(loaded);
}

StateDict detail::state_of(const Generator& generator) {
  const RandomState random = generator.state();
  return io::pack({{"seed", random.seed}, {"draws", random.draws}});
}

void detail::restore(Generator& generator, const StateDict& state) {
  RandomState random;
  io::unpack({{"seed", random.seed}, {"draws", random.draws}}, state);
  generator.set_state(random);
}

StateDict detail::state_of(const Variable& variable) {
  return variable.defined() ? StateDict{{"", variable.detach()}}
                            : io::pack({{undefined_key, true}});
}

void detail::restore(Variable& variable, const StateDict& state) {
  if (state.empty()) fail("it is missing");
  if (state.size() == 1 && state.contains(undefined_key)) {
    variable = Variable();
    return;
  }
  const auto& [key, value] = *state.rbegin();
  if (!key.empty()) fail("expected one tensor, but found the key {}", in_quotes(key));
  if (variable.defined()) {
    copy_state({{"its value", variable.detach()}}, {{"its value", value}});
  } else {
    variable = value;
  }
}

StateDict detail::state_of(const StateDict& variables) { return variables; }

void detail::restore(StateDict& variables, const StateDict& state) { variables = state; }

void io::Part::load(const StateDict& state) const {
  if (load_ == nullptr) fail("it is const or a temporary, so it can only be saved");
  load_(const_cast<void*>(object_), state);
}

StateDict io::pack(const Parts& parts) {
  check_names(parts);
  StateDict state;
  for (const Part& part : parts) {
    for (auto& [key, value] : concerning(part.name(), [&] { return part.save(); }))
      state.emplace(key_in(part, key), std::move(value));
  }
  return state;
}

void io::unpack(const Parts& parts, StateDict state) {
  check_names(parts);
  std::vector<StateDict> incoming;
  for (const Part& part : parts) incoming.push_back(take(part, state));
  if (!state.empty()) fail("the key {} is unexpected", in_quotes(state.begin()->first));

  // Each part's old state takes the place of its new one, in case a later part does not fit.
  std::size_t loaded = 0;
  try {
    for (; loaded < parts.size(); ++loaded) {
      const Part& part = parts[loaded];
      concerning(part.name(), [&] {
        StateDict old = loaded + 1 < parts.size() ? cloned(part.save()) : StateDict();
        part.load(incoming[loaded]);
        incoming[loaded] = std::move(old);
      });
    }
  } catch (...) {
    while (loaded-- > 0) parts[loaded].load(incoming[loaded]);
    throw;
  }
}

}  // namespace ember
