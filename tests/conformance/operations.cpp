#include "tests/conformance/operations.hpp"

#include <map>

namespace conformance {
namespace {

std::map<std::string, std::vector<Operation>>& registry() {
  static std::map<std::string, std::vector<Operation>> operations;
  return operations;
}

}  // namespace

Family::Family(Writing writing, std::initializer_list<Operation> operations) {
  for (const Operation& operation : operations) {
    registry()[operation.name].push_back({operation.name, operation.call, writing == with_out});
  }
}

std::vector<Operation> operations_named(const std::string& name) {
  if (!registry().contains(name)) throw Failure("unknown operation " + name);
  return registry().at(name);
}

}  // namespace conformance
