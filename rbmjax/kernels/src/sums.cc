#include "sums.h"

namespace rbmjax {
namespace {

// A block of a tile's rows stays in the second cache while every chain draws on it. Blocks for the
// first cache are no quicker, since their loops are too short.
constexpr int64_t kRowsInABlock = (128 << 10) / (2 * kRoundedTile);
constexpr int64_t kWordsInABlock = kRowsInABlock / kBits;
constexpr int64_t kWordsInALine = 16;

// A term is a row's number times kLanes. These are those of the bits that are set in each byte.
alignas(64) constexpr auto kTermsOfAByte = [] {
  std::array<std::array<uint32_t, 8>, 256> table{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 0, count = 0; bit < 8; ++bit) {
      if (byte >> bit & 1) table[byte][count++] = bit * kLanes;
    }
  }
  return table;
}();

// A byte at a time, since a branch for each bit would be mispredicted.
XSIMD_INLINE uint32_t* list_units(Bits bits, uint32_t first, uint32_t* terms) {
  using Eight [[gnu::vector_size(32), gnu::aligned(4), gnu::may_alias]] = uint32_t;
  Eight offset = Eight{} + first * static_cast<uint32_t>(kLanes);
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i, bits >>= 8, offset += static_cast<uint32_t>(8 * kLanes)) {
    *reinterpret_cast<Eight*>(terms) =
        *reinterpret_cast<const Eight*>(&kTermsOfAByte[bits & 255]) + offset;
    terms += std::popcount(bits & 255);
  }
  return terms;
}

// `both` adds up whole words, and `high` their high halves, so the low ones need no work here.
template <int kStrips, int kSign>
XSIMD_INLINE void add_rows(const uint32_t* term, const uint32_t* end, const uint32_t* tile,
                           Words* both, Words* high) {
  for (; term != end; term += kTermsAtOnce) {
    const uint32_t* rows[kTermsAtOnce];
    unrolled<kTermsAtOnce>([&](int k) { rows[k] = tile + uint64_t{term[k]} * kStrips; });
    unrolled<kStrips>([&](int j) {
      Words sum(0);
      unrolled<kTermsAtOnce>([&](int k) { sum += load(rows[k] + j * kLanes); });
      if (kSign > 0) both[j] += sum, high[j] += sum >> 16;
      if (kSign < 0) both[j] -= sum, high[j] -= sum >> 16;
    });
  }
}

}  // namespace

void Sums::reset(const Rounded& weights, int64_t num_chains) {
  weights_ = weights, num_chains_ = num_chains, num_flips_ = 0;
  num_words_ = count_words(weights.rows);
  stride_ = padded(weights.columns) + kWordsInALine;  // or chains could share the cache's sets
  units_.assign(num_chains * (num_words_ + 1), 0);
  flips_.assign(num_chains * num_words_, 0);
  counts_on_.assign(num_chains, 0);
  sums_.assign(place(num_chains, 0), 0);
}

void Sums::move(int64_t chain, const Bits* next) {
  Bits *now = &units_[chain * (num_words_ + 1)], *flips = &flips_[chain * num_words_];
  int64_t count_on = 0, count = 0;
  for (int64_t word = 0, end = num_words_; word < end; ++word) {
    flips[word] ^= now[word] ^ next[word], now[word] = next[word];
    count_on += std::popcount(next[word]), count += std::popcount(flips[word]);
  }
  if (count_on < count) {  // it is shorter to sum afresh
    std::copy_n(next, num_words_, flips);
    std::fill(sums(chain, 0), sums(chain, 0) + place(1, 0), 0);
  }
  counts_on_[chain] = count_on, num_flips_ += std::min(count_on, count);
}

void Sums::catch_up() {
  list_terms();
  for (int64_t plane = 0; plane < weights_.num_planes; ++plane) {
    for (int64_t first = 0; first < weights_.columns; first += kRoundedTile) {
      with_constant<kStripsInATile>(count_strips(weights_.columns, first),
                                    [&]<int kStrips>() { add_tile<kStrips>(plane, first); });
    }
  }
  std::fill(flips_.begin(), flips_.end(), 0), num_flips_ = 0;
}

