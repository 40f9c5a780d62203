// The formats that `export`, `run -o` and the HTTP server can write, and the one function that writes them.
//
// To add a format, add a file NAME_format.cpp to this folder that defines `ExportFormat NAME_format()`. The
// build lists those files, and the extensions, the choices of --format and the route /export/NAME follow.
#pragma once

#include <optional>
#include <span>

#include "profile/views/tally.h"

namespace allocprof::profile {

// One of the four figures of a stack.
struct Measure {
  std::string_view sample_type;  // pprof's name for it.
  Amount Group::* amount = nullptr;
  double Amount::* figure = nullptr;
};

struct ExportJob {
  const Scope& scope;
  Measure measure{"inuse_space", &Group::live, &Amount::bytes};
  bool is_measure_chosen = false;
  const Scope* base = nullptr;  // The profile to show changes against, for a format that can.
  const wire::ExportRequest* request = nullptr;  // Null if the job came from HTTP.
};

struct ExportFormat {
  int number = 0;  // Its value in wire::ExportRequest: the next unused one, and never changed.
  std::string_view name;
  std::vector<std::string_view> suffixes;  // Of the file names that choose it, in lowercase.
  std::string_view media_type;
  bool holds_everything = false;  // It stores peaks, lifetimes and page profiles too, so they must be built.
  bool shows_peak = false;
  Result<std::string> (*encode)(const ExportJob&) = nullptr;
};

// Both are indexed by number.
std::span<const ExportFormat> export_formats();
std::span<const std::string_view> export_format_names();
// Returns null for a number that only a later release knows.
const ExportFormat* find_format(wire::ExportRequest::Format number);
// Goes by the suffix, in any case; pprof if it names no other.
wire::ExportRequest::Format format_for(std::string_view path);

Result<wire::ExportReply> export_profile(const Profile& profile, const wire::ExportRequest& request,
                                         const Scope* base = nullptr);

// Rounds up with the probability of the fraction, decided by `key`. Sums are then unbiased, whole numbers
// stay as they are, and a counter that only grows never falls between two exports.
int64_t round_unbiased(double value, uint64_t key);

}  // namespace allocprof::profile
