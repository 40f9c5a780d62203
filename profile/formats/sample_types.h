// Finds the four figures of a heap among a pprof file's sample types. Each profiler has its own names for
// them, may lack some, and may put them beside CPU time or locks.
#pragma once

#include <array>

#include "profile/formats/pprof_tables.h"
#include "profile/model/profile.h"

namespace allocprof::profile {

class HeapColumns {
 public:
  // Fails, saying what the file is a profile of, if it has no bytes of a heap.
  static Result<HeapColumns> find(const PprofTables& tables);

  // The sample must have a value for each of the file's types.
  Amount allocated(const pprof::Sample& sample) const { return {value(sample, 0), value(sample, 1)}; }
  Amount live(const pprof::Sample& sample) const { return {value(sample, 2), value(sample, 3)}; }
  AbsentFigures absent() const {
    return {!columns_[0].exists(), !columns_[1].exists(), !columns_[2].exists(), !columns_[3].exists()};
  }
  // The mean bytes between samples: 1 if every allocation was recorded, and 0 if the file does not say.
  uint64_t period() const { return period_; }

 private:
  struct Column {
    int position = -1;
    double scale = 1;

    bool exists() const { return position >= 0; }
  };
  double value(const pprof::Sample& sample, size_t figure) const {
    const Column& column = columns_[figure];
    return column.exists() ? static_cast<double>(sample.value(column.position)) * column.scale : 0;
  }

  std::array<Column, 4> columns_;  // In the order of AbsentFigures.
  uint64_t period_ = 0;
};

}  // namespace allocprof::profile
