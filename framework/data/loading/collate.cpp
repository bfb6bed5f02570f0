#include "framework/data/collate.hpp"

#include <algorithm>

#include "framework/core/fail.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/join.hpp"

namespace ember::detail {

Variable stack_samples(const Variables& samples) {
  if (samples.empty()) fail("collate: expected a sample or more, but got none");
  for (const Variable& sample : samples) {
    if (sample.shape() != samples[0].shape()) {
      fail(
          "collate: samples of the shapes {} and {} cannot be stacked. For sequences, give the "
          "DataLoader a function that calls collate_padded or collate_bags.",
          samples[0].shape(), sample.shape());
    }
  }
  return stack(samples);
}

data::Padded pad_samples(const Variables& sequences, const data::PaddingOptions& options) {
  if (sequences.empty()) fail("collate_padded: expected a sequence or more, but got none");
  const Variable& first = sequences[0];
  std::vector<std::int64_t> lengths;
  for (const Variable& sequence : sequences) {
    const Shape shape = sequence.shape();
    const Shape expected = first.shape();
    if (sequence.dim() == 0) fail("collate_padded: expected sequences, but a sample is 0-d");
    if (!std::equal(shape.begin() + 1, shape.end(), expected.begin() + 1, expected.end()) ||
        sequence.dtype() != first.dtype()) {
      fail("collate_padded: sequences may differ in length alone, but got {} {} and {} {}",
           first.dtype(), expected, sequence.dtype(), shape);
    }
    lengths.push_back(shape[0]);
  }

  const std::int64_t longest = std::ranges::max(lengths);
  Shape shape{std::ssize(sequences), longest};
  for (int dim = 1; dim < first.dim(); ++dim) shape.push_back(first.size(dim));
  const Variable values =
      full(shape, options.padding_value, {.dtype = first.dtype(), .device = first.device()});
  for (std::int64_t i = 0; i < std::ssize(sequences); ++i)
    values[i].narrow(0, 0, lengths[i]) = sequences[i];

  const Variable ends = from_values(lengths);
  return {options.batch_first ? values : values.transpose(0, 1).contiguous(), ends,
          (arange(longest) >= ends.unsqueeze(1)).to(first.device())};
}

void append_ids(std::vector<std::int64_t>& ids, const Variable& bag) {
  if (bag.dim() != 1 || is_floating(bag.dtype()))
    fail("collate_bags: expected 1-D integer ids, but got {} {}", bag.dtype(), bag.shape());
  const std::vector<std::int64_t> more = bag.to_vector<std::int64_t>();
  ids.insert(ids.end(), more.begin(), more.end());
}

}  // namespace ember::detail
