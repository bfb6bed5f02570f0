#pragma once

#include <string>

/// Trains the model of that name from the folder's start.safetensors on its batches.npz, and leaves
/// losses.npy and trained.safetensors there. test_training.py holds each model's twin.
void train(const std::string& name, const std::string& folder);
