// The vector type on AVX2 with FMA. baseline.h documents the interface.
#pragma once

#include <immintrin.h>

namespace tmlp {
namespace {

constexpr int kVectorRegisters = 16;
constexpr bool kFastTailLoads = true, kFreeTailLoads = false;

// A window of eight words over this table has as many leading ones as a tail needs.
alignas(64) constexpr int kTailWords[16] = {-1, -1, -1, -1, -1, -1, -1, -1};

inline __m256i leading_words(int count) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(kTailWords + 8 - count));
}

template <class T>
struct Vec;

template <>
struct Vec<float> {
  using Scalar = float;
  using Mask = __m256;
  using Tail = __m256i;
  static constexpr int lanes = 8;
  __m256 raw;

  static Tail tail(int count) { return leading_words(count); }
  static Vec splat(float x) { return {_mm256_set1_ps(x)}; }
  static Vec load(const float* p) { return {_mm256_loadu_ps(p)}; }
  static Vec load(const float* p, Tail t) { return {_mm256_maskload_ps(p, t)}; }
  void store(float* p) const { _mm256_storeu_ps(p, raw); }
  void store(float* p, Tail t) const { _mm256_maskstore_ps(p, t, raw); }

  Vec operator+(Vec b) const { return {_mm256_add_ps(raw, b.raw)}; }
  Vec operator-(Vec b) const { return {_mm256_sub_ps(raw, b.raw)}; }
  Vec operator*(Vec b) const { return {_mm256_mul_ps(raw, b.raw)}; }
  Vec operator/(Vec b) const { return {_mm256_div_ps(raw, b.raw)}; }
  Vec operator&(Vec b) const { return {_mm256_and_ps(raw, b.raw)}; }
  Vec operator|(Vec b) const { return {_mm256_or_ps(raw, b.raw)}; }
  Vec operator^(Vec b) const { return {_mm256_xor_ps(raw, b.raw)}; }
  Mask operator<(Vec b) const { return _mm256_cmp_ps(raw, b.raw, _CMP_LT_OQ); }
  Mask operator<=(Vec b) const { return _mm256_cmp_ps(raw, b.raw, _CMP_LE_OQ); }
  Mask operator==(Vec b) const { return _mm256_cmp_ps(raw, b.raw, _CMP_EQ_OQ); }
  Mask operator!=(Vec b) const { return _mm256_cmp_ps(raw, b.raw, _CMP_NEQ_UQ); }

  static unsigned bits(Mask m) { return _mm256_movemask_ps(m); }
  static Vec select(Mask m, Vec a, Vec b) { return {_mm256_blendv_ps(b.raw, a.raw, m)}; }
  static Vec fma(Vec a, Vec b, Vec c) { return {_mm256_fmadd_ps(a.raw, b.raw, c.raw)}; }
  static Vec min(Vec a, Vec b) { return {_mm256_min_ps(a.raw, b.raw)}; }
  static Vec max(Vec a, Vec b) { return {_mm256_max_ps(a.raw, b.raw)}; }
  static Vec sqrt(Vec a) { return {_mm256_sqrt_ps(a.raw)}; }
  Vec shift_left(int n) const {
    return {_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(raw), n))};
  }
  Vec shift_right(int n) const {
    return {_mm256_castsi256_ps(_mm256_srli_epi32(_mm256_castps_si256(raw), n))};
  }
  static void zip(Vec a, Vec b, Vec& low, Vec& high) {
    low.raw = _mm256_unpacklo_ps(a.raw, b.raw);
    high.raw = _mm256_unpackhi_ps(a.raw, b.raw);
  }
  static void unzip_blocks(Vec a, Vec b, Vec& even, Vec& odd) {
    even.raw = _mm256_permute2f128_ps(a.raw, b.raw, 0x20);
    odd.raw = _mm256_permute2f128_ps(a.raw, b.raw, 0x31);
  }
};

template <>
struct Vec<double> {
  using Scalar = double;
  using Mask = __m256d;
  using Tail = __m256i;
  static constexpr int lanes = 4;
  __m256d raw;

  static Tail tail(int count) { return leading_words(2 * count); }
  static Vec splat(double x) { return {_mm256_set1_pd(x)}; }
  static Vec load(const double* p) { return {_mm256_loadu_pd(p)}; }
  static Vec load(const double* p, Tail t) { return {_mm256_maskload_pd(p, t)}; }
  void store(double* p) const { _mm256_storeu_pd(p, raw); }
  void store(double* p, Tail t) const { _mm256_maskstore_pd(p, t, raw); }

  Vec operator+(Vec b) const { return {_mm256_add_pd(raw, b.raw)}; }
  Vec operator-(Vec b) const { return {_mm256_sub_pd(raw, b.raw)}; }
  Vec operator*(Vec b) const { return {_mm256_mul_pd(raw, b.raw)}; }
  Vec operator/(Vec b) const { return {_mm256_div_pd(raw, b.raw)}; }
  Vec operator&(Vec b) const { return {_mm256_and_pd(raw, b.raw)}; }
  Vec operator|(Vec b) const { return {_mm256_or_pd(raw, b.raw)}; }
  Vec operator^(Vec b) const { return {_mm256_xor_pd(raw, b.raw)}; }
  Mask operator<(Vec b) const { return _mm256_cmp_pd(raw, b.raw, _CMP_LT_OQ); }
  Mask operator<=(Vec b) const { return _mm256_cmp_pd(raw, b.raw, _CMP_LE_OQ); }
  Mask operator==(Vec b) const { return _mm256_cmp_pd(raw, b.raw, _CMP_EQ_OQ); }
  Mask operator!=(Vec b) const { return _mm256_cmp_pd(raw, b.raw, _CMP_NEQ_UQ); }

  static unsigned bits(Mask m) { return _mm256_movemask_pd(m); }
  static Vec select(Mask m, Vec a, Vec b) { return {_mm256_blendv_pd(b.raw, a.raw, m)}; }
  static Vec fma(Vec a, Vec b, Vec c) { return {_mm256_fmadd_pd(a.raw, b.raw, c.raw)}; }
  static Vec min(Vec a, Vec b) { return {_mm256_min_pd(a.raw, b.raw)}; }
  static Vec max(Vec a, Vec b) { return {_mm256_max_pd(a.raw, b.raw)}; }
  static Vec sqrt(Vec a) { return {_mm256_sqrt_pd(a.raw)}; }
  Vec shift_left(int n) const {
    return {_mm256_castsi256_pd(_mm256_slli_epi64(_mm256_castpd_si256(raw), n))};
  }
  Vec shift_right(int n) const {
    return {_mm256_castsi256_pd(_mm256_srli_epi64(_mm256_castpd_si256(raw), n))};
  }
  static void zip(Vec a, Vec b, Vec& low, Vec& high) {
    low.raw = _mm256_unpacklo_pd(a.raw, b.raw);
    high.raw = _mm256_unpackhi_pd(a.raw, b.raw);
  }
  static void unzip_blocks(Vec a, Vec b, Vec& even, Vec& odd) {
    even.raw = _mm256_permute2f128_pd(a.raw, b.raw, 0x20);
    odd.raw = _mm256_permute2f128_pd(a.raw, b.raw, 0x31);
  }
};

}  // namespace
}  // namespace tmlp
