#pragma once

// Python's pickle, protocols 2 to 5, as data: a call is noted, and never made.

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

#include "framework/core/function_ref.hpp"

namespace ember::detail {

/// Objects may be shared, and may contain themselves.
struct Pickled {
  enum class Kind : std::uint8_t {
    other,       ///< None, a float, bytes, or an integer of more than 64 bits
    integer,     ///< also True and False
    text,        ///< a str
    name,        ///< of a class, function or dtype
    tuple,       ///< also a frozenset
    list,        ///< also a set
    dict,        ///< keys and values take turns in `items`
    call,        ///< of the name in `text`; `items` are those set on its result, as for a dict
    persistent,  ///< a reference to something outside the pickle
  };

  Kind kind = Kind::other;
  std::int64_t number = 0;
  std::string_view text = {};
  const Pickled* arguments = nullptr;  ///< the tuple of a call or a reference
  std::vector<const Pickled*> items = {};
};

struct Pickle {
  static constexpr std::int64_t most_bytes = 100'000'000;
  static constexpr std::int64_t most_instructions = 10'000'000;

  std::deque<Pickled> objects;  ///< they view the parsed bytes
  const Pickled* root = nullptr;
};

/// `admit` gets each name, such as "torch.Size". It refuses it, or returns a lasting view of it.
[[nodiscard]] Pickle parse_pickle(std::string_view bytes,
                                  FunctionRef<std::string_view(std::string_view name)> admit);

}  // namespace ember::detail
