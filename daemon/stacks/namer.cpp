#include "daemon/stacks/namer.h"

namespace allocprof::stacks {
namespace {

// A query waits this long for downloads. That is enough for a cached file or a nearby server, so a short run
// gets its names too.
constexpr std::chrono::seconds kDownloadWait{2};

std::shared_ptr<const NamedFrame> frame_without_module(SourceLine line) {
  return std::make_shared<const NamedFrame>(NamedFrame{nullptr, 0, {std::move(line)}});
}

}  // namespace

Namer::Namer(Stacks::Options options) : options_(std::move(options)) {
  names_.frames = {frame_without_module({"[truncated]", "[truncated]"})};
  if (!options_.debuginfod_urls.empty() && !options_.worker_command.empty()) downloader_.emplace(options_);
  thread_ = std::thread([this] { run(); });
}

Namer::~Namer() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  cancellation_.cancel();
  thread_.join();
}

void Namer::submit(NewFrames frames) {
  if (frames.native.empty() && frames.named.empty()) return;
  enqueue([this, frames = std::move(frames)](NamedFrames& named) {
    for (const auto& [id, line] : frames.named) named.emplace_back(id, frame_without_module(line));
    for (const auto& [id, module_frames] : frames.native) modules_.name(module_frames, named);
  });
}

Names Namer::names() {
  {
    std::unique_lock lock(mutex_);
    const uint64_t queued = jobs_queued_;
    changed_.wait(lock, [&] { return jobs_done_ >= queued; });
    const auto deadline = download_wait_ends_;
    changed_.wait_until(lock, deadline, [&] { return downloads_running_ == 0; });
  }
  const std::lock_guard lock(names_mutex_);
  return names_;
}

void Namer::enqueue(Job job) {
  const std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  ++jobs_queued_;
  changed_.notify_all();
}

void Namer::run() {
  while (auto job = next_job()) {
    NamedFrames named;
    (*job)(named);
    job.reset();  // The job holds modules, which would otherwise count as in use.
    modules_.forget_unused_modules();
    publish(std::move(named));

    const std::lock_guard lock(mutex_);
    ++jobs_done_;
    downloads_running_ = modules_.downloads_running();
    changed_.notify_all();
  }
}

std::optional<Namer::Job> Namer::next_job() {
  std::unique_lock lock(mutex_);
  const auto has_work = [&] { return stopping_ || !jobs_.empty(); };
  if (const auto idle_time = client_.idle_time();
      idle_time && !changed_.wait_for(lock, *idle_time, has_work)) {
    lock.unlock();
    client_.stop_worker();
    modules_.forget_unused_modules();
    lock.lock();
  }
  changed_.wait(lock, has_work);
  if (stopping_) return std::nullopt;
  Job job = std::move(jobs_.front());
  jobs_.pop_front();
  return job;
}

// A job names all the frames up to its last, so no entry is left null.
void Namer::publish(NamedFrames named) {
  const std::lock_guard lock(names_mutex_);
  for (auto& [id, frame] : named) {
    if (id >= names_.frames.size()) names_.frames.resize(id + 1);
    names_.frames[id] = std::move(frame);
  }
  if (names_.warnings.size() != modules_.warnings().size()) {
    names_.warnings.assign(modules_.warnings().begin(), modules_.warnings().end());
  }
}

bool Namer::start_download(const process::Module& module) {
  const auto finish = [this, id = module.id](const Result<binary::DebugFiles>& files) {
    enqueue([this, id, files](NamedFrames& named) { modules_.finish_download(id, files, named); });
  };
  if (!downloader_ || !downloader_->request(module.file->build_id(), finish)) return false;
  const std::lock_guard lock(mutex_);
  download_wait_ends_ = std::chrono::steady_clock::now() + kDownloadWait;
  return true;
}

}  // namespace allocprof::stacks
