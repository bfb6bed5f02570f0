// Prints the sum of the ranks' numbers, counted from 1.

#include <ember.hpp>

#include <cstdio>

int main() {
  ember::distributed::ProcessGroup group;
  const int total = group.all_reduce(ember::full({}, group.rank() + 1)).item<int>();
  if (group.rank() == 0) std::printf("%d\n", total);
}
