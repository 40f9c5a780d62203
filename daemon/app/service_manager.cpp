#include "daemon/app/service_manager.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <cstdlib>

namespace allocprof {

ServiceManager::ServiceManager(bool is_private) : is_private_(is_private) {
  // Often, so that nearly all of the time limit is left for one slow turn of the event thread.
  constexpr int kFeedingsPerLimit = 8;
  if (uint64_t limit = 0; !is_private && sd_watchdog_enabled(0, &limit) > 0) {
    feeding_interval_ = std::chrono::ceil<std::chrono::milliseconds>(
        std::chrono::microseconds(limit / kFeedingsPerLimit + 1));
  }
}

void ServiceManager::say(const char* state) const {
  if (!is_private_) sd_notify(0, state);
}

bool stderr_is_the_journal() {
  const char* stream = std::getenv("JOURNAL_STREAM");
  struct stat status{};
  return stream != nullptr && fstat(STDERR_FILENO, &status) == 0 &&
         fmt::format("{}:{}", status.st_dev, status.st_ino) == stream;
}

}  // namespace allocprof
