// Connects the stages that the event thread runs: it feeds the ring and the mappings to the reader, and gives
// the facts that the reader queues to the observer and the selection. They do not know each other.
#pragma once

#include "daemon/ingest/growth_watch.h"
#include "daemon/ingest/ring_reader.h"
#include "daemon/ingest/timeline.h"
#include "daemon/mailbox.h"
#include "daemon/page_recorder.h"
#include "daemon/recorder.h"
#include "daemon/select/selection.h"
#include "daemon/title_follower.h"

namespace allocprof {

// Its members are for jobs on the event thread.
class Pipeline final : private observe::Accounts {
 public:
  Pipeline(std::unique_ptr<capture::Kernel> opened, std::optional<capture::Mechanism> mechanism,
           const RecorderOptions& options, Mailbox& mailbox,
           std::function<void(const std::string&)> announce);

  // Reads a bounded batch. True if there is more to read at once.
  bool read_some();
  // Reads everything that has happened so far.
  void catch_up();
  // Upkeep, four times a second.
  void tick(uint64_t now);
  wire::Health health() const;
  // An eventfd that counts the targets that were OOM-killed.
  int oom_descriptor() const { return oom_kills_.get(); }

  const std::unique_ptr<capture::Kernel> kernel;
  heap::Ledger ledger;
  process::Modules modules;
  stacks::Stacks stacks;
  runtimes::Registry registry;
  ingest::Images images;
  ingest::RingReader reader;
  ingest::Timeline timeline;
  ingest::GrowthWatch growth{images, ledger};
  observe::Observer observer;
  select::Selection selection;
  PageRecorder pages;

 private:
  process::ImagePointer adopt(Pid pid, Pid parent) override;
  void end(process::Image& image, process::Image::End how, uint64_t time) override;
  void thin_out(process::Image& image, const std::set<uint8_t>& allocators, size_t most) override;
  void lose_track(const process::Image& image, uint8_t allocator) override;
  std::vector<uint64_t> live_blocks(const process::Image& image,
                                    const std::set<uint8_t>& allocators) override;

  void queue_mappings();
  bool read_up_to(uint64_t position, uint64_t end, uint64_t time);
  void pass_on_facts();
  void repair_lineage();
  void read_late_types(uint64_t time);
  void extend_timeline();

  Mailbox& mailbox_;
  TitleFollower titles_{kernel->background(), mailbox_};
  Fd oom_kills_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  uint64_t ticks_ = 0;
  uint64_t caught_up_time_ = 0;  // Every event before it has been counted.
  uint64_t lost_mapping_batches_ = 0;
  uint64_t repaired_mapping_batches_ = 0;
  uint64_t repaired_lineage_losses_ = 0;
};

}  // namespace allocprof
