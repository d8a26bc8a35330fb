#include "support/kernels.hpp"

#include <bit>

#if defined(__x86_64__) && !defined(MASKAHEAD_PORTABLE)
#include <immintrin.h>
#define MASKAHEAD_AVX2 __attribute__((target("avx2")))
#endif

namespace maskahead {
namespace {

template <class Logit>
void apply_plainly(Logit* logits, std::size_t begin, std::size_t end, std::span<const u32> mask, Logit fill) {
  for (; begin < end; begin += 32) {
    const u32 word = begin / 32 < mask.size() ? mask[begin / 32] : 0;
    const std::size_t count = std::min<std::size_t>(32, end - begin);
    if (word == 0) {
      std::fill_n(logits + begin, count, fill);
      continue;
    }
    for (u32 banned = ~word; banned && static_cast<std::size_t>(std::countr_zero(banned)) < count;
         banned &= banned - 1) {
      logits[begin + std::countr_zero(banned)] = fill;
    }
  }
}

#ifdef MASKAHEAD_AVX2
const bool kHasAvx2 = (__builtin_cpu_init(), __builtin_cpu_supports("avx2"));

MASKAHEAD_AVX2 void or_vectors(u32* row, const u32* bits, std::size_t num_vectors) {
  auto* to = reinterpret_cast<__m256i*>(row);
  const auto* from = reinterpret_cast<const __m256i*>(bits);
  for (std::size_t i = 0; i < num_vectors; ++i) {
    _mm256_storeu_si256(to + i, _mm256_or_si256(_mm256_loadu_si256(to + i), _mm256_loadu_si256(from + i)));
  }
}

template <class Logit>
MASKAHEAD_AVX2 void apply_vectors(Logit* logits, std::span<const u32> mask, Logit fill) {
  constexpr bool kWide = sizeof(Logit) == 4;
  constexpr unsigned kLanes = 32 / sizeof(Logit);
  const __m256i filler =
      kWide ? _mm256_set1_epi32(static_cast<int>(fill)) : _mm256_set1_epi16(static_cast<short>(fill));
  const __m256i lane_bits =
      kWide ? _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128)
            : _mm256_setr_epi16(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, -32768);
  for (const u32 word : mask) {
    auto* vector = reinterpret_cast<__m256i*>(logits);
    logits += 32;
    if (word == ~u32{0}) continue;
    for (unsigned shift = 0; shift < 32; shift += kLanes, ++vector) {
      if (word == 0) {
        _mm256_storeu_si256(vector, filler);
        continue;
      }
      const __m256i bits = kWide ? _mm256_set1_epi32(static_cast<int>(word >> shift))
                                 : _mm256_set1_epi16(static_cast<short>(word >> shift));
      const __m256i picked = _mm256_and_si256(bits, lane_bits);
      const __m256i keep =
          kWide ? _mm256_cmpeq_epi32(picked, lane_bits) : _mm256_cmpeq_epi16(picked, lane_bits);
      _mm256_storeu_si256(vector, _mm256_blendv_epi8(filler, _mm256_loadu_si256(vector), keep));
    }
  }
}
#endif

template <class Logit>
void apply(Logit* logits, std::size_t num_logits, std::span<const u32> mask, Logit fill) {
  std::size_t done = 0;
#ifdef MASKAHEAD_AVX2
  if (kHasAvx2) {
    done = 32 * std::min(mask.size(), num_logits / 32);
    apply_vectors(logits, mask.first(done / 32), fill);
  }
#endif
  apply_plainly(logits, done, num_logits, mask, fill);
}

}  // namespace

void or_into(u32* row, const u32* bits, std::size_t num_words) {
  std::size_t done = 0;
#ifdef MASKAHEAD_AVX2
  if (kHasAvx2) {
    done = num_words / 8 * 8;
    or_vectors(row, bits, done / 8);
  }
#endif
  for (; done < num_words; ++done) row[done] |= bits[done];
}

void apply_mask(u32* logits, std::size_t num_logits, std::span<const u32> mask, u32 fill) {
  apply(logits, num_logits, mask, fill);
}
void apply_mask(u16* logits, std::size_t num_logits, std::span<const u32> mask, u16 fill) {
  apply(logits, num_logits, mask, fill);
}

}  // namespace maskahead
