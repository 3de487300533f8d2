// Products xW that skip the zeros of x.
//
// W is copied a tile at a time to where it stays in the cache, while all the rows of x draw on it.
// A sum always takes its terms in the order of the units, by fused multiply-adds. So it does not
// depend on which rows share the work, or on whether a row counts as sparse.
#include "bits.h"
#include "tiles.h"

namespace rbmjax {
namespace {

constexpr int64_t kPair = 2 * kLanes, kTile = 4 * kPair;  // columns that the registers sum at once
constexpr int kDenseRows = 6;  // at once: with two vectors each, they fill AVX2's registers

constexpr int64_t kWordBytes = kBits * kTile * sizeof(float);
constexpr int64_t kWordsInL1 = (32 << 10) / kWordBytes, kWordsInL2 = (256 << 10) / kWordBytes;
constexpr int64_t kFewestTermsForL1 = 10;  // for each row and block; fewer do not repay a loop

struct Term {
  int32_t unit;
  float value;
};

class Product {
 public:
  void run(const Matrix& x, const Matrix& weights, Range rows, Range columns, float* product) {
    length_ = x.columns, num_words_ = count_words(length_);
    list_rows(x, rows, divide_up(columns.size(), kLanes));
    float* sums = reserve(sums_, (rows.size() + 1) * kTile);  // the last is for spare dense rows
    reserve(tile_, std::min(length_, kWordsInL2 * kBits) * kTile);
    for (int64_t first = columns.begin; first < columns.end; first += kTile) {
      const int64_t used = std::min(kTile, columns.end - first);
      with_constant<kTile / kPair>(divide_up(used, kPair), [&]<int kPairs>() {
        sum_tile<2 * kPairs>(weights, {first, first + used}, rows.size());
      });
      for (int64_t i = 0; i < rows.size(); ++i) {
        float* to = product + (rows.begin + i) * weights.columns + first;
        for (int64_t j = 0; j < used; j += kLanes) {
          store_up_to(used - j, to + j, load(sums + i * kTile + j) + load(of_zeros_ + j));
        }
      }
    }
  }

 private:
  void list_rows(const Matrix& x, Range rows, int64_t vectors) {
    sparse_rows_.clear(), dense_rows_.clear(), starts_.assign(1, 0);
    nonzero_.resize(num_words_), num_terms_ = 0;
    // Kept for all the rows, since the dense ones are read again.
    float* copies = x.is_transposed ? reserve(copies_, rows.size() * length_) : nullptr;
    for (int64_t i = 0; i < rows.size(); ++i) {
      if (copies && i % 16 == 0) {
        transpose(x.data + rows.begin + i, x.rows, copies + i * length_, length_,
                  std::min<int64_t>(16, rows.size() - i), length_);
      }
      list_row(i, copies ? copies + i * length_ : x.data + (rows.begin + i) * length_, vectors);
    }
    while (dense_rows_.size() % kDenseRows) dense_rows_.push_back({rows.size(), dense_rows_[0].x});
  }

  void list_row(int64_t index, const float* x, int64_t vectors) {
    int64_t count = 0;
    for (int64_t word = 0, first = 0; word < num_words_; ++word, first += kBits) {
      nonzero_[word] = bits_where(x + first, length_ - first, [](Floats y) { return y != 0.f; });
      count += std::popcount(nonzero_[word]);
    }
    // A term costs about 1.5 times a dense one, and listing it about six vectors more.
    if (count * (12 + 3 * vectors) > 2 * length_ * vectors)
      return dense_rows_.push_back({index, x});

    if (std::ssize(terms_) < num_terms_ + count) terms_.resize(2 * (num_terms_ + count));
    Term* term = terms_.data() + num_terms_;
    for (int64_t word = 0; word < num_words_; ++word) {
      for_each_set(nonzero_[word], [&](int bit) {
        const auto unit = static_cast<int32_t>(word * kBits + bit);
        *term++ = {unit, x[unit]};
      });
      starts_.push_back(term - terms_.data());
    }
    num_terms_ += count;
    sparse_rows_.push_back(index);
  }

