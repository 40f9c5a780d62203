#include "profile/formats/other_formats.h"

#include <algorithm>
#include <array>

namespace allocprof::profile {
namespace {

using namespace std::string_view_literals;

// Every format below shows what it is within this many bytes, but for one long stack of a folded file.
constexpr size_t kTellingBytes = 64 << 10;

struct Signature {
  std::string_view start;
  std::string_view within;  // Must also be among the first bytes.
  std::string_view format;
};

// The first that fits is taken.
constexpr auto kSignatures = std::to_array<Signature>({
    {"heap_v2/", "", "jemalloc's own heap profile, for jeprof"},
    {"--- symbol", "", "the raw output of jeprof or of gperftools' pprof"},
    {"\0\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0"sv, "", "a CPU profile of gperftools"},
    {"--- contention", "", "a text profile of lock contention"},
    {"--- mutex", "", "a text profile of lock contention"},
    {"--- threadz", "", "a text profile of threads"},
    {"goroutine profile:", "", "Go's text profile of goroutines"},
    {"threadcreate profile:", "", "Go's text profile of threads"},
    {"goroutine ", " [running]:", "a dump of Go's stacks"},
    {"go1.", " heap dump\n", "a heap dump of Go"},
    {"desc:", "\ntime_unit:", "the output of Valgrind's massif"},
    {"# callgrind format", "", "the output of Valgrind's callgrind"},
    {"v ", "\nI ", "a recording of heaptrack"},
    {"memray", "", "a capture of memray"},
    {"PERFILE2", "", "a recording of perf"},
    {"JAVA PROFILE", "", "a heap dump of Java (HPROF)"},
    {"FLR\0"sv, "", "a Java flight recording"},
    {"Nettrace", "", "a trace of .NET (nettrace)"},
    {"bytes allocated, allocations", "", "D's profilegc.log"},
    {"\177ELF", "", "an ELF file"},
    {"\x28\xb5\x2f\xfd", "", "compressed with zstd"},
    {"\3757zXZ", "", "compressed with xz"},
    {"\x04\x22\x4d\x18", "", "compressed with lz4"},
    {"BZh", "", "compressed with bzip2"},
    {"PK\3\4", "", "a zip archive"},
    {"{", "speedscope.app", "speedscope's JSON"},
    {"{", "\"node_fields\"", "a heap snapshot of V8"},
    {"{", "\"selfSize\"", "a sampling heap profile of V8, in JSON"},
    {"{", "\"callFrame\"", "a CPU profile of V8"},
    {"{", "\"dhatFileVersion\"", "the output of DHAT"},
    {"{", "\"", "JSON"},
    {"<!doctype html", "", "an HTML page"},
    {"<!DOCTYPE html", "", "an HTML page"},
    {"<html", "", "an HTML page"},
    {"<", "<svg", "an SVG picture"},
});

bool is_plain_text(std::string_view bytes) {
  return std::ranges::all_of(bytes,
                             [](unsigned char c) { return c >= ' ' || c == '\n' || c == '\r' || c == '\t'; });
}

// A line of folded stacks is like "main;work 12", though a stack of one frame has no semicolon.
bool is_folded_text(std::string_view text) {
  text = text.substr(0, text.rfind('\n'));  // What follows may be part of a line.
  if (text.find(';') == text.npos) return false;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    const size_t blank = line.find_last_not_of("0123456789");
    if (blank == line.npos || blank + 1 == line.size() || line[blank] != ' ') return false;
  }
  return true;
}

}  // namespace

std::string why_not_pprof(std::string_view bytes) {
  std::string_view start = bytes.substr(0, kTellingBytes);
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  const auto* known = std::ranges::find_if(kSignatures, [start](const Signature& signature) {
    return start.starts_with(signature.start) && start.find(signature.within) != start.npos;
  });
  std::string_view format = known == kSignatures.end() ? "" : known->format;
  if (format.empty() && start.size() > 2 && is_plain_text(start))
    format = is_folded_text(start) ? "folded stacks" : "text";
  if (format.empty()) return "it is not a pprof profile, or is truncated";
  return "it is " + std::string(format) + ", not a pprof profile";
}

}  // namespace allocprof::profile
