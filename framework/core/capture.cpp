#include "framework/core/capture.hpp"

namespace ember::detail {

void report_variable(State& state) { capture_listener->on_variable(state); }

}  // namespace ember::detail
