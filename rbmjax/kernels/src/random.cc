#include "random.h"

#include <cstring>

#include "kernels.h"

namespace rbmjax {
namespace {

constexpr int kStreams = 4;  // vectors at once, since each round waits for the one before
constexpr int64_t kBlocksAtOnce = kStreams * kLanes;

template <int... kRotations>
XSIMD_INLINE void threefry_rounds(Words* left, Words* right, uint32_t left_key,
                                  uint32_t right_key) {
  const auto round = [&]<int kBy>() {
    unrolled<kStreams>([&](int i) {
      left[i] += right[i];
      right[i] = left[i] ^ (right[i] << kBy | right[i] >> (32 - kBy));
    });
  };
  (round.template operator()<kRotations>(), ...);
  unrolled<kStreams>([&](int i) { left[i] += left_key, right[i] += right_key; });
}

[[gnu::flatten]] void write_blocks(const uint32_t* key, uint32_t first, int64_t count,
                                   uint32_t* words) {
  const uint32_t a = key[0], b = key[1], c = a ^ b ^ 0x1BD11BDA;
  Words counter = to_words(lane_numbers()) + (b + first);
  for (; count > 0; count -= kBlocksAtOnce) {
    Words left[kStreams], right[kStreams];
    unrolled<kStreams>([&](int i) { left[i] = a, right[i] = counter, counter += kLanes; });
    threefry_rounds<13, 15, 26, 6>(left, right, b, c + 1);
    threefry_rounds<17, 29, 16, 24>(left, right, c, a + 2);
    threefry_rounds<13, 15, 26, 6>(left, right, a, b + 3);
    threefry_rounds<17, 29, 16, 24>(left, right, b, c + 4);
    threefry_rounds<13, 15, 26, 6>(left, right, c, a + 5);
    unrolled<kStreams>([&](int i) {
      store(words, xsimd::zip_lo(left[i], right[i]));
      store(words + kLanes, xsimd::zip_hi(left[i], right[i]));
      words += 2 * kLanes;
    });
  }
}

}  // namespace

const uint32_t* Blocks::of(const uint32_t* key, int64_t first, int64_t count) {
  const bool goes_on = first >= first_ && first < end_ && std::equal(key, key + 2, key_);
  if (!goes_on || first + count > end_) {
    const int64_t kept = goes_on ? end_ - first : 0, more = round_up(count - kept, kBlocksAtOnce);
    uint32_t* words = reserve(words_, 2 * (kept + more + kLanes));
    if (kept) std::memmove(words, words + 2 * (first - first_), 2 * kept * sizeof(uint32_t));
    write_blocks(key, static_cast<uint32_t>(first + kept), more, words + 2 * kept);
    std::copy_n(key, 2, key_), first_ = first, end_ = first + kept + more;
  }
  return words_.data() + 2 * (first - first_);
}

void fold_in(const uint32_t* key, const uint32_t* numbers, int64_t count, uint32_t* keys) {
  Blocks& blocks = of_this_thread<Blocks>();
  for (int64_t i = 0; i < count; ++i) std::copy_n(blocks.of(key, numbers[i], 1), 2, keys + 2 * i);
}

void draw(const uint32_t* key, bool is_for_coins, Range indices, float* draws) {
  constexpr int64_t kDrawsAtOnce = 1024;  // so that they and their blocks stay in the cache
  Blocks& blocks = of_this_thread<Blocks>();
  const int64_t each = is_for_coins ? 4 : 1;
  for (int64_t first = indices.begin / each * each; first < indices.end; first += kDrawsAtOnce) {
    const int64_t end = std::min(first + kDrawsAtOnce, indices.end);
    const int64_t count = divide_up(end - first, each);
    const uint32_t* words = blocks.of(key, first / each, count);
    float some[kDrawsAtOnce];
    if (is_for_coins) {
      for (int64_t i = 0; i < count; ++i) {
        const auto* block = reinterpret_cast<const Quarter*>(words + 2 * i);
        unrolled<4>([&](int quarter) { some[4 * i + quarter] = coin_draw(block, quarter); });
      }
    } else {
      for (int64_t i = 0; i < count; ++i) some[i] = uniform_draw(words + 2 * i);
    }
    const int64_t begin = std::max(first, indices.begin);
    std::copy(some + (begin - first), some + (end - first), draws + begin);
  }
}

}  // namespace rbmjax
