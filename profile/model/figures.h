// Turns an Amount into the Figure that a view shows, which says how far it can be trusted: exact, an estimate
// with an error bar, a lower bound, or unknown. Every view goes through here, so that they all agree.
#pragma once

#include "profile/model/profile.h"
#include "proto/requests.pb.h"

namespace allocprof::profile {

// 95% of a normal distribution lies within this many standard deviations of its mean.
constexpr double kDeviationsIn95Percent = 1.96;

// What probing in windows did to a sum of samples. The calls between windows are never seen, frees included.
struct WindowEffects {
  bool scaled = false;       // Some allocations were scaled up from those in the windows.
  bool lower_bound = false;  // Some were not, so the sum leaves calls out.
  bool has_unknown_live = false;
  bool has_known_live = false;

  bool is_live_unknown() const { return has_unknown_live && !has_known_live; }
  WindowEffects& operator|=(const WindowEffects& other) {
    scaled |= other.scaled;
    lower_bound |= other.lower_bound;
    has_unknown_live |= other.has_unknown_live;
    has_known_live |= other.has_known_live;
    return *this;
  }
};

// Half the width of the 95% interval of `bytes`. It allows for what sampling or lost events may have missed.
double error_bar(const Amount& amount);
// The low end of the 95% interval. A lower bound must hold even if sampling overstated what was seen.
Amount at_least(const Amount& amount);

// The amount with its 95% error bar.
wire::Figure to_figure(const Amount& amount);
wire::Figure allocated_figure(const Amount& amount, const WindowEffects& effects);
wire::Figure live_figure(const Amount& amount, const WindowEffects& effects);

}  // namespace allocprof::profile
