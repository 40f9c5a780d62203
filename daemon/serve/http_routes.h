// What each HTTP path answers. Nothing here changes the daemon.
#pragma once

#include <functional>
#include <map>

#include "daemon/serve/shared_profiles.h"
#include "profile/model/scope.h"

namespace allocprof::serve {

struct HttpQuestion {
  std::string path;
  std::multimap<std::string, std::string> parameters;
  std::string host;
  // Sleeps; false at once if the client or the server has gone.
  std::function<bool(std::chrono::seconds)> wait;
};

struct HttpAnswer {
  std::string content_type;
  std::string body;
};

class HttpRoutes {
 public:
  static constexpr uint32_t kMaxSeconds = 3600;

  explicit HttpRoutes(Backend& backend) : backend_(backend), profiles_(backend) {}

  // Error codes: EINVAL for a bad query, ENOENT for a bad path, ESRCH for an unknown process.
  Result<HttpAnswer> answer(const HttpQuestion& question);

 private:
  using Encode = std::function<Result<std::string>(const profile::Scope&)>;

  Result<std::string> encode_now(const wire::Selection& selection, const Encode& encode);
  Result<std::string> pprof(const HttpQuestion& question, const wire::Selection& selection);

  Backend& backend_;
  SharedProfiles profiles_;
  // One answer is encoded at a time, so that clients cannot take every core from the recorder.
  std::mutex encoding_;
};

}  // namespace allocprof::serve
