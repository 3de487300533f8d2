// `sample` of units/piecewise.py, with a site in each lane. Its place within a bin follows the
// slope continuously, so no margin would do, and it needs the true field.
#pragma once

#include "categorical.h"

namespace rbmjax {

constexpr float kMargin = 1e-6f, kFlat = 0.05f, kEmpty = -30;  // as in units/piecewise.py

constexpr int64_t count_pieces(const Part& part) { return 2 * part.columns + 1; }

inline Floats quantile_in_bin(Floats slope, Floats u) {
  const Floats fall = -xsimd::max(xsimd::abs(slope), Floats(kMargin));
  const Floats t =
      xsimd::log1p(xsimd::select(slope > Floats(0.f), 1.f - u, u) * xsimd::expm1(fall)) / fall;
  const Floats place = xsimd::select(slope > Floats(0.f), 1.f - t, t);
  return xsimd::clip(place, Floats(kMargin), Floats(1 - kMargin));
}

// `blocks` has two for each site: for the piece, and for the place in it.
inline void sample_piecewise(const Part& part, Logits logits, const uint32_t* blocks, Array& space,
                             Drawn& drawn) {
  const int64_t bins = part.columns, pieces = count_pieces(part);
  const int64_t room = 2 * round_up(pieces, kLanes) * kLanes;
  float* const rooms = reserve(space, 3 * room);
  for (int64_t first = 0; first < part.sites; first += kLanes) {
    const int64_t count = std::min(kLanes, part.sites - first);
    const float* slopes =
        by_lane([&](int64_t i) { return logits.at(first * bins + i); }, count, bins, rooms);
    float* weights = by_lane([&](int64_t i) { return load(logits.log_mass + first * pieces + i); },
                             count, pieces, rooms + room);
    float* heights = rooms + 2 * room;
    Floats height(0.f), top(0.f);
    for (int64_t bin = 0; bin < bins; ++bin) {
      store(heights + bin * kLanes, height);
      height += load(slopes + bin * kLanes), top = xsimd::max(top, height);
    }

    Floats heaviest(2 * kEmpty), any_nan = height * 0.f;
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const Floats log_mass = load(weights + piece * kLanes);
      heaviest = xsimd::max(heaviest, log_mass);
      any_nan += xsimd::select(xsimd::isnan(log_mass), log_mass, Floats(0.f));
    }

    // Each piece's log mass gives way to the weight of it and of all above it.
    Floats total(0.f), right = power_of_two((height - top) * kLog2E);
    const auto add = [&](int64_t piece, Floats weight) {
      const Floats log_mass = xsimd::max(load(weights + piece * kLanes), Floats(2 * kEmpty));
      store(weights + piece * kLanes,
            total += power_of_two((log_mass - heaviest) * kLog2E) * weight);
    };
    add(2 * bins, right);
    for (int64_t bin = bins; bin--;) {
      const Floats slope = load(slopes + bin * kLanes);
      const Floats left = power_of_two((load(heights + bin * kLanes) - top) * kLog2E);
      const Floats trapezoid = (left + right) * (.5f - slope * slope * (1.f / 24));
      const auto is_flat = xsimd::abs(slope) < Floats(kFlat);
      add(2 * bin + 1, xsimd::select(is_flat, trapezoid, (right - left) / slope));
      add(2 * bin, right = left);
    }

    float for_piece[kLanes] = {}, for_place[kLanes] = {}, places[kLanes] = {};
    for (int64_t site = 0; site < count; ++site) {
      for_piece[site] = uniform_draw(blocks + 4 * (first + site));
      for_place[site] = uniform_draw(blocks + 4 * (first + site) + 2);
    }
    Floats passed(0.f), target = total * load(for_piece);
    for (int64_t piece = 1; piece < pieces; ++piece) {
      passed += xsimd::select(load(weights + piece * kLanes) > target, Floats(1.f), Floats(0.f));
    }
    uint32_t chosen[kLanes];
    store(chosen, to_words(passed));
    for (int64_t site = 0; site < count; ++site) {
      if (chosen[site] % 2) places[site] = slopes[chosen[site] / 2 * kLanes + site];
    }
    store(places, quantile_in_bin(load(places), load(for_place)));
    for (int64_t site = 0; site < count; ++site) {
      const int64_t unit = logits.first + (first + site) * bins, full = chosen[site] / 2;
      for (int64_t i = 0; i < full; i += kBits) set_from(drawn.on, unit + i, first_bits(full - i));
      if (chosen[site] % 2) drawn.fractions[unit + full] = places[site];
    }
    drawn.is_nan |= xsimd::any(xsimd::isnan(any_nan + heaviest * 0.f));
  }
}

}  // namespace rbmjax
