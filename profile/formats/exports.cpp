#include "profile/formats/exports.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "profile/formats/format_list.h"
#include "profile/model/summary.h"

namespace allocprof::profile {
namespace {

Result<Measure> measure_of(wire::Order order) {
  switch (order) {
    case wire::LIVE:
      return Measure{"inuse_space", &Group::live, &Amount::bytes};
    case wire::LIVE_COUNT:
      return Measure{"inuse_objects", &Group::live, &Amount::objects};
    case wire::ALLOC:
      return Measure{"alloc_space", &Group::allocated, &Amount::bytes};
    case wire::ALLOC_COUNT:
      return Measure{"alloc_objects", &Group::allocated, &Amount::objects};
    default:
      return fail("an export is of one moment, so it has no growth or rate; sort by live or alloc");
  }
}

bool lacks_figure(const AbsentFigures& absent, wire::Order order) {
  return (order == wire::LIVE && absent.live_bytes) || (order == wire::LIVE_COUNT && absent.live_objects) ||
         (order == wire::ALLOC && absent.alloc_bytes) || (order == wire::ALLOC_COUNT && absent.alloc_objects);
}

}  // namespace

std::span<const ExportFormat> export_formats() {
  static const std::vector<ExportFormat> kFormats = [] {
    std::vector<ExportFormat> formats = list_formats();
    std::ranges::sort(formats, {}, &ExportFormat::number);
    return formats;
  }();
  return kFormats;
}

std::span<const std::string_view> export_format_names() {
  static const std::vector<std::string_view> kNames = [] {
    std::vector<std::string_view> names;
    for (const ExportFormat& format : export_formats()) names.push_back(format.name);
    return names;
  }();
  return kNames;
}

const ExportFormat* find_format(wire::ExportRequest::Format number) {
  const auto formats = export_formats();
  return static_cast<size_t>(number) < formats.size() ? &formats[number] : nullptr;
}

wire::ExportRequest::Format format_for(std::string_view path) {
  const std::string name = lowercase(path);
  for (const ExportFormat& format : export_formats()) {
    if (std::ranges::any_of(format.suffixes, [&](std::string_view suffix) { return name.ends_with(suffix); }))
      return static_cast<wire::ExportRequest::Format>(format.number);
  }
  return wire::ExportRequest::PPROF;
}

int64_t round_unbiased(double value, uint64_t key) {
  if (!(std::abs(value) < 0x1p62)) return value > 0 ? int64_t{1} << 62 : 0;
  const double whole = std::floor(value);
  const double threshold = static_cast<double>(key >> 11) * 0x1p-53;
  return static_cast<int64_t>(whole) + (value - whole > threshold ? 1 : 0);
}

Result<wire::ExportReply> export_profile(const Profile& profile, const wire::ExportRequest& request,
                                         const Scope* base) {
  const ExportFormat* format = find_format(request.format());
  if (format == nullptr) {
    return fail("this allocprofd does not know that format; restart it from the same release as allocprof");
  }
  const auto scope = Scope::create(profile, request.selection());
  if (!scope) return fail(scope.error());
  const bool has_only_allocated = profile.absent.live_bytes && !request.has_measure();
  const wire::Order order = has_only_allocated ? wire::ALLOC : request.measure();
  if (lacks_figure(profile.absent, order)) {
    return fail(fmt::format("the file lacks that figure; give --sort {}",
                            profile.absent.live_bytes ? "alloc" : "live"));
  }
  const auto measure = measure_of(order);
  if (!measure) return fail(measure.error());
  auto contents = format->encode({*scope, *measure, request.has_measure(), base, &request});
  if (!contents) return fail(contents.error());
  wire::ExportReply reply;
  reply.set_contents(std::move(*contents));
  *reply.mutable_summary() = summarize(*scope);
  return reply;
}

}  // namespace allocprof::profile
