#include "softplus.h"

#include "kernels.h"

namespace rbmjax {

float sum_softplus(const float* x, int64_t count) {
  Floats sum(0.f);
  for (int64_t first = 0; first < count; first += Softplus::kMostTerms) {
    Softplus terms;
    const int64_t end = std::min(first + Softplus::kMostTerms, count);
    int64_t i = first;
    for (; i + kLanes <= end; i += kLanes) sum += terms.add(load(x + i));
    if (i < end) sum += terms.add(load_up_to(end - i, x + i), end - i);
    sum += xsimd::log(terms.product);
  }
  return xsimd::reduce_add(sum);
}

}  // namespace rbmjax
