#include "daemon/stacks/downloader.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>

#include "daemon/binary/byte_reader.h"

namespace allocprof::stacks {
namespace {

// Each waiting download holds its module's file open.
constexpr size_t kMaxWaitingDownloads = 256;
// Debug files reach gigabytes, but a stalled server must not hold up the queue for good.
constexpr std::chrono::minutes kDownloadTimeLimit{10};

// getenv() takes the first entry of a name, so the user's own DEBUGINFOD_MAXSIZE overrides the 4 GiB at the
// end.
std::vector<std::string> download_environment(const std::string& urls) {
  std::vector<std::string> entries = {"DEBUGINFOD_URLS=" + urls};
  for (const char* prefix :
       {"DEBUGINFOD_", "HOME=", "XDG_CACHE_HOME=", "SSL_CERT_", "http_proxy=", "https_proxy=", "HTTPS_PROXY=",
        "all_proxy=", "ALL_PROXY=", "no_proxy=", "NO_PROXY="}) {
    for (std::string& entry : environment_with_prefix(prefix)) entries.push_back(std::move(entry));
  }
  entries.emplace_back("DEBUGINFOD_MAXSIZE=4294967296");
  return entries;
}

// The library is loaded only here because it brings in curl and TLS, which would slow every start.
Result<Fd> ask_debuginfod(const std::string& build_id) {
  void* library = dlopen("libdebuginfod.so.1", RTLD_LAZY);
  if (!library) return fail("libdebuginfod is missing; install libdebuginfod1");
  const auto begin = reinterpret_cast<decltype(&debuginfod_begin)>(dlsym(library, "debuginfod_begin"));
  const auto end = reinterpret_cast<decltype(&debuginfod_end)>(dlsym(library, "debuginfod_end"));
  const auto find =
      reinterpret_cast<decltype(&debuginfod_find_debuginfo)>(dlsym(library, "debuginfod_find_debuginfo"));
  const std::unique_ptr<debuginfod_client, decltype(end)> client(begin && end && find ? begin() : nullptr,
                                                                 end);
  if (!client) return fail("libdebuginfod cannot start");
  const int fd = find(client.get(), reinterpret_cast<const unsigned char*>(build_id.c_str()), 0, nullptr);
  if (fd < 0 && fd != -ENOENT) return fail_errno("debuginfod failed", -fd);
  return Fd(fd);
}

}  // namespace

Downloader::Downloader(const Stacks::Options& options) : options_(options), thread_([this] { run(); }) {}

Downloader::~Downloader() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  cancellation_.cancel();
  thread_.join();
}

bool Downloader::request(std::string build_id, Done done) {
  const std::lock_guard lock(mutex_);
  if (waiting_.size() == kMaxWaitingDownloads) return false;
  waiting_.emplace_back(std::move(build_id), std::move(done));
  changed_.notify_all();
  return true;
}

void Downloader::run() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopping_ || !waiting_.empty(); });
    if (stopping_) return;
    const auto [build_id, done] = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    done(download_all(build_id));
  }
}

Result<binary::DebugFiles> Downloader::download_all(const std::string& build_id) {
  return download(build_id).map([&](const std::shared_ptr<binary::ElfFile>& file) {
    const auto link = file ? binary::supplement_link(*file) : std::nullopt;
    return binary::DebugFiles{file, link ? download(link->build_id).value_or(nullptr) : nullptr};
  });
}

Result<std::shared_ptr<binary::ElfFile>> Downloader::download(const std::string& build_id) {
  const auto worker =
      WorkerProcess::start(options_.worker_command, download_environment(options_.debuginfod_urls));
  if (!worker) return fail(worker.error());
  Message request;
  request.put(RequestKind::kDownload);
  request.put(build_id);
  auto answer = (*worker)->ask(request, kDownloadTimeLimit, cancellation_);
  if (!answer) return fail(answer.error());
  if (const auto problem = binary::string_at(answer->bytes, 0); !problem.empty())
    return fail(std::string(problem));
  if (answer->fds.empty()) return nullptr;
  auto file = binary::ElfFile::open(std::move(answer->fds[0]), "debuginfod's file");
  if (file && binary::debug_id(**file) != build_id) return fail("debuginfod sent the file of another build");
  return file;
}

Message answer_download(const Message& request) {
  auto fd = ask_debuginfod(std::string(binary::string_at(request.bytes, sizeof(RequestKind))));
  Message answer;
  answer.put(fd ? "" : fd.error().message);
  if (fd && *fd) answer.fds.push_back(std::move(*fd));
  return answer;
}

}  // namespace allocprof::stacks
