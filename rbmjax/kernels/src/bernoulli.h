// `sample` and `cgf` of units/bernoulli.py.
#pragma once

#include "logits.h"
#include "random.h"
#include "softplus.h"

namespace rbmjax {

// e^-x to within a factor of 1.031, by taking its logarithm for a float's exponent and mantissa
// (Schraudolph 1999). It is held to about [2^-100, 2^100].
XSIMD_INLINE Floats rough_odds_against(Floats x) {
  const Floats bits = xsimd::fma(x, Floats(-kLog2E * 0x1p23f), Floats(126.957f * 0x1p23f));
  const Floats held = xsimd::min(xsimd::max(bits, Floats(27 * 0x1p23f)), Floats(227 * 0x1p23f));
  return xsimd::bitwise_cast<float>(to_words(held));
}

// A bound on the relative error of those odds, where x itself may be out by `margin`.
inline float slack_for(float margin) { return margin < 0.2f ? 0.032f + 1.2f * margin : INFINITY; }

// A unit is on if u (1 + e^-x) < 1, where u lies between its head and the next, over 65536.
XSIMD_INLINE void settle(Floats x, Floats head, Floats slack, int64_t lane, Bits& on, Bits& sure) {
  const Floats odds = rough_odds_against(x), product = head * odds;
  const Floats excess = product + (head - 65536.f),
               width = xsimd::fma(odds, Floats(1.3f), Floats(1.3f));
  const Floats error = xsimd::fma(x, Floats(0.f), xsimd::fma(slack, product, width));  // or NaN
  on |= (excess < Floats(0.f)).mask() << lane;
  sure |= (xsimd::abs(excess) > error).mask() << lane;
}

// Rough figures settle nearly all the units. The rest take the whole draw and a true logarithm and,
// if that leaves a doubt, the true field.
inline void sample_bernoulli(const Part& part, Logits logits, const float* slacks, CoinDraws draws,
                             Drawn& drawn) {
  for (int64_t first = 0, sites = part.sites; first < sites; first += kBits) {
    Bits on = 0, is_sure = 0;
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < kBits; lane += 2 * kLanes) {
      const int64_t i = first + lane, j = i + kLanes;
      if (i >= sites) break;
      const auto [low, high] = draws.heads(i);
      settle(logits.at(i), to_floats(low), load(slacks + i), lane, on, is_sure);
      settle(logits.at(j), to_floats(high), load(slacks + j), lane + kLanes, on, is_sure);
    }

    const Bits used = first_bits(sites - first);
    on &= is_sure & used;
    for_each_set(~is_sure & used, [&](int lane) {
      const int64_t i = first + lane;
      const float u = draws.whole(i), threshold = std::log(u / (1 - u));
      if (!(std::abs(logits.of(i) - threshold) > logits.margin_of(i))) logits.make_true(i);
      on |= Bits{threshold < logits.of(i)} << lane;
      drawn.is_nan |= std::isnan(logits.of(i));
    });
    set_from(drawn.on, logits.first + first, on);
  }
}

// The cgf at `after` less that at `before`. Taken site by site, the difference keeps its digits.
inline float bernoulli_cgf_change(const Part& part, Logits before, Logits after) {
  Floats change(0.f);
  for (int64_t first = 0, sites = part.sites; first < sites; first += Softplus::kMostTerms) {
    Softplus below, above;
    const int64_t end = std::min(first + Softplus::kMostTerms, sites);
    int64_t i = first;
    for (; i + kLanes <= end; i += kLanes)
      change += above.add(after.at(i)) - below.add(before.at(i));
    if (i < end) change += above.add(after.at(i), end - i) - below.add(before.at(i), end - i);
    change += xsimd::log(above.product / below.product);
  }
  return xsimd::reduce_add(change);
}

}  // namespace rbmjax
