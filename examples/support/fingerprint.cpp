#include "fingerprint.hpp"

#include <cinttypes>

#include "text.hpp"

namespace example {

std::uint64_t fingerprint_of(const ember::nn::Module& model) {
  std::uint64_t hash = 0;
  for (const auto& [name, weights] : model.state_dict()) {
    const auto numbers =
        weights.to(ember::Device::cpu()).to(ember::DType::float32).contiguous().span<const float>();
    hash = 31 * hash +
           hash_of({reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(float)});
  }
  return hash;
}

void print_fingerprint(const ember::nn::Module& model, std::FILE* stream) {
  std::fprintf(stream, "fingerprint of the weights: %016" PRIx64 "\n", fingerprint_of(model));
}

}  // namespace example
