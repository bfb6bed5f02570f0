// What every row of the table must pass. `op_table -sc='*softmax*'` runs some rows only.

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <optional>

#include "tests/ops/table/run.hpp"
#include "tests/ops/table/samples.hpp"
#include "tests/ops/table/table.hpp"
#include "tests/support/settings.hpp"
#include "tests/support/warnings.hpp"

namespace ember::table {
namespace {

constexpr CloseOptions exactly{.rtol = 0, .atol = 0, .equal_nan = true};
constexpr double bfloat16_precision = 4 * 0x1p-7;

// Devices and strides

/// A new leaf on another device.
Variable moved(const Variable& x, Device device) {
  return x.detach().to(device).requires_grad_(x.requires_grad());
}

Variables moved(Variables inputs, Device device) {
  for (Variable& x : inputs) x = moved(x, device);
  return inputs;
}

enum class Spread : std::uint8_t { contiguous, reversed, stepped, expanded };
constexpr int spreads = 4;

/// A new leaf with other strides. The expanded one repeats its first slice, and so has other
/// values.
Variable spread(const Variable& x, Spread how) {
  if (x.is_sparse() || x.dim() == 0) return x;
  Variable y = x.detach();
  if (how == Spread::reversed) {
    Dims order;
    for (int dim = 0; dim < x.dim(); ++dim) order.insert(0, dim);
    y = y.permute(order).clone().permute(order);
  } else if (how == Spread::stepped) {
    Shape wide = x.shape();
    wide[-1] = 2 * wide[-1] + 1;
    y = ones(wide, {.dtype = x.dtype(), .device = x.device()}).slice(-1, 1, {}, 2).copy_(y);
  } else if (how == Spread::expanded && is_floating(x.dtype())) {
    y = y.slice(0, 0, 1).expand(x.shape());
  }
  return y.detach().requires_grad_(x.requires_grad());
}

Variable contiguous_copy(const Variable& x) {
  return x.detach().clone().requires_grad_(x.requires_grad());
}

// Running a row

struct RunOptions {
  bool as_temporaries = false;
  std::function<Variable(const Variable&)> upstream =
      contiguous_copy;  ///< lays out each upstream gradient
};

/// The outputs, then the gradients of the inputs.
Variables run(const Row& row, const Variables& inputs, const RunOptions& options = {}) {
  manual_seed(1);
  Variables results = row.operation.call({inputs, options.as_temporaries});
  Variables outputs = results;
  Variables leaves = inputs;
  for (Variables* list : {&outputs, &leaves})
    std::erase_if(*list, std::not_fn(&Variable::requires_grad));
  Variables upstream;
  for (const Variable& output : outputs) {
    // Eighths are exact in every dtype.
    const Variable eighths = randint(-8, 8, output.shape(), {.device = output.device()}) / 8;
    upstream.push_back(options.upstream(eighths.to(output.dtype())));
  }
  for (const Variable& gradient : grad(outputs, leaves, {.grad_outputs = upstream}))
    results.push_back(gradient);
  return results;
}

/// The same under Autocast, whose scope spans backward too.
Variables run_mixed(const Row& row, const Variables& inputs) {
  const Autocast mixed;
  return run(row, inputs);
}

void check_same(const Variables& actual, const Variables& expected, const CloseOptions& options) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    INFO("result ", i, " of the outputs and then the gradients, of shape ", actual[i].shape());
    CHECK(check_close(actual[i], expected[i], options));
  }
}

/// Of a float32 sum of so many random terms in order, relative to its typical size. Each addition
/// rounds a partial sum by up to 2^-24 of it, and these errors add up as a random walk, to about
/// 0.3 * 2^-24 * sqrt(terms). This allows six times that.
double summing_error(std::int64_t terms) { return 0x1p-23 * std::sqrt(static_cast<double>(terms)); }

