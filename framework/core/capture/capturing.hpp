#pragma once

// All that public headers need to know of a capture.

namespace ember::detail {

class CaptureListener;
struct State;

/// Null unless this thread is capturing.
inline constinit thread_local CaptureListener* capture_listener = nullptr;

/// The listener's `on_variable`, out of line to keep its many callers small.
[[gnu::cold]] void report_variable(State& state);

}  // namespace ember::detail
