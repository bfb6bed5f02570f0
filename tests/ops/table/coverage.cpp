// Every public function of framework/ops has a row in the table, or has no gradient.

#include <doctest/doctest.h>

#include <cctype>
#include <fstream>
#include <set>
#include <sstream>

#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

using Names = std::set<std::string>;

/// Functions whose results never carry a gradient.
const char* const not_differentiable = R"(
  empty zeros ones full empty_like zeros_like ones_like full_like arange linspace from_values
  rand randn randint randperm rand_like randn_like randint_like bernoulli multinomial eye from_blob
  eq ne lt le gt ge operator== operator!= operator< operator<= operator> operator>=
  logical_not logical_and logical_or isnan isinf isfinite
  argmax argmin argsort any all one_hot nonzero
  bitwise_not bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift
  operator~ operator& operator| operator^ operator<< operator>> operator!
  searchsorted bucketize histc tril_indices triu_indices
  sparse_zeros indices
)";

Names words_of(const std::string& text) {
  Names words;
  std::istringstream stream(text);
  for (std::string word; stream >> word;) words.insert(word);
  return words;
}

/// The file, without its comments.
std::string code_of(const std::string& path) {
  std::ifstream file(EMBER_SOURCE_DIR "/" + path);
  REQUIRE_MESSAGE(file.is_open(), path);
  std::string code;
  for (std::string line; std::getline(file, line);) code += line.substr(0, line.find("//")) + '\n';
  return code;
}

/// The headers that are installed with `path`: it, and all that it includes.
void add_headers(const std::string& path, Names& headers) {
  if (!headers.insert(path).second) return;
  std::istringstream lines(code_of(path));
  const std::string opening = "#include \"";
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(opening))
      add_headers(line.substr(opening.size(), line.rfind('"') - opening.size()), headers);
  }
}

/// The identifier, or the `operator+`, with which the text ends.
std::string last_name(std::string_view text) {
  std::size_t start = text.find_last_not_of("+-*/%<>=!&|^~") + 1;
  if (start < text.size() && !text.substr(0, start).ends_with("operator")) return {};
  while (start > 0 && (std::isalnum(text[start - 1]) != 0 || text[start - 1] == '_')) --start;
  return std::string(text.substr(start));
}

/// The functions that the code declares outside classes and `detail`.
Names functions_in(std::string_view code) {
  Names names;
  std::vector<bool> is_public{true};  // of each open bracket
  std::size_t statement = 0;
  for (std::size_t i = 0; i < code.size(); ++i) {
    if (code[i] == '(') {
      if (is_public.back()) names.insert(last_name(code.substr(0, i)));
      is_public.push_back(false);
    } else if (code[i] == '{') {
      const std::string_view head = code.substr(statement, i - statement);
      is_public.push_back(is_public.back() && head.find("namespace ") != std::string::npos &&
                          !head.ends_with("detail "));
    } else if (code[i] == ')' || code[i] == '}') {
      is_public.pop_back();
    }
    if (code[i] == ';' || code[i] == '{' || code[i] == '}') statement = i + 1;
  }
  for (const char* other : {"", "requires", "decltype", "static_assert"}) names.erase(other);
  return names;
}

Names public_functions() {
  Names headers;
  add_headers("include/ember.hpp", headers);
  Names names;
  for (const std::string& header : headers) {
    if (header.starts_with("framework/ops/")) names.merge(functions_in(code_of(header)));
  }
  return names;
}

/// The functions that the rows call, and the operators that they apply.
Names names_in(const std::vector<Row>& rows) {
  Names names;
  for (const Row& row : rows) {
    const std::string text = row.operation.text;
    for (std::size_t i = text.find('('); i != std::string::npos; i = text.find('(', i + 1))
      names.insert(last_name(text.substr(0, i)));
    for (const std::string& word : words_of(text)) names.insert("operator" + word);
  }
  return names;
}

std::string missing(const Names& wanted, const Names& present) {
  std::string list;
  for (const std::string& name : wanted) {
    if (!present.contains(name)) list += (list.empty() ? "" : " ") + name;
  }
  return list;
}

std::string uncovered(const Names& functions, const std::vector<Row>& rows) {
  Names covered = names_in(rows);
  covered.merge(words_of(not_differentiable));
  return missing(functions, covered);
}

TEST_SUITE_BEGIN("coverage");

TEST_CASE("every public operation has a row, or is listed as not differentiable") {
  const Names functions = public_functions();
  const std::string without_a_row = uncovered(functions, all_rows());
  CHECK_MESSAGE(without_a_row.empty(), "add rows to tests/ops/table/rows for: ", without_a_row);
  const std::string gone = missing(words_of(not_differentiable), functions);
  CHECK_MESSAGE(gone.empty(), "listed as not differentiable, but not declared: ", gone);
}

TEST_CASE("an operation is missed once its rows are gone") {
  std::vector<Row> rows = all_rows();
  std::erase_if(rows, [](const Row& row) { return names_in({row}).contains("softmax"); });
  CHECK(words_of(uncovered(public_functions(), rows)).contains("softmax"));
}

TEST_CASE("a new declaration is missed, however it is written") {
  const Names declared = functions_in(R"(
    namespace ember {
    namespace detail { Variable hidden(int); }
    struct Options { int size = member(); };
    Variable new_plain(Operand a, const Options& options = make());
    [[nodiscard]] std::pair<Variable, Variable>
    new_wrapped(const Variable& x);
    template <class T> Variable new_inline(T x) { return called(x); }
    Variable operator&&(Operand a, Operand b);
    Variable relu(VariableOperand x);
    })");
  CHECK(uncovered(declared, all_rows()) == "new_inline new_plain new_wrapped operator&&");
}

TEST_SUITE_END();

}  // namespace
}  // namespace ember::table
