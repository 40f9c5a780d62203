#include "profile/model/foreign_figures.h"

#include <algorithm>
#include <array>
#include <string>

namespace allocprof::profile {
namespace {

constexpr std::array<std::pair<const char*, bool AbsentFigures::*>, 4> kFigureKeys{{
    {"live_bytes", &AbsentFigures::live_bytes},
    {"live_objects", &AbsentFigures::live_objects},
    {"alloc_bytes", &AbsentFigures::alloc_bytes},
    {"alloc_objects", &AbsentFigures::alloc_objects},
}};

bool lists_as_absent(const wire::Summary& summary, const std::string& key) {
  return std::find(summary.absent().begin(), summary.absent().end(), key) != summary.absent().end();
}

// `name` is what the figure's keys start with.
void mark_lacking(const wire::Summary& summary, const std::string& name, wire::Figure& figure) {
  if (lists_as_absent(summary, name + "_bytes_error")) {
    figure.set_estimated(true);
    figure.clear_error_bytes();
  }
  const bool lacks_bytes = lists_as_absent(summary, name + "_bytes");
  const bool lacks_objects = lists_as_absent(summary, name + "_objects");
  if (lacks_bytes && lacks_objects) figure.Clear();
  figure.set_lacks_bytes(lacks_bytes);
  figure.set_lacks_objects(lacks_objects);
  if (lacks_objects) figure.clear_objects();
  if (!lacks_bytes) return;
  figure.clear_bytes();
  figure.clear_error_bytes();
  figure.clear_waste_bytes();
}

}  // namespace

void describe_foreign_figures(const Profile& profile, wire::Summary& summary) {
  for (const auto& [key, is_absent] : kFigureKeys) {
    if (profile.absent.*is_absent) summary.add_absent(key);
  }
  if (!profile.lacks_errors) return;
  summary.add_absent("live_bytes_error");
  summary.add_absent("alloc_bytes_error");
  summary.set_exact(false);
  summary.add_notes(
      "the file does not say how it was sampled, so its figures are estimates with no error bars");
}

void mark_absent_figures(wire::View& view) {
  if (view.summary().absent().empty()) return;
  const auto mark = [&view](wire::Row& row) {
    mark_lacking(view.summary(), "live", *row.mutable_live());
    mark_lacking(view.summary(), "alloc", *row.mutable_allocated());
  };
  mark(*view.mutable_total());
  for (wire::Row& row : *view.mutable_rows()) mark(row);
}

void share_absent_figures(wire::View& one, wire::View& other) {
  for (const std::string& key : other.summary().absent()) {
    if (!lists_as_absent(one.summary(), key)) one.mutable_summary()->add_absent(key);
  }
  *other.mutable_summary()->mutable_absent() = one.summary().absent();
  mark_absent_figures(one);
  mark_absent_figures(other);
}

}  // namespace allocprof::profile
