#include "framework/io/pytorch/pickle.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "framework/io/detail/file.hpp"

namespace ember::detail {
namespace {

/// By their names in Python's pickletools.
enum class Opcode : std::uint8_t {
  proto = 0x80,
  frame = 0x95,
  stop = '.',
  mark = '(',
  none = 'N',
  newtrue = 0x88,
  newfalse = 0x89,
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  long1 = 0x8A,
  long4 = 0x8B,
  binfloat = 'G',
  binunicode = 'X',
  short_binunicode = 0x8C,
  binbytes = 'B',
  short_binbytes = 'C',
  bytearray8 = 0x96,
  empty_tuple = ')',
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  tuple = 't',
  frozenset = 0x91,
  empty_list = ']',
  empty_set = 0x8F,
  append = 'a',
  appends = 'e',
  additems = 0x90,
  empty_dict = '}',
  setitem = 's',
  setitems = 'u',
  binput = 'q',
  long_binput = 'r',
  memoize = 0x94,
  binget = 'h',
  long_binget = 'j',
  global = 'c',
  stack_global = 0x93,
  reduce = 'R',
  build = 'b',
  binpersid = 'Q',
};

/// The rest of the format, for messages.
constexpr std::array<std::pair<std::uint8_t, std::string_view>, 26> refused_opcodes{{
    {'i', "INST"},
    {'o', "OBJ"},
    {0x81, "NEWOBJ"},
    {0x92, "NEWOBJ_EX"},
    {0x82, "EXT1"},
    {0x83, "EXT2"},
    {0x84, "EXT4"},
    {'P', "PERSID"},
    {'0', "POP"},
    {'1', "POP_MARK"},
    {'2', "DUP"},
    {'I', "INT"},
    {'L', "LONG"},
    {'F', "FLOAT"},
    {'S', "STRING"},
    {'T', "BINSTRING"},
    {'U', "SHORT_BINSTRING"},
    {'V', "UNICODE"},
    {0x8D, "BINUNICODE8"},
    {0x8E, "BINBYTES8"},
    {'l', "LIST"},
    {'d', "DICT"},
    {'g', "GET"},
    {'p', "PUT"},
    {0x97, "NEXT_BUFFER"},
    {0x98, "READONLY_BUFFER"},
}};

class PickleParser {
 public:
  PickleParser(std::string_view bytes, FunctionRef<std::string_view(std::string_view)> admit)
      : bytes_(bytes), admit_(admit) {}

  Pickle parse() && {
    const auto read = [this] { return static_cast<Opcode>(number(1)); };
    for (Opcode next = read(); next != Opcode::stop; next = read()) {
      if (++instructions_ > Pickle::most_instructions)
        fail("its pickle has more instructions than the limit of {}", Pickle::most_instructions);
      apply(next);
    }
    pickle_.root = &top();
    if (stack_.size() > 1 || !marks_.empty()) malformed("objects are left over");
    return std::move(pickle_);
  }

 private:
  using Kind = Pickled::Kind;
  using Items = std::vector<const Pickled*>;

  void apply(Opcode opcode) {
    switch (opcode) {
      case Opcode::proto: return skip(1);
      case Opcode::frame: return skip(8);
      case Opcode::mark: return marks_.push_back(stack_.size());

      case Opcode::none: return push_other(0);
      case Opcode::binfloat: return push_other(8);
      case Opcode::short_binbytes: return push_other(number(1));
      case Opcode::binbytes:
      case Opcode::long4: return push_other(number(4));
      case Opcode::bytearray8: return push_other(number(8));
      case Opcode::newfalse: return push_integer(0);
      case Opcode::newtrue: return push_integer(1);
      case Opcode::binint1: return push_integer(number(1));
      case Opcode::binint2: return push_integer(number(2));
      case Opcode::binint: return push_signed(4);
      case Opcode::long1: return push_signed(number(1));
      case Opcode::short_binunicode: return push({.kind = Kind::text, .text = take(number(1))});
      case Opcode::binunicode: return push({.kind = Kind::text, .text = take(number(4))});

      case Opcode::empty_tuple: return push_tuple({});
      case Opcode::tuple1: return push_tuple(pop(1));
      case Opcode::tuple2: return push_tuple(pop(2));
      case Opcode::tuple3: return push_tuple(pop(3));
      case Opcode::tuple:
      case Opcode::frozenset: return push_tuple(pop_to_mark());
      case Opcode::empty_list:
      case Opcode::empty_set: return push({.kind = Kind::list});
      case Opcode::append: return append(pop(1));
      case Opcode::appends:
      case Opcode::additems: return append(pop_to_mark());
      case Opcode::empty_dict: return push({.kind = Kind::dict});
      case Opcode::setitem: return set_items(pop(2));
      case Opcode::setitems: return set_items(pop_to_mark());

      case Opcode::binput: return memoize(number(1));
      case Opcode::long_binput: return memoize(number(4));
      case Opcode::memoize: return memoize(memo_.size());
      case Opcode::binget: return recall(number(1));
      case Opcode::long_binget: return recall(number(4));

      case Opcode::global: {
        const std::string_view module = line();
        return push_name(module, line());
      }
      case Opcode::stack_global: {
        const std::string_view name = pop(Kind::text, "a name").text;
        return push_name(pop(Kind::text, "a module").text, name);
      }
      case Opcode::reduce: {
        const Pickled& arguments = pop(Kind::tuple, "arguments");
        const std::string_view name = pop(Kind::name, "a name to call").text;
        return push({.kind = Kind::call, .text = name, .arguments = &arguments});
      }
      case Opcode::binpersid:
        return push({.kind = Kind::persistent, .arguments = &pop(Kind::tuple, "a reference")});
      case Opcode::build:  // attributes, such as the _metadata of a state_dict
        pop(1);
        if (top().kind != Kind::call) malformed("expected an object to take attributes");
        return;
      default: refuse(static_cast<std::uint8_t>(opcode));
    }
  }

