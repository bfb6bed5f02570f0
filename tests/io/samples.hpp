#pragma once

#include <cstring>
#include <string>

#include "tests/data/files.hpp"
#include "tests/support/checks.hpp"

namespace ember::test {

inline std::string bytes_of(const Variable& x) {
  const detail::Tensor tensor = detail::value_of(x.detach().contiguous()).tensor;
  return {tensor.data<char>(), static_cast<std::size_t>(x.numel() * size_of(x.dtype()))};
}

/// The same keys, dtypes, shapes and bits.
inline void check_identical(const StateDict& got, const StateDict& expected) {
  CHECK(got.size() == expected.size());
  for (const auto& entry : expected) {
    INFO(entry.first);
    REQUIRE(got.contains(entry.first));
    const Variable& value = got.at(entry.first);
    CHECK(value.dtype() == entry.second.dtype());
    CHECK(value.shape() == entry.second.shape());
    REQUIRE(value.sparse_dim() == entry.second.sparse_dim());
    if (value.is_sparse()) {
      CHECK(value.is_coalesced() == entry.second.is_coalesced());
      CHECK((bytes_of(indices(value)) == bytes_of(indices(entry.second))));
      CHECK((bytes_of(values(value.detach())) == bytes_of(values(entry.second.detach()))));
    } else {
      CHECK((bytes_of(value) == bytes_of(entry.second)));
    }
  }
}

/// Every dtype, as a plain, a 0-d and an empty tensor, and as three kinds of view.
inline StateDict every_kind_of_tensor() {
  StateDict tensors;
  for (const DType dtype : {DType::boolean, DType::uint8, DType::int32, DType::int64,
                            DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    const Variable plain = (arange(24) * 2.75).to(dtype).view({2, 3, 4});
    const std::string name = to_string(dtype);
    tensors[name] = plain;
    tensors[name + ".0d"] = plain[1][2][3];
    tensors[name + ".empty"] = plain.slice(1, 0, 0);
    tensors[name + ".permuted"] = plain.permute({2, 0, 1});
    tensors[name + ".stepped"] = plain.slice(2, 1, 4, 2);
    tensors[name + ".expanded"] = plain[1][1].expand({3, 4});
  }
  tensors["special"] = from_values<double>({-0.0, __builtin_nan("7"), -__builtin_inf(), 5e-324});
  return tensors;
}

/// Each proper prefix of the file must be refused with the file's name.
template <class Load>
void check_every_truncation(const std::string& path, const Load& load) {
  const std::string whole = contents(path);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    INFO(size);
    put(path, whole.substr(0, size));
    CHECK_REFUSED(load(path), path.c_str());
  }
}

}  // namespace ember::test