void Sums::list_terms() {
  const int64_t num_runs = divide_up(num_words_, kWordsInABlock) * num_chains_;
  uint32_t* const terms = reserve(terms_, num_flips_ + 2 * kTermsAtOnce * num_runs + kBits);
  uint32_t* term = terms;
  Run* run = reserve(runs_, num_runs);
  const auto zeros = static_cast<uint32_t>(weights_.rows * kLanes);
  for (int64_t first = 0; first < num_words_; first += kWordsInABlock) {
    const int64_t last = std::min(first + kWordsInABlock, num_words_);
    for (int64_t chain = 0; chain < num_chains_; ++chain) {
      const Bits *on = units(chain), *flips = &flips_[chain * num_words_];
      const auto list = [&](Bits inversion) {
        for (int64_t word = first; word < last; ++word) {
          term = list_units(flips[word] & (on[word] ^ inversion), word * kBits, term);
        }
        std::fill_n(term, kTermsAtOnce, zeros);
        term += -(term - terms) & (kTermsAtOnce - 1);
        return static_cast<uint32_t>(term - terms);
      };
      *run++ = {static_cast<uint32_t>(term - terms), list(0), list(~Bits{})};
    }
  }
}

template <int kStrips>
void Sums::add_tile(int64_t plane, int64_t first_column) {
  const int64_t rows = weights_.rows, size = plane_size(rows, weights_.columns);
  const uint32_t* tile = weights_.data + plane * size + place_of(rows, first_column);
  const uint32_t *terms = terms_.data(), *limit = weights_.data + weights_.num_planes * size;
  const Run* run = runs_.data();
  const int64_t stride = place(1, 0), num_chains = num_chains_;
  for (int64_t first = 0; first < rows; first += kRowsInABlock) {
    const int64_t count = std::min(kRowsInABlock, rows - first);
    // Where the chains will need most of the next block, each fetches a share of it.
    const uint32_t* ahead = tile + (first + count) * kStrips * kLanes;
    const int64_t share =
        num_flips_ > rows ? divide_up(count * kStrips * kLanes, num_chains * kWordsInALine) : 0;
    uint32_t* sum = sums(0, plane) + first_column;
    for (int64_t chain = 0; chain < num_chains; ++chain, ++run, sum += stride) {
      for (int64_t i = 0; i < share && ahead < limit; ++i, ahead += kWordsInALine) {
        __builtin_prefetch(ahead, 0, 2);
      }
      unrolled<divide_up(kStrips * kStrip, kWordsInALine)>(
          [&](int j) { __builtin_prefetch(sum + j * kWordsInALine); });
      Words both[kStrips], high[kStrips];
      unrolled<kStrips>([&](int j) { both[j] = high[j] = 0; });
      add_rows<kStrips, 1>(terms + run->begin, terms + run->middle, tile, both, high);
      add_rows<kStrips, -1>(terms + run->middle, terms + run->end, tile, both, high);
      const Words offset(kZero * (2 * run->middle - run->begin - run->end));
      unrolled<kStrips>([&](int j) {
        uint32_t *low_sum = sum + j * kStrip, *high_sum = low_sum + kLanes;
        store(low_sum, load(low_sum) + (both[j] - (high[j] << 16) - offset));
        store(high_sum, load(high_sum) + (high[j] - offset));
      });
    }
  }
}

void Sums::write_field(int64_t chain, float* field) const {
  for (int64_t plane = 0, length = padded(weights_.columns); plane < weights_.num_planes; ++plane) {
    const uint32_t* sum = &sums_[place(chain, plane)];
    const float* steps = steps_of(weights_, plane);
    for (int64_t i = 0; i < length; i += kLanes) {
      const Floats term = to_floats(load(sum + i)) * load(steps + i);
      store(field + i, plane ? load(field + i) + term : term);
    }
  }
}

}  // namespace rbmjax