  [[noreturn]] void malformed(std::string_view fault) const {
    fail("its pickle is malformed at byte {}: {}", position_, fault);
  }
  [[noreturn]] void refuse(std::uint8_t opcode) const {
    for (const auto& [code, name] : refused_opcodes) {
      if (code == opcode)
        fail("its pickle has the instruction {}, which no tensor needs in protocols 2 to 5", name);
    }
    malformed(fmt::format("{:#04x} is no instruction", opcode));
  }

  std::string_view take(std::uint64_t count) {
    if (count > bytes_.size() - position_) malformed("it ends too early");
    return bytes_.substr(std::exchange(position_, position_ + count), count);
  }
  void skip(std::uint64_t count) { take(count); }
  std::uint64_t number(std::size_t size) { return little_endian(take(size), size); }
  std::string_view line() {
    const std::string_view text = take(bytes_.substr(position_).find('\n'));
    skip(1);
    return text;
  }

  void push(Pickled object) { stack_.push_back(&pickle_.objects.emplace_back(std::move(object))); }
  void push_tuple(Items items) { push({.kind = Kind::tuple, .items = std::move(items)}); }
  void push_other(std::uint64_t size) {
    skip(size);
    push({});
  }
  void push_integer(std::uint64_t bits) {
    push({.kind = Kind::integer, .number = static_cast<std::int64_t>(bits)});
  }
  void push_signed(std::size_t size) {
    if (size > 8) return push_other(size);
    const std::uint64_t sign = size == 0 ? 0 : 1ULL << (8 * size - 1);
    push_integer((number(size) ^ sign) - sign);
  }
  void push_name(std::string_view module, std::string_view name) {
    push({.kind = Kind::name, .text = admit_(fmt::format("{}.{}", module, name))});
  }

  /// What lies below a mark is out of reach.
  void check_stack(std::size_t count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count)
      malformed("an operand is missing");
  }
  Pickled& top() {
    check_stack(1);
    return *stack_.back();
  }
  Items pop(std::size_t count) {
    check_stack(count);
    Items items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }
  const Pickled& pop(Kind kind, std::string_view what) {
    if (top().kind != kind) malformed(fmt::format("expected {}", what));
    return *pop(1)[0];
  }
  Items pop_to_mark() {
    if (marks_.empty()) malformed("a mark is missing");
    Items items = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  void extend(const Items& items) {
    top().items.insert(top().items.end(), items.begin(), items.end());
  }
  void append(const Items& items) {
    if (top().kind == Kind::call && top().text == "collections.deque") top() = {.kind = Kind::list};
    if (top().kind != Kind::list) malformed("expected a list");
    extend(items);
  }
  void set_items(const Items& items) {
    if ((top().kind != Kind::dict && top().kind != Kind::call) || items.size() % 2 != 0)
      malformed("expected a dictionary, and keys with values");
    extend(items);
  }

  /// Picklers number the entries in order, so the memo never outgrows the pickle.
  void memoize(std::uint64_t index) {
    if (index > memo_.size()) malformed(fmt::format("memo entry {} is out of order", index));
    memo_.resize(std::max(memo_.size(), index + 1));
    memo_[index] = &top();
  }
  void recall(std::uint64_t index) {
    if (index >= memo_.size()) malformed(fmt::format("there is no memo entry {}", index));
    stack_.push_back(memo_[index]);
  }

  std::string_view bytes_;
  FunctionRef<std::string_view(std::string_view)> admit_;
  std::size_t position_ = 0;
  std::int64_t instructions_ = 0;
  Pickle pickle_;
  std::vector<Pickled*> stack_;
  std::vector<Pickled*> memo_;
  std::vector<std::size_t> marks_;
};

}  // namespace

Pickle parse_pickle(std::string_view bytes,
                    FunctionRef<std::string_view(std::string_view name)> admit) {
  return PickleParser(bytes, admit).parse();
}

}  // namespace ember::detail