  template <int kVectors>
  void sum_tile(const Matrix& weights, Range columns, int64_t num_rows) {
    const bool is_full =
        num_terms_ * kWordsInL1 >= kFewestTermsForL1 * num_words_ * std::ssize(sparse_rows_);
    const int64_t depth = is_full ? kWordsInL1 : kWordsInL2;
    std::fill_n(sums_.data(), (num_rows + 1) * kTile, 0.f);
    // Skipping a unit that is off would hide a weight that is not finite, so 0W is added to all.
    Floats of_zeros[kVectors];
    unrolled<kVectors>([&](int j) { of_zeros[j] = 0.f; });
    for (int64_t word = 0; word < num_words_; word += depth) {
      const Range words{word, std::min(word + depth, num_words_)};
      const Range units{word * kBits, std::min(words.end * kBits, length_)};
      copy_tile(weights, units, columns, kVectors * kLanes, tile_.data());
      for (int64_t i = 0; i < units.size() * kVectors * kLanes; i += kVectors * kLanes) {
        unrolled<kVectors>([&](int j) {
          of_zeros[j] = xsimd::fma(load(&tile_[i + j * kLanes]), Floats(0.f), of_zeros[j]);
        });
      }
      add_sparse<kVectors>(words);
      add_dense(units, kVectors * kLanes);
    }
    unrolled<kVectors>([&](int j) { store(of_zeros_ + j * kLanes, of_zeros[j]); });
  }

  template <int kVectors>
  void add_sparse(Range words) {
    const uint32_t* starts = starts_.data();
    const float* tile = tile_.data();
    for (int64_t index : sparse_rows_) {
      float* sum = &sums_[index * kTile];
      Floats sums[kVectors];
      unrolled<kVectors>([&](int j) { sums[j] = load(sum + j * kLanes); });
      const Term* end = terms_.data() + starts[words.end];
      for (const Term* term = terms_.data() + starts[words.begin]; term != end; ++term) {
        const float* row = tile + (term->unit - words.begin * kBits) * (kVectors * kLanes);
        const Floats value(term->value);
        unrolled<kVectors>(
            [&](int j) { sums[j] = xsimd::fma(value, load(row + j * kLanes), sums[j]); });
      }
      unrolled<kVectors>([&](int j) { store(sum + j * kLanes, sums[j]); });
      starts += num_words_;
    }
  }

  void add_dense(Range units, int64_t width) {
    for (int64_t first = 0; first < std::ssize(dense_rows_); first += kDenseRows) {
      const DenseRow* rows = &dense_rows_[first];
      for (int64_t pair = 0; pair < width; pair += kPair) {
        Floats left[kDenseRows], right[kDenseRows];
        const auto sum = [&](int i) { return &sums_[rows[i].index * kTile + pair]; };
        unrolled<kDenseRows>(
            [&](int i) { left[i] = load(sum(i)), right[i] = load(sum(i) + kLanes); });
        const float* tile = &tile_[pair];
        for (int64_t unit = units.begin; unit < units.end; ++unit, tile += width) {
          const Floats a = load(tile), b = load(tile + kLanes);
          unrolled<kDenseRows>([&](int i) {
            const Floats value(rows[i].x[unit]);
            left[i] = xsimd::fma(value, a, left[i]), right[i] = xsimd::fma(value, b, right[i]);
          });
        }
        unrolled<kDenseRows>(
            [&](int i) { store(sum(i), left[i]), store(sum(i) + kLanes, right[i]); });
      }
    }
  }

  struct DenseRow {
    int64_t index;
    const float* x;
  };

  int64_t length_, num_words_, num_terms_;
  std::vector<Bits> nonzero_;  // of the row in hand
  std::vector<int64_t> sparse_rows_;
  std::vector<DenseRow> dense_rows_;
  std::vector<Term> terms_;
  std::vector<uint32_t> starts_;  // in terms_, of each sparse row's words, and then the end
  Array copies_, tile_, sums_;
  float of_zeros_[kTile];
};

}  // namespace

void multiply(const Matrix& x, const Matrix& weights, Range rows, Range columns, float* product) {
  of_this_thread<Product>().run(x, weights, rows, columns, product);
}

}  // namespace rbmjax
