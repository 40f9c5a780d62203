#include "profile/model/figures.h"

#include <algorithm>
#include <cmath>

namespace allocprof::profile {
namespace {

double error_bar(const Amount& amount) {
  return kDeviationsIn95Percent * std::sqrt(std::max(amount.variance, 0.0));
}

wire::Figure lower_bound_figure(const Amount& amount) {
  wire::Figure figure = to_figure(at_least(amount));
  figure.set_estimated(true);
  figure.set_lower_bound(true);
  return figure;
}

}  // namespace

Amount at_least(const Amount& amount) {
  const double share = amount.bytes > 0 ? std::max(1 - error_bar(amount) / amount.bytes, 0.0) : 1;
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
