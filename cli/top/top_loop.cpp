#include "cli/top/top_loop.h"

#include <fmt/core.h>

#include <functional>
#include <future>

#include "base/text.h"
#include "base/units.h"
#include "cli/interrupts.h"
#include "cli/invoker.h"
#include "profile/formats/exports.h"

namespace allocprof::cli {
namespace {

using namespace std::chrono_literals;
using LoopClock = std::chrono::steady_clock;

constexpr auto kRefreshInterval = 1s;
constexpr auto kExplainInterval = 5s;  // It reads the whole heap.
constexpr auto kSlowAnswer = 5s;

// Questions run on another thread, so that keys work while the daemon is slow. Each hands back what to do
// with its answer.
using Delivery = std::function<void(TopModel&)>;

Result<size_t> write_export(Source& source, const TopModel::Export& wanted) {
  auto output = create_output(wanted.path);
  if (!output) return fail(output.error());
  if (output->is_terminal()) return fail("that is this terminal; name a file");
  wire::ExportRequest request;
  *request.mutable_selection() = wanted.selection;
  request.set_format(profile::format_for(wanted.path));
  const auto file = source.export_file(request);
  if (!file) return fail(file.error());
  return output->commit(file->contents()).map([&] { return file->contents().size(); });
}

std::future<Delivery> start_export(Source& source, const TopModel::Export& wanted) {
  return std::async(std::launch::async, [&source, wanted]() -> Delivery {
    const auto size = write_export(source, wanted);
    const std::string message =
        size ? fmt::format("Wrote {} ({})", wanted.path, format_size(static_cast<double>(*size)))
             : printable(size.error().message);
    return [message](TopModel& model) { model.state().message = message; };
  });
}

std::future<Delivery> start_refresh(Source& source, const wire::ViewRequest& request) {
  return std::async(std::launch::async, [&source, request]() -> Delivery {
    return [reply = source.views(request)](TopModel& model) mutable { model.receive(std::move(reply)); };
  });
}

std::future<Delivery> start_explanation(Source& source, uint32_t pid) {
  return std::async(std::launch::async, [&source, pid]() -> Delivery {
    Result<wire::Explanation> reply =
        pid != 0 ? source.explain(pid) : fail("Choose a process: Tab lists them.");
    return [reply, pid](TopModel& model) {
      if (model.explained_pid() == pid) model.state().explanation = reply;
    };
  });
}

}  // namespace

Result<> run_top_loop(TopModel& model, Source& source, Terminal& terminal, const PrivateDaemon* daemon) {
  const Interrupts interrupts;
  TopState& state = model.state();
  std::future<Delivery> pending;
  LoopClock::time_point asked;
  LoopClock::time_point explained;
  uint32_t explained_pid = 0;
  size_t log_position = 0;
  bool redraw = true;
  while (!model.has_quit() && !interrupts.arrives_within(0ms)) {
    if (pending.valid() && pending.wait_for(0s) == std::future_status::ready) {
      pending.get()(model);
      if (state.fault && !state.levels.front().view) return fail(*state.fault);
      redraw = true;
    }
    for (std::string& line : daemon ? daemon->read_log(log_position) : std::vector<std::string>()) {
      model.add_notice(std::move(line));
      redraw = true;
    }
    const auto waited = LoopClock::now() - asked;
    if (pending.valid()) {
      if (waited > kSlowAnswer && !state.fault && state.levels.back().view && model.refreshes()) {
        state.fault = Error{"The daemon is slow to answer. These are its last figures."};
        redraw = true;
      }
    } else if (const auto wanted = model.take_export()) {
      pending = start_export(source, *wanted);
    } else if (model.needs_answer() || (model.refreshes() && waited >= kRefreshInterval)) {
      asked = LoopClock::now();
      pending = start_refresh(source, model.next_request());
    } else if (state.memory_pane &&
               (!state.explanation || explained_pid != model.explained_pid() ||
                (model.refreshes() && LoopClock::now() - explained >= kExplainInterval))) {
      explained = LoopClock::now();
      explained_pid = model.explained_pid();
      pending = start_explanation(source, explained_pid);
    }
    // A quick answer is drawn together with the key that asked for it.
    if (redraw && pending.valid() && pending.wait_for(30ms) == std::future_status::ready) continue;
    if (std::exchange(redraw, false))
      terminal.show(draw_top(state, terminal.size()), state.prompt != TopState::Prompt::kNone);
    if (const auto key = terminal.read_key(pending.valid() ? 20ms : 100ms)) {
      if (*key != 0) model.press(*key);
      redraw = true;
    }
  }
  source.cancel();
  return {};
}

}  // namespace allocprof::cli
