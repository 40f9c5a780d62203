// Decides where the watchpoints go in a minor heap, and what each hit stands for. It does no I/O, so that
// tests can simulate a program. Times are in nanoseconds.
//
// The heap fills from its end. Three watchpoints run ahead of the program, each on a random word of one short
// stretch, and move on when they have been passed. The fourth is on a random word of the whole heap, and
// counts only where no stretch was ready in time. So a late daemon costs precision, but adds no bias:
//
//   start                                                          end
//     |        later        |  x |x   |  x | late |   x| x  |x   |      <- the program
//                                  ahead      X       passed
//
// That holds only while no move depends on the word that the fourth is on, so its hits are never followed.
// Where the heap fills too fast or the daemon is often late, all four are on the whole heap.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <random>
#include <vector>

#include "bpf/runtimes/ocaml/ocaml_events.h"
#include "daemon/binary/elf_file.h"

namespace allocprof::runtimes::ocaml {

class WatchPlan {
 public:
  // Puts one watchpoint on a word, and returns the time when it is there.
  using Move = std::function<uint64_t(size_t watchpoint, uint64_t word)>;

  // Hits and moves are to take about `share` of the program's time.
  WatchPlan(double share, uint64_t seed) : share_(share), random_(seed) {}

  // Takes each report in turn. For a hit, returns among how many bytes its word was drawn, or 0 if the hit
  // does not count.
  uint64_t follow(const ap_watch_report& report, uint64_t now, const Move& move);

 private:
  // One stay of a watchpoint on a word, which was drawn from `range`.
  struct Watch {
    size_t watchpoint = 0;
    binary::AddressRange range;
    std::optional<uint64_t> cycle;  // The one in which a stretch counts. The whole heap counts in all.
    uint64_t word = 0;
    uint64_t from = 0;
    uint64_t until = UINT64_MAX;  // When its watchpoint left.
    std::optional<uint64_t> hit_in;
    unsigned hits = 0;  // In that cycle.
  };
  struct Progress {
    uint64_t position = 0;
    uint64_t time = 0;
  };

  uint64_t weigh(const ap_watch_report& report);
  void choose_mode(const ap_watch_report& report);
  void begin_cycle(const ap_watch_report& report, const Move& move);
  void note_progress(Progress progress);
  void run_ahead(const Move& move);
  uint64_t stretch_bytes() const;
  Watch* watch_of(size_t watchpoint);
  void place(size_t watchpoint, binary::AddressRange range, std::optional<uint64_t> cycle, const Move& move);

  double share_;
  std::mt19937_64 random_;
  std::vector<Watch> watches_;  // Those that a report still to come may concern.
  uint64_t now_ = 0;
  binary::AddressRange heap_;
  uint64_t cycle_ = 0;
  bool runs_ahead_ = false;
  Progress latest_;             // The program has got at least this far. No time if it was collecting then.
  uint64_t frontier_ = 0;       // Where the next stretch ends.
  uint64_t covered_bytes_ = 0;  // By the stretches that were hit in this cycle.
  double missed_ = 0;           // The share of recent cycles that none covered.
  double mean_speed_ = 0;       // In bytes a nanosecond, as is the next.
  // These two start as guesses, which measurements soon replace.
  double top_speed_ = 0.5;
  double move_nanos_ = 10'000;
};

}  // namespace allocprof::runtimes::ocaml
