#include "framework/backend/gpu_settings.hpp"

#include <atomic>

namespace ember {
namespace {

std::atomic<bool> tf32_allowed = false;
std::atomic<PoolingEngine> chosen_engine = PoolingEngine::ember;

}  // namespace

bool allow_tf32() { return tf32_allowed; }
void set_allow_tf32(bool allow) { tf32_allowed = allow; }

PoolingEngine pooling_engine() { return chosen_engine; }
void set_pooling_engine(PoolingEngine engine) { chosen_engine = engine; }

}  // namespace ember