/// Within `precision` of each result's largest element, since a sum may cancel. Floats must have
/// `dtype`, if one is given. Of a result with `sum_lengths` see `summing_error`.
void check_rounded(const Variables& actual, const Variables& expected, std::optional<DType> dtype,
                   double precision, const std::vector<std::int64_t>& sum_lengths = {}) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    INFO(actual[i].dtype(), " result ", i, " of the outputs and then the gradients");
    const bool is_float = is_floating(expected[i].dtype());
    const Variable wanted = to_dense(expected[i].detach());
    const double error =
        std::max(precision, i < sum_lengths.size() ? summing_error(sum_lengths[i]) : 0);
    const double atol =
        is_float && wanted.numel() > 0 ? error * amax(abs(wanted)).item<double>() : 0;
    CHECK(actual[i].dtype() ==
          (is_float ? dtype.value_or(actual[i].dtype()) : expected[i].dtype()));
    CHECK(check_close(actual[i], expected[i], {.rtol = 0, .atol = atol, .check_dtype = false}));
  }
}

VariablesFunction function_of(const Row& row) {
  return [&row](const Variables& inputs) { return row.operation.call({inputs}); };
}

void check_derivatives(const Row& row, const Variables& inputs) {
  CHECK(gradcheck(function_of(row), inputs, row.options));
  CHECK(gradgradcheck(function_of(row), inputs, row.options));
}

void for_each_row(void (*check)(const Row&)) {
  for (const Row& row : all_rows()) {
    std::string name = row.operation.text;
    for (const Input& input : row.inputs) name += " [" + input.pattern + "]";
    SUBCASE(name.c_str()) { CHECK_NOTHROW(check(row)); }
  }
}

// The checks

TEST_CASE("first and second derivatives") {
  for_each_row([](const Row& row) { check_derivatives(row, draw(row, small_extents(row))); });
}

TEST_CASE("0-d inputs") {
  for_each_row([](const Row& row) {
    const auto takes_any_rank = [](const Input& input) {
      return input.pattern.find_first_of("*+") != std::string::npos;
    };
    if (std::ranges::any_of(row.inputs, takes_any_rank))
      check_derivatives(row, draw(row, small_extents(row), true));
  });
}

TEST_CASE("empty inputs") {
  for_each_row([](const Row& row) {
    for (const auto& [letter, extent] : small_extents(row)) {
      if (std::isupper(letter) != 0) continue;
      INFO("with ", letter, " = 0");
      Extents extents = small_extents(row);
      extents[letter] = 0;
      const Variables inputs = draw(row, extents);
      const Variables results = run(row, inputs);
      const Variables outputs = row.operation.call({inputs});
      if (most_elements(outputs) == 0) {
        for (std::size_t i = outputs.size(); i < results.size(); ++i)
          CHECK(check_close(to_dense(results[i]), full_like(results[i], 0), exactly));
      }
      // There may be nothing to compare, but nothing may be wrong.
      for (const GradcheckReport& report : {gradcheck(function_of(row), inputs, row.options),
                                            gradgradcheck(function_of(row), inputs, row.options)})
        CHECK_MESSAGE(report.outcome != GradcheckReport::Outcome::wrong, report);
    }
  });
}

TEST_CASE("one Variable passed twice") {
  for_each_row([](const Row& row) {
    const Variables inputs = draw_equal(row, 3);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      for (std::size_t j = 0; j < i; ++j) {
        if (!row.inputs[i].varies || !row.inputs[j].varies ||
            inputs[i].shape() != inputs[j].shape() ||
            inputs[i].is_sparse() != inputs[j].is_sparse())
          continue;
        INFO("as inputs ", j, " and ", i);
        Variables twice = inputs;
        twice[i] = twice[j] = inputs[row.inputs[i].width < row.inputs[j].width ? i : j];
        check_derivatives(row, twice);
      }
    }
  });
}

