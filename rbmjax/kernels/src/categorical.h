// `sample` and `cgf` of units/categorical.py and units/pooling.py, with a site in each lane.
#pragma once

#include "logits.h"
#include "random.h"

namespace rbmjax {

// A vector for each of the `width` columns of `count` sites, where at(i) loads from their flat
// cell i on. `space` has room for 2 round_up(width, kLanes) vectors, and the result is its start.
template <typename At>
float* by_lane(At at, int64_t count, int64_t width, float* space) {
  const int64_t stride = round_up(width, kLanes);
  float* by_site = space + stride * kLanes;
  for (int64_t site = 0; site < kLanes; ++site) {
    const int64_t first = std::min(site, count - 1) * width;
    for (int64_t c = 0; c < width; c += kLanes) store(by_site + site * stride + c, at(first + c));
  }
  transpose(by_site, stride, space, kLanes, stride, kLanes);
  return space;
}

// The c-th vector of `sums` adds up exp(logit - largest) over the categories up to c. In a
// pooling block it starts from `off`, the mass of the state with no unit on, whose logit is 0.
struct Softmax {
  Floats largest, off, total;
  float* sums;

  Softmax(const Part& part, Logits logits, int64_t first, int64_t count, Array& space) {
    const int64_t q = part.columns;
    sums = by_lane([&](int64_t i) { return logits.at(first * q + i); }, count, q,
                   reserve(space, 2 * round_up(q, kLanes) * kLanes));
    const bool may_be_off = part.kind == Kind::kPooling;
    Floats most = may_be_off ? Floats(0.f) : load(sums);
    for (int64_t c = 0; c < q; ++c) most = xsimd::max(most, load(sums + c * kLanes));
    Floats sum = off = may_be_off ? power_of_two(-most * kLog2E) : Floats(0.f);
    for (int64_t c = 0; c < q; ++c) {
      const Floats x = load(sums + c * kLanes) - most;
      sum += xsimd::select(xsimd::isnan(x), x, power_of_two(x * kLog2E));
      store(sums + c * kLanes, sum);
    }
    largest = most, total = sum;
  }
};

// `steps` has the largest in each site.
inline void sample_categorical(const Part& part, Logits logits, const float* steps,
                               const uint32_t* blocks, Array& space, Drawn& drawn) {
  const int64_t q = part.columns, num_off = part.kind == Kind::kPooling;
  for (int64_t first = 0; first < part.sites; first += kLanes) {
    const int64_t count = std::min(kLanes, part.sites - first);
    const Floats u = uniform_draws(blocks + 2 * first);
    // Logits that are out by a margin m move the odds of any set of categories by e^2m at most.
    const Floats margin = load(steps + first) * (std::abs(logits.t) * logits.field->margin);
    const Floats factor = power_of_two(margin * (2 * kLog2E));
    const Floats lowest = u / (u + (1.f - u) * factor), highest = u / (u + (1.f - u) / factor);

    const auto choose = [&](const Softmax& softmax, Floats share) {
      const Floats target = softmax.total * share;
      Floats passed = xsimd::select(softmax.off < target, Floats(num_off), Floats(0.f));
      for (int64_t c = 0; c < q - 1; ++c) {
        passed += xsimd::select(load(softmax.sums + c * kLanes) < target, Floats(1.f), Floats(0.f));
      }
      return passed;
    };
    Softmax softmax(part, logits, first, count, space);
    Floats chosen = choose(softmax, lowest);
    const auto is_sure = (chosen == choose(softmax, highest)) & (margin < Floats(1.f));
    if (const Bits in_doubt = ~is_sure.mask() & first_bits(count)) {
      for_each_set(in_doubt, [&](int site) {
        for (int64_t c = 0; c < q; ++c) logits.make_true((first + site) * q + c);
      });
      softmax = Softmax(part, logits, first, count, space);
      chosen = choose(softmax, u);
    }

    uint32_t categories[kLanes];
    store(categories, to_words(chosen));
    for (int64_t site = 0; site < count; ++site) {
      const int64_t column = categories[site] - num_off;
      if (column >= 0) set_from(drawn.on, logits.first + (first + site) * q + column, 1);
    }
    drawn.is_nan |= xsimd::any(xsimd::isnan(softmax.total));
  }
}

inline double categorical_cgf(const Part& part, Logits logits, Array& space) {
  double cgf = 0;
  for (int64_t first = 0; first < part.sites; first += kLanes) {
    const int64_t count = std::min(kLanes, part.sites - first);
    const Softmax softmax(part, logits, first, count, space);
    cgf += xsimd::reduce_add(first_lanes(count, softmax.largest + xsimd::log(softmax.total)));
  }
  return cgf;
}

}  // namespace rbmjax
