// What each HTTP path answers: the live page, pprof, exports, Prometheus's metrics and its list of
// targets. It knows nothing of sockets or credentials, and nothing here changes the daemon.
#pragma once

#include <functional>
#include <map>

#include "daemon/serve/shared_profiles.h"
#include "profile/model/scope.h"

namespace allocprof::serve {

struct HttpRequest {
  std::string path;
  std::multimap<std::string, std::string> parameters;
  std::string host;
  // Sleeps; false at once if the client or the server has gone.
  std::function<bool(std::chrono::seconds)> wait;
};

struct HttpResponse {
  std::string content_type;
  std::string body;
};

class HttpRoutes {
 public:
  // The longest ?seconds=. Each such request holds a thread and a profile while it waits.
  static constexpr uint32_t kMaxSeconds = 3600;

  explicit HttpRoutes(Backend& backend) : backend_(backend), profiles_(backend) {}

  // Error codes: EINVAL for a bad query, ENOENT for a bad path, ESRCH for an unknown process.
  Result<HttpResponse> answer(const HttpRequest& request);

 private:
  using Encode = std::function<Result<std::string>(const profile::Scope&)>;

  Result<std::string> metrics(const wire::Selection& selection);
  Result<std::string> export_now(const wire::Selection& selection, const Encode& encode,
                                 bool with_peaks = false);
  Result<std::string> pprof(const HttpRequest& request, const wire::Selection& selection);

  Backend& backend_;
  SharedProfiles profiles_;
  // Metrics take turns, as exports do, so that clients cannot take every core from the recorder. Their turns
  // are apart so that a scrape does not wait for a long export.
  std::mutex metrics_mutex_;
};

}  // namespace allocprof::serve
