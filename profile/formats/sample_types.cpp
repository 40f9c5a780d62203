#include "profile/formats/sample_types.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace allocprof::profile {
namespace {

// For each figure, Go's name and then those of Datadog's profilers, of .NET's, and of Node's and tcmalloc's.
// Where a file has several, the first is taken. A hyphen counts as an underscore.
constexpr std::array<std::array<std::string_view, 5>, 4> kTypeNames{{
    {"alloc_objects", "alloc_samples"},
    {"alloc_space", "alloc_size"},
    {"inuse_objects", "heap_live_objects", "heap_live_samples", "objects"},
    {"inuse_space", "heap_live_size", "heap_space", "space"},
}};
constexpr size_t kMaxTypesNamed = 8;

std::string plain_type_name(std::string_view name) {
  std::string plain = lowercase(name.substr(0, 64));
  std::ranges::replace(plain, '-', '_');
  return plain;
}

// Returns 0 for what is no unit of size. As in pprof, a kilobyte is 1024 bytes.
double bytes_in_unit(std::string_view text) {
  const std::string unit = plain_type_name(text);
  if (unit == "bytes" || unit == "byte" || unit == "b") return 1;
  if (unit == "kilobytes" || unit == "kb") return 1 << 10;
  return unit == "megabytes" || unit == "mb" ? 1 << 20 : 0;
}

Failure not_of_a_heap(const PprofTables& tables, bool has_counts) {
  std::vector<std::string> names;
  for (const pprof::ValueType& type : tables.file.sample_type()) {
    std::string name = fmt::format("'{:.40}'", tables.text(type.type()));
    if (names.size() < kMaxTypesNamed && std::ranges::count(names, name) == 0)
      names.push_back(std::move(name));
  }
  return fail(fmt::format("it is a pprof profile of {}, {}", fmt::join(names, ", "),
                          has_counts ? "which counts blocks but not their bytes" : "not of a heap"));
}

}  // namespace

Result<HeapColumns> HeapColumns::find(const PprofTables& tables) {
  const pprof::Profile& file = tables.file;
  HeapColumns found;
  std::array<ptrdiff_t, 4> ranks{};
  int heap_types = 0;
  for (int position = 0; position < file.sample_type_size(); ++position) {
    const std::string name = plain_type_name(tables.text(file.sample_type(position).type()));
    const std::string_view unit = tables.text(file.sample_type(position).unit());
    for (size_t figure = 0; figure < kTypeNames.size() && !name.empty(); ++figure) {
      const ptrdiff_t rank = kTypeNames[figure].end() - std::ranges::find(kTypeNames[figure], name);
      const bool is_size = figure % 2 == 1;
      const double scale = is_size && !unit.empty() ? bytes_in_unit(unit) : 1;
      if (rank <= ranks[figure] || scale == 0) continue;
      ranks[figure] = rank;
      found.columns_[figure] = {position, scale};
      ++heap_types;
    }
  }
  if (!found.columns_[1].exists() && !found.columns_[3].exists())
    return not_of_a_heap(tables, heap_types > 0);

  // A file that also holds CPU time gives the period of that.
  const std::string_view unit = tables.text(file.period_type().unit());
  const bool can_only_be_bytes = unit.empty() && heap_types == file.sample_type_size() && file.period() > 1;
  if (file.period() > 0 && (bytes_in_unit(unit) == 1 || can_only_be_bytes)) found.period_ = file.period();
  return found;
}

}  // namespace allocprof::profile
