#include "tests/ops/table/table.hpp"

#include <algorithm>
#include <cctype>
#include <sstream>

namespace ember::table {
namespace {

std::vector<Row>& rows_so_far() {
  static std::vector<Row> rows;
  return rows;
}

Variable uniform(double low, double high, const Shape& shape) {
  return low + (high - low) * rand(shape, {.dtype = DType::float64});
}

}  // namespace

Shape Sizes::shape(const std::string& pattern) const {
  Shape found;
  std::istringstream words(pattern);
  for (std::string word; words >> word;) {
    if (word == "*" || word == "+") {
      if (scalars) continue;
      found.push_back(extent(word == "*" ? 'y' : 'Y'));
      found.push_back(extent(word == "*" ? 'z' : 'Z'));
    } else {
      found.push_back(std::isdigit(word[0]) != 0 ? std::stoll(word) : extent(word[0]));
    }
  }
  return found;
}

Input between(double low, double high, const std::string& pattern) {
  return {pattern, [=](const Shape& shape, const Sizes&) { return uniform(low, high, shape); },
          true, high - low};
}

Input constant(Input input) {
  input.varies = false;
  return input;
}

Input sparse(const std::string& pattern, int sparse_dim) {
  const auto draw = [=](const Shape& shape, const Sizes&) {
    const std::int64_t blocks = shape.slice(0, sparse_dim).numel();
    const std::int64_t count = blocks == 0 ? 0 : blocks / 2 + 2;
    const Variable places = zeros({sparse_dim, count}, {.dtype = DType::int64});
    for (int dim = 0; dim < sparse_dim && count > 0; ++dim) {
      places[dim] = randint(0, shape[dim], {count});
      places[dim][-1] = places[dim][0];
    }
    Shape stored = shape.slice(sparse_dim, shape.size());
    stored.insert(0, count);
    return sparse_coo(places, uniform(-2, 2, stored), shape);
  };
  return {pattern, draw, true, 4};
}

Input mask(const std::string& pattern) {
  return {pattern, [](const Shape& shape, const Sizes&) { return rand(shape) < 0.5; }};
}

Input ids(const std::string& pattern, const std::string& limit) {
  return {pattern, [=](const Shape& shape, const Sizes& sizes) {
            return randint(0, sizes.shape(limit).numel(), shape);
          }};
}

Input offsets(const std::string& bags, const std::string& count) {
  return {bags, [=](const Shape& shape, const Sizes& sizes) {
            auto starts =
                randint(0, sizes.shape(count).numel() + 1, shape).to_vector<std::int64_t>();
            std::ranges::sort(starts);
            if (!starts.empty()) starts[0] = 0;
            return from_values(starts);
          }};
}

Variable Arguments::operator[](std::size_t i) const {
  return as_temporaries ? inputs.at(i).clone() : inputs.at(i);
}

Variables outputs_of(Variable output) { return {std::move(output)}; }

Variables outputs_of(Variables outputs) { return outputs; }

Rows::Rows(std::initializer_list<Row> rows) { rows_so_far().insert(rows_so_far().end(), rows); }

const std::vector<Row>& all_rows() { return rows_so_far(); }

}  // namespace ember::table
