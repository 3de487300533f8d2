// What the draws of one layer of one chain read and write.
#pragma once

#include "bits.h"
#include "rounding.h"

namespace rbmjax {

// A layer's field from the rounded weights. A draw that its error could change asks for the true
// one.
struct Field {
  float* values;       // which may be read two vectors past their end
  const float* steps;  // of each unit's rounding
  float margin;        // in steps

  const Bits* other;  // the layer that it comes from
  int64_t other_size;
  const float *weights, *of_fractions;  // the field of the other's cells that are not bits, or null
  int64_t size;
  bool is_hidden;

  void make_true(int64_t unit) const {
    float sum = of_fractions ? of_fractions[unit] : 0;
    if (!is_hidden) sum += dot(other, weights + unit * other_size, other_size);
    for (int64_t word = 0; is_hidden && word < count_words(other_size); ++word) {
      for_each_set(other[word], [&](int i) { sum += weights[(word * kBits + i) * size + unit]; });
    }
    values[unit] = std::isfinite(steps[unit]) ? sum : NAN;  // as 0 times such a weight is
  }
};

// bias + t field, for the units of a part.
struct Logits {
  const float *bias, *log_mass;
  const Field* field;
  int64_t first;  // of the part's units, in the layer
  float t;

  XSIMD_INLINE Floats at(int64_t i) const {
    return xsimd::fma(Floats(t), load(field->values + first + i), load(bias + i));
  }
  float of(int64_t i) const { return std::fma(t, field->values[first + i], bias[i]); }
  float margin_of(int64_t i) const { return std::abs(t) * field->margin * field->steps[first + i]; }
  void make_true(int64_t i) const {
    if (field->margin != 0) field->make_true(first + i);
  }
};

// A layer's next state. It starts as zeros.
struct Drawn {
  Bits* on;
  float* fractions;  // the cells between 0 and 1, or null if the layer has none
  bool is_nan;
};

}  // namespace rbmjax
