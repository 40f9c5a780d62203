#include "daemon/stacks/name_client.h"

#include <algorithm>

namespace allocprof::stacks {

Result<NameAnswer> NameClient::ask(const Question& question) {
  const bool was_running = is_running();
  auto answer = ask_once(question);
  // An old worker may have died of other files' memory, or been killed, so a fresh one gets a second try.
  if (!answer && was_running && answer.error().code == EPIPE) answer = ask_once(question);
  return answer;
}

Result<NameAnswer> NameClient::ask_once(const Question& question) {
  if (const auto started = start_worker(); !started) return fail(started.error().message, EAGAIN);
  const auto began = std::chrono::steady_clock::now();
  NameRequest request{.offsets = question.offsets, .use_dwarf = question.use_dwarf};
  auto* slot = std::ranges::find(slots_, question.module.id, &Slot::module_id);
  if (slot == slots_.end()) {
    slot = std::ranges::min_element(slots_, {}, &Slot::last_use);
    request.file = question.module.file.get();
    request.debug_files = question.find_debug_files();
  }
  request.slot = static_cast<uint8_t>(slot - slots_.begin());
  auto message = encode(request);
  if (!message) return fail(message.error().message, EAGAIN);
  *slot = {question.module.id, ++uses_};

  const auto reply = worker_ ? worker_->ask(*message, options_.symbol_time_limit, cancellation_)
                             : own_server_->answer(std::move(*message));
  auto answer =
      reply.and_then([&](const Message& bytes) { return decode_answer(bytes, question.offsets.size()); });
  longest_answer_ = std::max(longest_answer_, std::chrono::steady_clock::now() - began);
  if (!answer) stop_worker();
  return answer;
}

Result<> NameClient::start_worker() {
  if (is_running()) return {};
  if (options_.worker_command.empty()) {
    own_server_.emplace(/*may_map=*/false);
    return {};
  }
  return WorkerProcess::start(options_.worker_command, {}).map([&](auto started) {
    worker_ = std::move(started);
  });
}

void NameClient::forget(uint32_t module_id) {
  if (auto* slot = std::ranges::find(slots_, module_id, &Slot::module_id); slot != slots_.end()) *slot = {};
}

std::optional<std::chrono::steady_clock::duration> NameClient::idle_time() const {
  using namespace std::chrono_literals;
  if (!is_running()) return std::nullopt;
  // Waiting 50 times the slowest answer keeps the cost of reading files again near 2% of the time.
  return std::clamp<std::chrono::steady_clock::duration>(longest_answer_ * 50, 2s, 5min);
}

void NameClient::stop_worker() {
  worker_.reset();
  own_server_.reset();
  slots_ = {};
  longest_answer_ = {};
}

}  // namespace allocprof::stacks