TEST_CASE("strided against contiguous") {
  for_each_row([](const Row& row) {
    const Variables inputs = draw_large(row, 600);
    for (int round = 0; round < 2 * spreads; ++round) {
      // First all alike, then each input unlike the one before it.
      const auto layout = [&](std::size_t i) {
        return Spread((round + round / spreads * i) % spreads);
      };
      INFO("round ", round);
      Variables strided;
      Variables contiguous;
      for (const Variable& input : inputs) {
        strided.push_back(spread(input, layout(strided.size())));
        contiguous.push_back(contiguous_copy(strided.back()));
      }
      const auto upstream = [&](const Variable& g) { return spread(g, layout(inputs.size())); };
      check_same(run(row, strided, {.upstream = upstream}),
                 run(row, contiguous,
                     {.upstream = [&](const Variable& g) { return contiguous_copy(upstream(g)); }}),
                 {});
    }
  });
}

TEST_CASE("temporaries against named operands") {
  for_each_row([](const Row& row) {
    const Variables inputs = draw_large(row, 600);
    const Variables named = run(row, inputs);
    check_same(run(row, inputs, {.as_temporaries = true}), named, exactly);

    const NoGrad nothing_is_saved;
    manual_seed(1);
    const Variables outputs = row.operation.call({inputs, true});
    check_same(outputs, {named.begin(), named.begin() + std::ssize(outputs)}, exactly);
    check_same(inputs, draw_large(row, 600), exactly);
  });
}

TEST_CASE("each float dtype against a wider one") {
  for_each_row([](const Row& row) {
    const auto compare = [&](const Variables& sample, DType dtype, DType wider, double precision) {
      const Variables inputs = converted(sample, dtype);
      check_rounded(run(row, inputs), run(row, converted(inputs, wider)), dtype, precision);
    };
    compare(draw_large(row, 600), DType::float32, DType::float64, 1e-5);
    const Variables small = draw(row, small_extents(row));
    compare(small, DType::float16, DType::float32, 4 * 0x1p-10);
    compare(small, DType::bfloat16, DType::float32, bfloat16_precision);
  });
}

TEST_CASE("Autocast leaves float64 alone") {
  for_each_row([](const Row& row) {
    const Variables inputs = draw(row, small_extents(row));
    check_same(run_mixed(row, inputs), run(row, inputs), exactly);
  });
}

TEST_CASE("under Autocast, any input may come from a product") {
  for_each_row([](const Row& row) {
    const Variables narrow = converted(draw(row, small_extents(row)), DType::bfloat16);
    const Variables wide = converted(narrow, DType::float32);
    const Variables expected = run(row, converted(narrow, DType::float64));
    std::vector<Variables> samples{wide, narrow};
    for (std::size_t i = 0; i < narrow.size(); ++i) samples.emplace_back(wide)[i] = narrow[i];
    for (std::size_t i = 0; i < samples.size(); ++i) {
      INFO("sample ", i, " of: all float32, all bfloat16, and each in turn bfloat16");
      const Variables results = run_mixed(row, samples[i]);
      check_rounded(results, expected, {}, bfloat16_precision);
      std::size_t next = results.size() - std::ranges::count_if(wide, &Variable::requires_grad);
      for (const Variable& input : samples[i]) {
        if (!input.requires_grad()) continue;
        CHECK(results[next].dtype() == input.dtype());
        CHECK(results[next].is_sparse() == expected[next].is_sparse());
        ++next;
      }
    }
  });
}

TEST_CASE("under Autocast, large and strided bfloat16 against float64") {
  for_each_row([](const Row& row) {
    const Variables sample = converted(draw_large(row, 600), DType::bfloat16);
    // Not expanded: equal keys make attention's gradients 0, which gives an error no scale.
    const std::array ways{Spread::reversed, Spread::stepped};
    for (std::size_t round = 0; round < ways.size(); ++round) {
      INFO("round ", round);
      Variables inputs;
      for (const Variable& x : sample)
        inputs.push_back(spread(x, ways[(round + inputs.size()) % ways.size()]));
      check_rounded(run_mixed(row, inputs), run(row, converted(inputs, DType::float64)), {},
                    bfloat16_precision);
    }
  });
}

