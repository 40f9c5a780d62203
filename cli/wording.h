// The words and marks for figures, frames and processes. Reports and the full-screen view share them, so that
// an estimate, a lower bound or an unknown figure looks the same everywhere.
#pragma once

#include "cli/text_line.h"
#include "proto/requests.pb.h"

namespace allocprof::cli {

// "1 site", "2 sites".
std::string count_of(size_t count, std::string_view one, std::string_view many);
// Puts "~" before the number if `figure` is an estimate and ">=" if it is a lower bound; "?" if it is
// unknown.
std::string marked(const wire::Figure& figure, const std::string& number);
std::string bytes_text(const wire::Figure& figure);
std::string objects_text(const wire::Figure& figure);
// The 95% error bar as a percentage; empty for an exact figure.
std::string error_text(const wire::Figure& figure);
// "~1.50 MiB (+-3%) in ~120 objects", "at least 1.50 MiB in 120 objects" or "unknown".
std::string figure_text(const wire::Figure& figure);
std::string rate_text(double bytes_per_second, bool with_sign);
// The view's live total. If windows hid some of the heap, this says so before it gives any number.
std::string live_total_text(const wire::View& view);
// Live bytes a second, with a sign; "?" unless the row's live heap is known.
std::string growth_text(const wire::Row& row);
// The order that the rows are really in. Where nothing live is known, they fall back on their allocations.
wire::Order shown_order(const wire::View& view, wire::Order order);
// Explains the marks that the view's figures have.
TextLines legend_lines(const wire::View& view);

// No name is printed wider than this, even into a file. JSON and exports have them whole.
constexpr int kMaxNameWidth = 100;
// `text`, or ".." and as much of its end as fits.
std::string keep_end(std::string_view text, int width);
// Without arguments or template arguments.
std::string brief_name(std::string_view function);
// The function's name in at most `width` columns. It loses its template arguments first, then its scopes.
std::string short_name(std::string_view function, int width);
// "name  file.c:12  via json.loads", or "app+0x1a2b  in main  file.c:12". The line number is the last thing
// to go if that is wider than `width`.
TextLine frame_line(const wire::Frame& frame, int width);

std::string allocators_text(const wire::Image& image);
// "uprobes", or "gate 1/512 KiB" while sampling.
std::string mode_text(const wire::Image& image);
// "running", "exit 0", "SIGKILL", "exec"...
std::string state_text(const wire::Image& image);
std::string command_text(const wire::Image& image);
// Loses the folders of the program if it is wider than `width`.
TextLine command_line(const wire::Image& image, int width);
std::string percent_text(double percent);
std::string coverage_text(double coverage);

// "sqlite3 (1234)", "make (99) and 12 more", "3 processes"; empty if the profile knows of none.
std::string subject_text(const wire::Summary& summary);
// "exact", "sampled 1/512 KiB" or "not exact".
std::string accuracy_text(const wire::Summary& summary);
// Why a view has no rows.
std::string emptiness_text(const wire::View& view);
TextLines caveat_lines(const wire::Summary& summary, int width);

}  // namespace allocprof::cli
