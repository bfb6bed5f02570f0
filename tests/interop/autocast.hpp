#pragma once

#include <string>

/// Runs the case `name` on the folder's weights.npz and inputs.npz, and writes its output and all
/// gradients to results.npz. test_autocast.py holds each case's twin.
void run_under_autocast(const std::string& name, const std::string& folder);
