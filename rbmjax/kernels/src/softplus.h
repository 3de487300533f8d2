// Sums of log(1 + e^x) = max(x, 0) + log(1 + e^-|x|), with one logarithm for many terms.
#pragma once

#include "vectors.h"

namespace rbmjax {

struct Softplus {
  static constexpr int64_t kMostTerms = 64 * kLanes;  // a lane's product then stays under 2^64
  Floats product = 1.f;

  // It takes in the logarithms, and gives back the rest, which keeps a NaN.
  XSIMD_INLINE Floats add(Floats x) {
    product = xsimd::fma(product, power_of_two(xsimd::abs(x) * -kLog2E), product);
    return xsimd::select(x < Floats(0.f), Floats(0.f), x);
  }

  XSIMD_INLINE Floats add(Floats x, int64_t count) {
    return add(xsimd::select(lane_numbers() < Floats(count), x, Floats(-100.f)));
  }
};

}  // namespace rbmjax
