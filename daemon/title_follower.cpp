#include "daemon/title_follower.h"

#include <bit>

#include "base/text.h"
#include "daemon/process/procfs.h"

namespace allocprof {

std::string read_title(Pid pid) {
  std::string title = process::read_command_line(pid);
  // Some programs fill the rest of the old command line with blanks.
  title.erase(title.find_last_not_of(' ') + 1);
  return printable(title);
}

void TitleFollower::tick(const process::RunningImages& images) {
  struct Reading {
    Pid pid = 0;
    std::weak_ptr<process::Image> image;
    std::string title;
  };
  std::vector<Reading> due;
  absl::flat_hash_map<process::ImageId, uint64_t> ages;
  for (const auto& [pid, image] : images) {
    if (image->is_hidden()) continue;
    const uint64_t age = ages[image->id] = ages_[image->id] + 1;
    if (std::has_single_bit(age)) due.push_back({pid, image});
  }
  ages_ = std::move(ages);
  if (due.empty()) return;
  // A read waits for the target's memory map, which the event thread must not.
  background_.run([&mailbox = mailbox_, due = std::move(due)]() mutable {
    for (Reading& reading : due) reading.title = read_title(reading.pid);
    // The ring is read before a job runs, so an image that still runs then is the one whose title this is.
    mailbox.post([read = std::move(due)] {
      for (const Reading& reading : read) {
        const process::ImagePointer image = reading.image.lock();
        if (image && image->end == process::Image::End::kRunning && !reading.title.empty())
          image->command_line = reading.title;
      }
    });
  });
}

}  // namespace allocprof
