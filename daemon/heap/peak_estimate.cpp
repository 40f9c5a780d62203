#include "daemon/heap/peak_estimate.h"

#include <algorithm>
#include <cmath>

namespace allocprof::heap {
namespace {

// Of all the samples that the share's site has ever had.
double variance_ever(const Snapshot& ledger, const Peak::Share& share) {
  const auto account = std::ranges::lower_bound(ledger.accounts, share.origin, {},
                                                [](const auto& entry) { return entry.first; });
  if (account == ledger.accounts.end() || account->first != share.origin || !account->second.tallies)
    return 0;
  const auto& allocated = account->second.tallies->allocated;
  const auto found = allocated.find(share.site);
  return found == allocated.end() ? 0 : found->second.variance;
}

}  // namespace

void discount_chance(const Peak& peak, const Snapshot& ledger, std::vector<Peak::Share>& shares) {
  // A share turns over to the extent that its site has had samples which are not in the peak.
  std::vector<double> turning_variances(shares.size());
  double total_bytes = 0, bytes = 0, variance = 0, other_variance = 0;
  for (size_t at = 0; at < shares.size(); at++) {
    const Amount& amount = shares[at].amount;
    total_bytes += amount.bytes;
    if (amount.variance < 1 || (!peak.of_tree && shares[at].origin != peak.image)) continue;
    const double ever = variance_ever(ledger, shares[at]);
    if (ever <= amount.variance) continue;
    const double turning = 1 - amount.variance / ever;
    bytes += turning * amount.bytes;
    variance += turning_variances[at] = turning * amount.variance;
    other_variance += ever - amount.variance;
  }
  if (variance < 1 || bytes < 1) return;

  // Each turnover near the peak's level was another look at it. On average half of them come after the
  // highest; a heap that only grew has none there.
  const double looks = std::min(other_variance, variance + 2 * peak.later_variance) / variance;
  // The highest of that many normal values lies so many deviations up. A count of samples is skewed, but its
  // square root is near to normal, with a deviation of a half.
  const double deviations = std::sqrt(2 * std::log(std::max(looks, 1.0)));
  const double root_of_samples = bytes / std::sqrt(variance);
  const double kept = std::pow(std::max(1 - deviations / 2 / root_of_samples, 0.0), 2);
  const double discount = std::min(bytes * (1 - kept), total_bytes - peak.least_bytes);
  if (discount <= 0) return;

  const double widening = std::pow(1 + discount / (kPeakDeviations * std::sqrt(variance)), 2) - 1;
  for (size_t at = 0; at < shares.size(); at++) {
    if (turning_variances[at] == 0) continue;
    Amount& amount = shares[at].amount;
    const double widened = amount.variance + widening * turning_variances[at];
    const double own_discount = discount * turning_variances[at] / variance;
    amount = scaled(amount, amount.bytes > own_discount ? 1 - own_discount / amount.bytes : 0);
    amount.variance = widened;
  }
}

}  // namespace allocprof::heap
