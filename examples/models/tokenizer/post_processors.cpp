#include <algorithm>
#include <array>
#include <span>

#include "framework/core/error.hpp"
#include "stages.hpp"

namespace example::tokenization {
namespace {

using Slots = std::vector<Template::Slot>;

Slots template_slots(const Spec& spec, std::size_t texts) {
  Slots slots;
  for (const Spec& item : spec[texts == 1 ? "single" : "pair"].items()) {
    const Spec piece = item["Sequence"] ? item["Sequence"] : item["SpecialToken"];
    const std::string& name = piece["id"].text();
    Template::Slot slot{.type_id = piece["type_id"].id()};
    if (item["Sequence"]) {
      slot.text = name == "A" ? 0 : 1;
    } else {
      const Spec ids = spec["special_tokens"][name]["ids"];
      if (!ids) spec.refuse("the post_processor has no ids for " + in_quotes(name));
      for (const Spec& id : ids.items()) slot.special.push_back(id.id());
    }
    slots.push_back(slot);
  }
  const auto count = [&](std::size_t text) {
    return std::ranges::count(slots, text, &Template::Slot::text);
  };
  if (count(0) != 1 || count(1) != (texts == 1 ? 0 : 1))
    spec.refuse("expected each text once in the post_processor's templates");
  return slots;
}

Slots bert_slots(const Spec& spec, std::size_t texts) {
  const auto marker = [&](const std::string& key) {
    const std::vector<Spec> token_and_id = spec[key].items();
    if (token_and_id.size() != 2) spec.refuse("expected " + key + " to be a token and its id");
    return Ids{token_and_id[1].id()};
  };
  const Ids separator = marker("sep");
  Slots slots{{.special = marker("cls")}, {.text = 0}, {.special = separator}};
  if (texts == 1) return slots;
  const bool is_roberta = spec.type() == "RobertaProcessing";
  const std::int64_t type_id = is_roberta ? 0 : 1;
  if (is_roberta) slots.push_back({.special = separator});
  slots.push_back({.text = 1, .type_id = type_id});
  slots.push_back({.special = separator, .type_id = type_id});
  return slots;
}

/// None if it leaves the ids as they are.
Slots read_slots(const Spec& spec, std::size_t texts) {
  if (!spec) return {};
  const std::string& type = spec.type();
  if (type == "ByteLevel") return {};
  if (type == "TemplateProcessing") return template_slots(spec, texts);
  if (type == "BertProcessing" || type == "RobertaProcessing") return bert_slots(spec, texts);
  if (type == "Sequence") {
    Slots found;
    for (const Spec& step : spec["processors"].items()) {
      const Slots slots = read_slots(step, texts);
      if (slots.empty()) continue;
      if (!found.empty()) spec.refuse("a post_processor with two templates is not supported");
      found = slots;
    }
    return found;
  }
  spec.unsupported("TemplateProcessing, BertProcessing, RobertaProcessing, ByteLevel or Sequence");
}

}  // namespace

Template::Template(const Spec& spec, std::size_t texts, std::int64_t vocabulary_size)
    : slots_(read_slots(spec, texts)) {
  if (slots_.empty()) slots_ = {{.text = 0}, {.text = 1, .type_id = 1}};
  for (const Slot& slot : slots_) {
    special_count_ += std::ssize(slot.special);
    for (const std::int64_t id : slot.special) {
      if (id >= vocabulary_size)
        spec.refuse("the post_processor adds the id " + std::to_string(id) +
                    ", which has no token");
    }
  }
}

EncodedPair Template::apply(const Ids& first, const Ids& second, const EncodeOptions& options,
                            bool truncate_left) const {
  std::array<std::span<const std::int64_t>, 2> texts{first, second};
  if (options.max_length) {
    const std::int64_t added = options.add_special_tokens ? special_count_ : 0;
    if (*options.max_length < added) {
      throw ember::Error("encode: expected max_length to be at least " + std::to_string(added) +
                         ", the number of special tokens, but it is " +
                         std::to_string(*options.max_length));
    }
    const auto cut = [&](std::span<const std::int64_t>& text, std::size_t most) {
      if (text.size() > most) text = truncate_left ? text.last(most) : text.first(most);
    };
    const std::size_t room = *options.max_length - added;
    const std::size_t shorter = first.size() > second.size() ? 1 : 0;
    cut(texts[shorter], room / 2);
    cut(texts[1 - shorter], room - texts[shorter].size());
  }

  EncodedPair result;
  for (const Slot& slot : slots_) {
    if (!slot.text && !options.add_special_tokens) continue;
    const std::span<const std::int64_t> ids = slot.text ? texts[*slot.text] : slot.special;
    result.ids.insert(result.ids.end(), ids.begin(), ids.end());
    result.type_ids.resize(result.ids.size(), slot.type_id);
  }
  return result;
}

}  // namespace example::tokenization
