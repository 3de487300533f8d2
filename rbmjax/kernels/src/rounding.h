// Weights in 16 bits, and how far a sum of them can be from the true one.
//
// Each column has its own step, and each weight is a whole number of steps. A word holds two, from
// columns a vector apart, and kZero is added to both. So kTermsAtOnce words add up with no carry
// between their halves.
//
// A plane is cut into tiles of as many columns as the registers can sum at once. They follow one
// another, each row by row and with a last row of zeros. After them come the steps, as floats.
#pragma once

#include <cmath>

#include "kernels.h"
#include "vectors.h"

namespace rbmjax {

constexpr int kTermsAtOnce = 4;
constexpr uint32_t kZero = 32768 / kTermsAtOnce;

constexpr int kStripsInATile = 4;
constexpr int64_t kStrip = 2 * kLanes, kRoundedTile = kStripsInATile * kStrip;  // in columns

constexpr int64_t padded(int64_t columns) { return round_up(columns, kStrip); }

constexpr int64_t count_strips(int64_t columns, int64_t first_column) {
  return std::min(kRoundedTile, padded(columns) - first_column) / kStrip;
}

// Of a tile in its plane or, for the padded width, of the steps.
constexpr int64_t place_of(int64_t rows, int64_t first_column) {
  return (rows + 1) * first_column / 2;
}

inline const float* steps_of(const Rounded& weights, int64_t plane) {
  const int64_t rows = weights.rows, columns = weights.columns;
  return reinterpret_cast<const float*>(weights.data + plane * plane_size(rows, columns) +
                                        place_of(rows, padded(columns)));
}

// In steps, for a sum of this many rows. Each row is rounded up or down by its own hash, so its
// error is as if independent of the others', with a mean of 0 and a range of 1. Hoeffding's
// inequality then leaves under 1e-5 of sums outside this margin, and their true share is near 1e-9.
// Even those change a draw only if it falls in the sliver beyond.
inline float margin_of_a_sum(int64_t num_terms) {
  const auto count = static_cast<float>(num_terms);
  return std::min(count, 2.5f * std::sqrt(count));
}

}  // namespace rbmjax
