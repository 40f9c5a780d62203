// Packs stacks, their figures and their sites for the HTML file; stacks.js unpacks them. As plain JSON, a
// large profile would be more than a browser can parse. Sites are chosen here, by the code that `top` uses,
// so that the page's table agrees with it.
#pragma once

#include "profile/views/tally.h"

namespace allocprof::profile {

// What a browser can still hold, counting every frame of every stack.
constexpr size_t kMaxHtmlFrames = 100'000'000;
// Figures are in these parts of one, so that rounding each row of an estimate does not show in their sum.
constexpr int kFixedPoint = 64;

// The profiles that one page can show.
struct PageSides {
  const Scope& now;
  const Scope* base = nullptr;
  const Scope* peak = nullptr;  // It has the stacks and the symbols of `now`.
};

// Returns what says how a sum was measured, as a Sum of figures.js has it. `with_figures` adds the sum
// itself.
std::string sum_json(const Group& sum, bool with_figures = false);

// Returns a JSON object. `names` has each text once, the first being empty; beside a baseline, functions have
// their stable names. `groups` are sets of image ids, and `qualities` say how rows were measured.
// `bytes` is the base64 of varints. For each stack it has:
//   the number of outer frames shared with the stack before; the number of others; the name of each;
//   by site, by function and by file: the number of table entries that it counts under, and each of them;
//   the number of rows; and for each row: its kind (1 for live, plus 2 for the baseline or 4 for the peak),
//   the group that allocated or holds it, the name of its type, its quality, its objects, its bytes, and the
//   standard deviation of its bytes.
// Then for each table entry it has three names: the function or file, the place, and a remark.
Result<std::string> pack_stacks(const PageSides& sides);

}  // namespace allocprof::profile
