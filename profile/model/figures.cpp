#include "profile/model/figures.h"

#include <algorithm>
#include <cmath>

namespace allocprof::profile {
namespace {

double spread(const Amount& amount) {
  return kDeviationsIn95Percent * std::sqrt(std::max(amount.variance, 0.0));
}

wire::Figure lower_bound_figure(const Amount& amount) {
  wire::Figure figure = to_figure(at_least(amount));
  figure.set_estimated(true);
  figure.set_lower_bound(true);
  return figure;
}

}  // namespace

// If the truth lay E bytes above the estimate, the samples that were missed would have added E * interval to
// the variance. The bar is the E that is then 1.96 deviations, as in a score interval for a Poisson count.
// With many samples that is the usual bar, and with none it is 3.84 intervals.
double error_bar(const Amount& amount) {
  const double half = kDeviationsIn95Percent * kDeviationsIn95Percent / 2 * amount.interval;
  const double block_bytes = std::abs(amount.bytes) / std::max(std::abs(amount.objects), 1.0);
  return half + std::hypot(half, spread(amount)) + amount.lost * std::max(block_bytes + amount.interval, 1.0);
}

Amount at_least(const Amount& amount) {
  const double share = amount.bytes > 0 ? std::max(1 - spread(amount) / amount.bytes, 0.0) : 1;
  return {amount.objects * share, amount.bytes * share, 0, amount.waste * share};
}

wire::Figure to_figure(const Amount& amount) {
  wire::Figure figure;
  figure.set_objects(amount.objects);
  figure.set_bytes(amount.bytes);
  figure.set_waste_bytes(amount.waste);
  figure.set_error_bytes(error_bar(amount));
  // Weights so near 1 that they move no figure by a byte are not worth a mark.
  figure.set_estimated(figure.error_bytes() >= 1);
  return figure;
}

wire::Figure allocated_figure(const Amount& amount, const WindowEffects& effects) {
  if (effects.lower_bound) return lower_bound_figure(amount);
  wire::Figure figure = to_figure(amount);
  if (effects.scaled && amount.objects > 0) figure.set_estimated(true);
  return figure;
}

wire::Figure live_figure(const Amount& amount, const WindowEffects& effects) {
  if (!effects.has_unknown_live) return to_figure(amount);
  if (!effects.is_live_unknown()) return lower_bound_figure(amount);
  // The numbers are those of the blocks that are known to be live, which scripts have always been given.
  wire::Figure figure = to_figure(amount);
  figure.set_lower_bound(true);
  figure.set_unknown(true);
  return figure;
}

}  // namespace allocprof::profile
