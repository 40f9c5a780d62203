#include "cli/notices.h"

#include <algorithm>

namespace allocprof::cli {
namespace {

// Returns what follows "Process 12 (name) ", or nothing if the line is not about a process.
std::string_view predicate_of(std::string_view line) {
  const size_t subject = line.find("Process ");
  const size_t end = subject == line.npos ? subject : line.find(") is ", subject);
  return end == line.npos ? std::string_view() : line.substr(end + 2);
}

}  // namespace

std::string kind_of_notice(std::string_view line) {
  std::string kind(predicate_of(line));
  if (kind.empty()) return std::string(line);
  std::erase_if(kind, [](char c) { return c >= '0' && c <= '9'; });
  return kind;
}

bool is_said_in(const wire::Summary& summary, std::string_view line) {
  const std::string_view predicate = predicate_of(line);
  if (predicate.find("gate was placed") != predicate.npos) {
    return std::ranges::any_of(summary.notes(),
                               [](const std::string& note) { return note.starts_with("the gate paused"); });
  }
  // The line about windows ends in their reason, as the warning does.
  const size_t reason = predicate.find(". ");
  return reason != predicate.npos && std::ranges::any_of(summary.warnings(), [&](const std::string& warning) {
           return warning.ends_with(predicate.substr(reason + 2));
         });
}

void put_notes_first(const std::vector<std::string>& notes, wire::Summary& summary) {
  auto& all = *summary.mutable_notes();
  for (const std::string& note : notes) *all.Add() = note;
  std::rotate(all.begin(), all.end() - std::ssize(notes), all.end());
}

}  // namespace allocprof::cli
