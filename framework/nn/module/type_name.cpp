#include "framework/nn/module/type_name.hpp"

#include <cxxabi.h>

#include <cctype>
#include <cstdlib>
#include <string_view>
#include <typeinfo>

namespace ember::detail {

std::string type_name(const nn::Module& module) {
  const char* mangled = typeid(module).name();
  const std::unique_ptr<char, void (*)(void*)> full(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  std::string name;
  std::vector<std::size_t> starts{0};  // of the current name, at each depth of brackets
  for (const char letter : std::string_view(full ? full.get() : mangled)) {
    if (letter == ':') {
      name.resize(starts.back());
      continue;
    }
    name += letter;
    if (letter == '<' || letter == '(') starts.push_back(name.size());
    if ((letter == '>' || letter == ')') && starts.size() > 1) starts.pop_back();
    if (letter == ' ') starts.back() = name.size();
  }
  const std::size_t open = name.find('<');
  const bool counts_axes = open != std::string::npos && open + 3 == name.size() &&
                           std::isdigit(static_cast<unsigned char>(name[open + 1])) != 0;
  return counts_axes ? name.substr(0, open) + name[open + 1] + 'd' : name;
}

}  // namespace ember::detail
