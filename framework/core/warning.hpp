#pragma once

#include <functional>
#include <string>

namespace ember {

/// Is told of what is legal but probably a mistake, on the thread that did it.
using WarningHandler = std::function<void(const std::string& message)>;

/// Replaces the handler, and returns the one before. The first one prints to standard error, and an
/// empty one is silent. Each handler hears of a cause once, unless it throws: the exception leaves
/// the call that warned, and does so again the next time.
///
///     set_warning_handler([](const std::string& message) { throw Error(message); });
WarningHandler set_warning_handler(WarningHandler handler);

}  // namespace ember
