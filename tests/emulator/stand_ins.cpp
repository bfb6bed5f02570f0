#include "tests/emulator/emulator.hpp"

namespace emulator {

void* find_stand_in(const char* /*name*/) { return nullptr; }

}  // namespace emulator
