// The sums of a rounded matrix's rows, over the units that are on in each of several chains.
#pragma once

#include "bits.h"
#include "rounding.h"

namespace rbmjax {

// A unit that flips adds or subtracts its row. Whole numbers add exactly, so nothing drifts, and a
// chain's sums do not depend on the way that it took to them.
class Sums {
 public:
  void reset(const Rounded& weights, int64_t num_chains);

  // This chain's units are now those of `next`. Its sums are stale until `catch_up`.
  void move(int64_t chain, const Bits* next);
  void catch_up();

  const Bits* units(int64_t chain) const { return &units_[chain * (num_words_ + 1)]; }
  int64_t count_on(int64_t chain) const { return counts_on_[chain]; }

  // The sums times their steps, to a padded length.
  void write_field(int64_t chain, float* field) const;

 private:
  struct Run {  // of terms_: the rows to add, and then those to subtract
    uint32_t begin, middle, end;
  };

  uint32_t* sums(int64_t chain, int64_t plane) { return &sums_[place(chain, plane)]; }
  int64_t place(int64_t chain, int64_t plane) const {
    return (chain * weights_.num_planes + plane) * stride_;
  }
  void list_terms();
  template <int kStrips>
  void add_tile(int64_t plane, int64_t first_column);

  Rounded weights_;
  int64_t num_chains_, num_words_, stride_, num_flips_;
  ArrayOf<Bits> units_, flips_;
  ArrayOf<int64_t> counts_on_;
  ArrayOf<uint32_t> sums_, terms_;
  ArrayOf<Run> runs_;  // for each block of rows, and in it for each chain
};

}  // namespace rbmjax
