// The text that a D program built with -profile=gc writes to profilegc.log, for the tools that read it: one
// row for each site and type, of the D heap alone.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "profile/formats/exports.h"
#include "profile/model/sites.h"

namespace allocprof::profile {
namespace {

std::string_view without_parameters(std::string_view function) {
  const size_t last = function.rfind(')');
  if (last == std::string_view::npos || function.find('.', last) != std::string_view::npos) return function;
  int depth = 0;
  for (size_t at = last; at > 0; at--) {
    depth += function[at] == ')' ? 1 : function[at] == '(' ? -1 : 0;
    if (depth == 0) return function[at - 1] == '!' ? function : function.substr(0, at);
  }
  return function;
}

Result<std::string> encode_profilegc(const ExportJob& job) {
  const Scope& scope = job.scope;
  const Profile& profile = scope.profile();
  if (std::ranges::count(profile.labels, "d") == 0 &&
      std::ranges::none_of(scope.images(), [](const wire::Image* image) {
        return std::count(image->allocators().begin(), image->allocators().end(), "d") != 0;
      })) {
    return fail("profilegc lists the heap of a D program, and this profile has none; export pprof instead");
  }
  SiteFinder sites(profile, scope.selection());
  std::map<std::string, Amount> places;
  for (const Sample& sample : profile.samples) {
    if (!scope.share(sample).allocator || sample.allocated.empty() || profile.labels[sample.allocator] != "d")
      continue;
    const wire::Frame site = sites.site(sample.stack);
    places[fmt::format("{} {} {}:{}", profile.labels[sample.type], without_parameters(site.function()),
                       site.file().empty() ? site.module() : site.file(), site.line())] += sample.allocated;
  }

  std::vector<std::tuple<int64_t, int64_t, std::string_view>> rows;  // Negated, so that the largest is first.
  for (const auto& [place, amount] : places) {
    const uint64_t key = text_key(place);
    rows.emplace_back(-round_unbiased(amount.bytes, key), -round_unbiased(amount.objects, key), place);
  }
  std::ranges::sort(rows);
  std::string text = "bytes allocated, allocations, type, function, file:line\n";
  for (const auto& [bytes, count, place] : rows)
    text += fmt::format("{:15}\t{:15}\t{}\n", -bytes, -count, place);
  return text;
}

}  // namespace

ExportFormat profilegc_format() {
  return {.number = wire::ExportRequest::PROFILEGC,
          .name = "profilegc",
          .suffixes = {"profilegc.log"},
          .media_type = "text/plain; charset=utf-8",
          .encode = encode_profilegc};
}

}  // namespace allocprof::profile