TEST_CASE("one thread against several" * doctest::test_suite("cpu")) {
  for_each_row([](const Row& row) {
    const test::RestoreSettings restore;
    set_num_threads(1);
    const Variables inputs = converted(draw_large(row, this_run().large), DType::float32);
    const Variables narrow = converted(inputs, DType::bfloat16);
    const Variables alone = run(row, inputs);
    const Variables mixed_alone = run_mixed(row, narrow);
    set_num_threads(3);
    check_same(run(row, inputs), alone, exactly);
    check_same(run_mixed(row, narrow), mixed_alone, exactly);
  });
}

/// Replays a row, with its gradients, on other numbers than it was captured with.
void check_compiled(const Row& row, const Variables& sample, bool mixed = false) {
  const auto eager = [&](const Variables& inputs) {
    const Autocast scope({.enabled = mixed});
    Variables results = run(row, inputs);
    for (Variable& result : results) result = result.detach();
    return results;
  };
  const test::Warnings warnings;
  const auto compiled = compile(eager);
  for (int call = 0; call < 5; ++call) {
    Variables inputs;
    for (const Variable& x : sample) {
      inputs.push_back(contiguous_copy(x));
      const detail::Tensor& stored = detail::value_of(inputs.back()).tensor;
      if (x.requires_grad()) Variable{stored} *= 1 - call / 64.0;
    }
    check_same(compiled(inputs), eager(inputs), exactly);
  }
  INFO(compiled);
  CHECK((compiled.stats().replays == 2 || warnings.only("nonzero")));
}

TEST_CASE("compiled against eager") {
  for_each_row([](const Row& row) {
    check_compiled(row, draw(row, small_extents(row)));
    check_compiled(row, converted(draw_large(row, this_run().large / 8), DType::float32));
    check_compiled(row, converted(draw_large(row, 600), DType::bfloat16), true);
  });
}

TEST_CASE("the GPU against the CPU, and against itself" * doctest::test_suite("gpu")) {
  for_each_row([](const Row& row) {
    const auto compare = [&](const Variables& sample, DType dtype, double precision) {
      const Variables inputs = converted(sample, dtype);
      const Variables results = run(row, inputs);
      for (const Variable& result : results) CHECK(result.device() == this_run().device);
      const bool has_long_sums = dtype == DType::float32 && row.sum_lengths != nullptr;
      check_rounded(moved(results, Device::cpu()), run(row, moved(inputs, Device::cpu())), dtype,
                    precision,
                    has_long_sums ? row.sum_lengths(results) : std::vector<std::int64_t>());
      check_same(run(row, inputs), results, exactly);
    };
    compare(draw_large(row, 600), DType::float64, 1e-12);
    compare(draw_large(row, this_run().large), DType::float32, 1e-5);

    const Variables narrow = converted(draw_large(row, this_run().large), DType::bfloat16);
    const Variables results = run_mixed(row, narrow);
    check_rounded(moved(results, Device::cpu()), run_mixed(row, moved(narrow, Device::cpu())), {},
                  bfloat16_precision);
    check_same(run_mixed(row, narrow), results, exactly);
  });
}

TEST_CASE("one input on another device" * doctest::test_suite("gpu")) {
  for_each_row([](const Row& row) {
    if (row.inputs.size() < 2 || row.mixes_devices) return;
    const Device gpu = this_run().device;
    const Variables sample = draw(row, small_extents(row));
    for (const auto& [most, one] : {std::pair(gpu, Device::cpu()), std::pair(Device::cpu(), gpu)}) {
      for (std::size_t i = 0; i < sample.size(); ++i) {
        Variables inputs = moved(sample, most);
        inputs[i] = moved(sample[i], one);
        std::string message = "nothing was thrown";
        try {
          (void)row.operation.call({inputs});
        } catch (const Error& error) {
          message = error.what();
        }
        INFO("with input ", i, " on ", one, ": ", message);
        CHECK(message.find("cpu") != std::string::npos);
        CHECK(message.find(to_string(gpu)) != std::string::npos);
      }
    }
  });
}

}  // namespace
}  // namespace ember::table
