#include "examples/support/command_line.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <iostream>

#include "framework/core/error.hpp"
#include "framework/core/gpu.hpp"

namespace example {
namespace {

/// CLI11's own conversion would read 010 as octal, and let nan and overflowing integers pass.
template <Number T>
T to_number(const std::string& name, const std::string& text, bool positive) {
  T number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc::result_out_of_range) {
    throw CLI::ValidationError(name, text + " is out of range");
  }
  if (error != std::errc() || *end != '\0' || !std::isfinite(number) || (positive && number <= 0)) {
    throw CLI::ValidationError(name, std::string("expected a ") + (positive ? "positive " : "") +
                                         (std::integral<T> ? "whole " : "") + "number, but got \"" +
                                         text + '"');
  }
  return number;
}

template <Number T>
void add_number(CLI::App& app, const std::string& name, T& value, const std::string& help,
                bool positive) {
  const auto store = [name, &value, positive](const CLI::results_t& words) {
    value = to_number<T>(name, words.front(), positive);
    return true;
  };
  app.add_option(name, store, help)
      ->type_name(std::integral<T> ? "INT" : "FLOAT")
      ->default_str(CLI::detail::to_string(value));
}

}  // namespace

struct CommandLine::Parser : CLI::App {
  using App::App;
};

CommandLine::CommandLine(const std::string& description)
    : parser_(std::make_unique<Parser>(description)) {}

CommandLine::~CommandLine() = default;

template <Number T>
void CommandLine::option(const std::string& name, T& value, const std::string& help) {
  add_number(*parser_, name, value, help, false);
}

template <Number T>
void CommandLine::positive(const std::string& name, T& value, const std::string& help) {
  add_number(*parser_, name, value, help, true);
}

template void CommandLine::option(const std::string&, int&, const std::string&);
template void CommandLine::option(const std::string&, std::int64_t&, const std::string&);
template void CommandLine::option(const std::string&, double&, const std::string&);
template void CommandLine::positive(const std::string&, int&, const std::string&);
template void CommandLine::positive(const std::string&, std::int64_t&, const std::string&);
template void CommandLine::positive(const std::string&, double&, const std::string&);

void CommandLine::option(const std::string& name, std::string& value, const std::string& help) {
  parser_->add_option(name, value, help)->capture_default_str();
}

void CommandLine::flag(const std::string& name, bool& value, const std::string& help) {
  parser_->add_flag(name, value, help);
}

void CommandLine::arguments(const std::string& name, std::vector<std::string>& values,
                            const std::string& help) {
  parser_->add_option(name, values, help)->type_name("FILE");
}

void CommandLine::dtype(ember::DType& value) {
  const auto store = [&value](const CLI::results_t& words) {
    using enum ember::DType;
    for (const ember::DType dtype : {float32, float16, bfloat16}) {
      if (words.front() == to_string(dtype)) return value = dtype, true;
    }
    throw CLI::ValidationError("--dtype", "expected float32, float16 or bfloat16");
  };
  parser_->add_option("--dtype", store, "Of the weights: float32, float16 or bfloat16")
      ->type_name("NAME")
      ->default_str(to_string(value));
}

void CommandLine::device(ember::Device& value) {
  const auto store = [&value](const CLI::results_t& words) {
    try {
      value = ember::parse_device(words.front());
    } catch (const ember::Error& error) {
      throw CLI::ValidationError("--device", error.what());
    }
    return true;
  };
  parser_->add_option("--device", store, "Where to compute: cpu, cuda or cuda:INDEX")
      ->type_name("NAME")
      ->default_str(to_string(value));
}

void CommandLine::parse(int argc, const char* const* argv) {
  try {
    parser_->parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(parser_->exit(error) == 0 ? 0 : 2);
  }
}

void CommandLine::refuse(std::initializer_list<const char*> names,
                         const std::string& reason) const {
  for (const char* name : names) {
    if (parser_->count(name) > 0) throw ember::Error(name + (' ' + reason));
  }
}

int run(ember::FunctionRef<void()> body) {
  try {
    body();
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      throw ember::Error("the output could not be written");
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace example
