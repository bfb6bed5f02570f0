#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <string>

namespace ember::detail {

/// Makes room for a whole file. In small pages, a third of the time to read it would be faults.
inline void reserve_in_huge_pages(std::string& text, std::size_t bytes) {
  constexpr std::size_t huge_page = 2 << 20;
  text.reserve(bytes);
  if (bytes < 2 * huge_page) return;
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(text.data()) % huge_page;
  madvise(text.data() + lead, (bytes - lead) / huge_page * huge_page, MADV_HUGEPAGE);
}

}  // namespace ember::detail
