// One layer of each chain in a group: its fields, its draws, and its part in the log weights.
#pragma once

#include "bernoulli.h"
#include "categorical.h"
#include "piecewise.h"
#include "sums.h"

namespace rbmjax {

inline bool has_fractions(const Layer& layer) {
  return std::ranges::any_of(layer.parts, [](Part x) { return x.kind == Kind::kPiecewise; });
}

// A layer's parameters on the path between two. Neighbouring chains mostly want the same.
class Blend {
 public:
  void reset() { ends_ = nullptr; }

  const float* at(const float* ends, int64_t count, float t) {
    if (ends != ends_ || t != t_) {
      float* blend = reserve(values_, count);
      for (int64_t i = 0; i < count; ++i) blend[i] = (1 - t) * ends[i] + t * ends[count + i];
      ends_ = ends, t_ = t;
    }
    return values_.data();
  }

 private:
  const float* ends_;
  float t_;
  Array values_;
};

class Units {
 public:
  // A draw is to take no factor on the weights above `largest_t`.
  void reset(const Sweeps& sweeps, bool is_hidden, int64_t num_chains, float largest_t) {
    layer_ = is_hidden ? &sweeps.hidden : &sweeps.visible;
    const Rounded& weights = layer_->from_other;
    const int64_t size = layer_->size, length = padded(size) + kStrip;
    sums.reset(weights, num_chains);
    now_.reset(), before_.reset();
    blocks_.resize(layer_->parts.size());
    for (Array* row : {&values_, &steps_, &slacks_, &site_steps_}) row->assign(length, 0.f);
    if (weights.data) std::copy_n(steps_of(weights, weights.num_planes - 1), size, steps_.data());
    field_ = {values_.data(), steps_.data(), 0,    nullptr,  weights.rows,
              sweeps.weights, nullptr,       size, is_hidden};

    coarse_.clear();
    int64_t first = 0;
    for (const Part& part : layer_->parts) {
      // What cannot wait for a doubt is true from the start, wherever the rounding is too coarse.
      const bool must_be_true = part.kind == Kind::kPiecewise || (is_hidden && sweeps.is_annealed);
      for (int64_t i = first; i < first + part.size(); ++i) {
        if (must_be_true && !(steps_[i] < kFinestStep)) coarse_.push_back(i);
        slacks_[i] = slack_for(largest_t * margin_of_a_sum(weights.rows) * steps_[i]);
        float& largest = site_steps_[first + (i - first) / part.columns];
        largest = std::max(largest, steps_[i]);
      }
      first += part.size();
    }
  }

  // Take up a chain, whose sums have caught up. `of_fractions` may be null.
  void look_at(int64_t chain, const float* of_fractions) {
    sums.write_field(chain, values_.data());
    for (int64_t i = 0; of_fractions && i < field_.size; ++i) values_[i] += of_fractions[i];
    field_.other = sums.units(chain), field_.of_fractions = of_fractions;
    field_.margin = margin_of_a_sum(sums.count_on(chain));
    for (int64_t unit : coarse_) field_.make_true(unit);
  }

  void take_field(const float* field) {
    std::copy_n(field, field_.size, values_.data());
    field_.margin = 0;
  }

  const float* blended(const float* ends, float t) {
    return now_.at(ends, layer_->num_parameters, t);
  }

  // `keys` has a pair of words for each part.
  void sample(const float* parameters, float t, const uint32_t* keys, int64_t chain, Drawn& drawn) {
    for_parts(parameters, t, [&](const Part& part, Logits logits, int64_t index) {
      const uint32_t* key = keys + 2 * index;
      const int64_t count = part.sites, first = chain * count;
      const float *slacks = &slacks_[logits.first], *steps = &site_steps_[logits.first];
      Blocks& blocks = blocks_[index];
      if (part.kind == Kind::kBernoulli) {
        sample_bernoulli(part, logits, slacks, CoinDraws(blocks, key, first, count), drawn);
      } else if (part.kind == Kind::kPiecewise) {
        sample_piecewise(part, logits, blocks.of(key, 2 * first, 2 * count), space_, drawn);
      } else {
        sample_categorical(part, logits, steps, blocks.of(key, first, count), space_, drawn);
      }
    });
  }

  // Of the chain in hand, from ts[0] to ts[1] on the path between these ends.
  double cgf_change(const float* ends, const float* ts) {
    const float* earlier = before_.at(ends, layer_->num_parameters, ts[0]);
    double change = 0;
    for_parts(blended(ends, ts[1]), ts[1], [&](const Part& part, Logits after, int64_t) {
      const Logits before{earlier + after.first, nullptr, &field_, after.first, ts[0]};
      change += part.kind == Kind::kBernoulli
                    ? bernoulli_cgf_change(part, before, after)
                    : categorical_cgf(part, after, space_) - categorical_cgf(part, before, space_);
    });
    return change;
  }

  // How much lower a state's energy is at the second of these ends than at the first.
  float energy_gap(const float* ends, const Bits* on, const float* fractions) {
    const float* last = ends + layer_->num_parameters;
    Floats gaps(0.f);
    for (int64_t i = 0, size = layer_->size; i < size; i += kLanes) {
      const Floats x = fractions ? load(on, i) + load_up_to(size - i, fractions + i) : load(on, i);
      gaps = xsimd::fma(x, load(last + i) - load(ends + i), gaps);
    }
    float gap = xsimd::reduce_add(gaps);
    for_parts(ends, 0, [&](const Part& part, Logits logits, int64_t) {
      for (int64_t site = 0; part.kind == Kind::kPiecewise && site < part.sites; ++site) {
        const float* mass = logits.log_mass + site * count_pieces(part);
        for (int64_t bin = 0, i = logits.first + site * part.columns; bin < part.columns;
             ++bin, ++i) {
          const float x = is_set(on, i) + fractions[i];
          mass += (x > 0) + (x >= 1);
        }
        gap += mass[last - ends] - *mass;
      }
    });
    return gap;
  }

  Sums sums;  // over the other layer's units

 private:
  static constexpr float kFinestStep = 0x1p-18f;  // that of float32 itself, in a field of 32

  template <typename Visit>
  XSIMD_INLINE void for_parts(const float* parameters, float t, Visit visit) {
    int64_t first = 0, first_mass = layer_->size, index = 0;
    for (const Part& part : layer_->parts) {
      visit(part, Logits{parameters + first, parameters + first_mass, &field_, first, t}, index++);
      first += part.size();
      if (part.kind == Kind::kPiecewise) first_mass += part.sites * count_pieces(part);
    }
  }

  const Layer* layer_;
  Field field_;
  Array values_, steps_, slacks_, space_;
  Array site_steps_;  // the largest in each site of a part, from the place of its first unit on
  std::vector<int64_t> coarse_;
  std::vector<Blocks> blocks_;  // for each part
  Blend now_, before_;
};

}  // namespace rbmjax
