// `_step` of training/adam.py: decay, Adam and centering's two products, in one pass.
#include "kernels.h"
#include "vectors.h"

namespace rbmjax {

void take_adam_step(const AdamStep& step, Range rows, float* up) {
  const Floats rate(step.numbers[0]), decay(step.numbers[1]), eps(step.numbers[6]);
  const Floats knee(step.numbers[7]);
  const Floats first_share(step.numbers[2]), second_share(step.numbers[3]);
  const Floats first_factor(1 / step.numbers[4]), second_factor(1 / step.numbers[5]);
  const int64_t width = step.columns;
  std::fill_n(up, width, 0.f);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float *slopes = step.gradient + row * width, *above = step.hidden_offsets;
    float *weights = step.weights + row * width, *means = step.mu + row * width;
    float* squares = step.nu + row * width;
    const Floats below(step.visible_offsets[row]);
    Floats down(0.f);
    for (int64_t j = 0; j < width; j += kLanes) {
      const int64_t left = width - j;
      const Floats weight = load_up_to(left, weights + j);
      const Floats pull = xsimd::min(xsimd::max(weight, -knee), knee);
      const Floats slope = xsimd::fma(decay, pull, load_up_to(left, slopes + j));
      const Floats mu =
          xsimd::fma(first_share, slope, (1.f - first_share) * load_up_to(left, means + j));
      const Floats nu = xsimd::fma(second_share, slope * slope,
                                   (1.f - second_share) * load_up_to(left, squares + j));
      const Floats change = -rate * first_factor * mu / (xsimd::sqrt(nu * second_factor) + eps);
      store_up_to(left, weights + j, weight + change);
      store_up_to(left, means + j, mu), store_up_to(left, squares + j, nu);
      store_up_to(left, up + j, xsimd::fma(below, change, load_up_to(left, up + j)));
      down = xsimd::fma(change, load_up_to(left, above + j), down);
    }
    step.down[row] = xsimd::reduce_add(down);
  }
}

}  // namespace rbmjax
