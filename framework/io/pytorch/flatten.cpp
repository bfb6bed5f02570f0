#include "framework/io/pytorch/flatten.hpp"

#include <algorithm>
#include <unordered_set>
#include <vector>

#include "framework/io/detail/file.hpp"
#include "framework/io/pytorch/names.hpp"

namespace ember::detail {
namespace {

class Flattener {
 public:
  /// Shared references let a few bytes describe billions of paths, so the work has a budget.
  Flattener(std::int64_t pickle_bytes, StorageReader read, LeftOut& left_out)
      : budget_(std::min<std::int64_t>(64 * pickle_bytes + (1 << 20), 1 << 28)),
        rebuilder_(read),
        left_out_(left_out) {}

  StateDict flatten(const Pickled& root) && {
    visit(root, 0);
    return std::move(tensors_);
  }

 private:
  using Kind = Pickled::Kind;
  using Role = TorchName::Role;

  static constexpr int most_depth = 100;
  /// An item costs 1, and so does a byte of a key.
  static constexpr std::size_t cost_of_tensor = 64;

  /// Into a dictionary by its `key`, or else into a sequence.
  struct Step {
    const Pickled* key;
    std::size_t position;
  };

  struct Key {
    std::string text;
    bool is_spelled = true;  ///< otherwise a question mark stands for some part
  };

  void spend(std::size_t cost) {
    budget_ -= static_cast<std::int64_t>(cost);
    if (budget_ < 0) fail("its pickle unfolds to more keys than the limit for its size");
  }

  void visit(const Pickled& object, int depth) {
    spend(1);
    if (object.items.empty() && object.arguments == nullptr) return;
    if (without_tensors_.contains(&object)) return;
    if (depth > most_depth)
      fail("its pickle contains itself, or nests deeper than the limit of {}", most_depth);
    const std::int64_t before = found_;
    if (object.kind == Kind::call) {
      visit_call(object.text, *object.arguments, depth);
    } else if (object.kind == Kind::persistent) {
      left_out_.add(next_key().text, "it is a storage without a tensor");
    }
    const bool has_keys = object.kind == Kind::dict || object.kind == Kind::call;
    for (std::size_t i = has_keys ? 1 : 0; i < object.items.size(); i += has_keys ? 2 : 1) {
      path_.push_back({has_keys ? object.items[i - 1] : nullptr, i});
      visit(*object.items[i], depth + 1);
      path_.pop_back();
    }
    if (found_ == before) without_tensors_.insert(&object);
  }

  void visit_call(std::string_view function, const Pickled& arguments, int depth) {
    switch (torch_name(function).role) {
      case Role::plain: return;
      case Role::dict:
        if (!arguments.items.empty() && !arguments.items[0]->items.empty())
          fail("its pickle is malformed: {} is given items as an argument", function);
        return;
      case Role::wrapper:
        if (!arguments.items.empty()) visit(*arguments.items[0], depth + 1);
        return;
      case Role::typed:
        return add(argument(arguments, 0, Kind::name).text, argument(arguments, 2, Kind::tuple));
      default: return add(function, arguments);
    }
  }

  void add(std::string_view function, const Pickled& arguments) {
    const Key next = next_key();
    const std::string& key = next.text;
    if (!next.is_spelled)
      return left_out_.add(key, "it is under a key that is no text, integer or tuple of those");
    concerning(in_quotes(key), [&] {
      left_out_.attempt(key, [&] {
        if (!tensors_.emplace(key, rebuilder_.rebuild(function, arguments)).second)
          fail("two tensors have this key once their paths are joined by dots");
      });
    });
  }

  /// Counts a tensor at the current path, and spells that.
  Key next_key() {
    ++found_;
    spend(cost_of_tensor);
    Key key;
    const auto append = [&](std::string_view word) {
      spend(word.size() + 1);
      key.text.append(".").append(word);
    };
    const auto append_key = [&](const Pickled* word) {
      if (word->kind != Kind::text && word->kind != Kind::integer) {
        key.is_spelled = false;
        return append("?");
      }
      append(word->kind == Kind::text ? word->text : std::to_string(word->number));
    };
    for (const Step& step : path_) {
      if (step.key == nullptr) {
        append(std::to_string(step.position));
      } else if (step.key->kind == Kind::tuple) {
        std::ranges::for_each(step.key->items, append_key);
      } else {
        append_key(step.key);
      }
    }
    key.text.erase(0, 1);
    return key;
  }

  std::int64_t budget_;
  TensorRebuilder rebuilder_;
  LeftOut& left_out_;
  std::vector<Step> path_;
  std::unordered_set<const Pickled*> without_tensors_;
  std::int64_t found_ = 0;
  StateDict tensors_;
};

}  // namespace

StateDict flatten_pickle(std::string_view bytes, StorageReader read, LeftOut& left_out) {
  const Pickle pickle =
      parse_pickle(bytes, [](std::string_view name) { return torch_name(name).name; });
  return Flattener(std::ssize(bytes), read, left_out).flatten(*pickle.root);
}

}  // namespace ember::detail
