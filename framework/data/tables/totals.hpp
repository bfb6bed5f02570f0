#pragma once

#include "framework/core/function_ref.hpp"
#include "framework/data/tables/table_format.hpp"

namespace ember::detail {

using RowVisitor = FunctionRef<void(const TextRow&)>;

/// Whether a table's last row says that it is a total, and one of its numbers is its column's sum.
/// Only if it says so is `visit_above` called, which must show its argument each row above.
[[nodiscard]] bool leaves_out_as_total(const TableFormat& format, const TextRow& last,
                                       FunctionRef<void(RowVisitor)> visit_above);

}  // namespace ember::detail
