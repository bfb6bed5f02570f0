#include "framework/core/capture/listener.hpp"

namespace ember::detail {

void report_variable(State& state) { capture_listener->on_variable(state); }

}  // namespace ember::detail
