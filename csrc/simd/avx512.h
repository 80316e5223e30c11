// The vector type on AVX-512. baseline.h documents the interface.
#pragma once

// GCC 12 takes the deliberately undefined vectors in its own header for mistakes.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#else
#include <immintrin.h>
#endif

namespace tmlp {
namespace {

constexpr int kVectorRegisters = 32;
constexpr bool kFastTailLoads = true, kFreeTailLoads = true;

template <class T>
struct Vec;

template <>
struct Vec<float> {
  using Scalar = float;
  using Mask = __mmask16;
  using Tail = __mmask16;
  static constexpr int lanes = 16;
  __m512 raw;

  static Tail tail(int count) { return static_cast<Tail>((1u << count) - 1); }
  static Vec splat(float x) { return {_mm512_set1_ps(x)}; }
  static Vec load(const float* p) { return {_mm512_loadu_ps(p)}; }
  static Vec load(const float* p, Tail t) { return {_mm512_maskz_loadu_ps(t, p)}; }
  void store(float* p) const { _mm512_storeu_ps(p, raw); }
  void store(float* p, Tail t) const { _mm512_mask_storeu_ps(p, t, raw); }

  Vec operator+(Vec b) const { return {_mm512_add_ps(raw, b.raw)}; }
  Vec operator-(Vec b) const { return {_mm512_sub_ps(raw, b.raw)}; }
  Vec operator*(Vec b) const { return {_mm512_mul_ps(raw, b.raw)}; }
  Vec operator/(Vec b) const { return {_mm512_div_ps(raw, b.raw)}; }
  Vec operator&(Vec b) const { return {_mm512_and_ps(raw, b.raw)}; }
  Vec operator|(Vec b) const { return {_mm512_or_ps(raw, b.raw)}; }
  Vec operator^(Vec b) const { return {_mm512_xor_ps(raw, b.raw)}; }
  Mask operator<(Vec b) const { return _mm512_cmp_ps_mask(raw, b.raw, _CMP_LT_OQ); }
  Mask operator<=(Vec b) const { return _mm512_cmp_ps_mask(raw, b.raw, _CMP_LE_OQ); }
  Mask operator==(Vec b) const { return _mm512_cmp_ps_mask(raw, b.raw, _CMP_EQ_OQ); }
  Mask operator!=(Vec b) const { return _mm512_cmp_ps_mask(raw, b.raw, _CMP_NEQ_UQ); }

  static unsigned bits(Mask m) { return m; }
  static Vec select(Mask m, Vec a, Vec b) { return {_mm512_mask_blend_ps(m, b.raw, a.raw)}; }
  static Vec fma(Vec a, Vec b, Vec c) { return {_mm512_fmadd_ps(a.raw, b.raw, c.raw)}; }
  static Vec min(Vec a, Vec b) { return {_mm512_min_ps(a.raw, b.raw)}; }
  static Vec max(Vec a, Vec b) { return {_mm512_max_ps(a.raw, b.raw)}; }
  static Vec sqrt(Vec a) { return {_mm512_sqrt_ps(a.raw)}; }
  static Vec ldexp(Vec a, Vec n) { return {_mm512_scalef_ps(a.raw, n.raw)}; }
  Vec shift_left(int n) const {
    return {_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(raw), n))};
  }
  Vec shift_right(int n) const {
    return {_mm512_castsi512_ps(_mm512_srli_epi32(_mm512_castps_si512(raw), n))};
  }
  static void zip(Vec a, Vec b, Vec& low, Vec& high) {
    low.raw = _mm512_unpacklo_ps(a.raw, b.raw);
    high.raw = _mm512_unpackhi_ps(a.raw, b.raw);
  }
  static void unzip_blocks(Vec a, Vec b, Vec& even, Vec& odd) {
    even.raw = _mm512_shuffle_f32x4(a.raw, b.raw, 0x88);
    odd.raw = _mm512_shuffle_f32x4(a.raw, b.raw, 0xdd);
  }
};

template <>
struct Vec<double> {
  using Scalar = double;
  using Mask = __mmask8;
  using Tail = __mmask8;
  static constexpr int lanes = 8;
  __m512d raw;

  static Tail tail(int count) { return static_cast<Tail>((1u << count) - 1); }
  static Vec splat(double x) { return {_mm512_set1_pd(x)}; }
  static Vec load(const double* p) { return {_mm512_loadu_pd(p)}; }
  static Vec load(const double* p, Tail t) { return {_mm512_maskz_loadu_pd(t, p)}; }
  void store(double* p) const { _mm512_storeu_pd(p, raw); }
  void store(double* p, Tail t) const { _mm512_mask_storeu_pd(p, t, raw); }

  Vec operator+(Vec b) const { return {_mm512_add_pd(raw, b.raw)}; }
  Vec operator-(Vec b) const { return {_mm512_sub_pd(raw, b.raw)}; }
  Vec operator*(Vec b) const { return {_mm512_mul_pd(raw, b.raw)}; }
  Vec operator/(Vec b) const { return {_mm512_div_pd(raw, b.raw)}; }
  Vec operator&(Vec b) const { return {_mm512_and_pd(raw, b.raw)}; }
  Vec operator|(Vec b) const { return {_mm512_or_pd(raw, b.raw)}; }
  Vec operator^(Vec b) const { return {_mm512_xor_pd(raw, b.raw)}; }
  Mask operator<(Vec b) const { return _mm512_cmp_pd_mask(raw, b.raw, _CMP_LT_OQ); }
  Mask operator<=(Vec b) const { return _mm512_cmp_pd_mask(raw, b.raw, _CMP_LE_OQ); }
  Mask operator==(Vec b) const { return _mm512_cmp_pd_mask(raw, b.raw, _CMP_EQ_OQ); }
  Mask operator!=(Vec b) const { return _mm512_cmp_pd_mask(raw, b.raw, _CMP_NEQ_UQ); }

  static unsigned bits(Mask m) { return m; }
  static Vec select(Mask m, Vec a, Vec b) { return {_mm512_mask_blend_pd(m, b.raw, a.raw)}; }
  static Vec fma(Vec a, Vec b, Vec c) { return {_mm512_fmadd_pd(a.raw, b.raw, c.raw)}; }
  static Vec min(Vec a, Vec b) { return {_mm512_min_pd(a.raw, b.raw)}; }
  static Vec max(Vec a, Vec b) { return {_mm512_max_pd(a.raw, b.raw)}; }
  static Vec sqrt(Vec a) { return {_mm512_sqrt_pd(a.raw)}; }
  static Vec ldexp(Vec a, Vec n) { return {_mm512_scalef_pd(a.raw, n.raw)}; }
  Vec shift_left(int n) const {
    return {_mm512_castsi512_pd(_mm512_slli_epi64(_mm512_castpd_si512(raw), n))};
  }
  Vec shift_right(int n) const {
    return {_mm512_castsi512_pd(_mm512_srli_epi64(_mm512_castpd_si512(raw), n))};
  }
  static void zip(Vec a, Vec b, Vec& low, Vec& high) {
    low.raw = _mm512_unpacklo_pd(a.raw, b.raw);
    high.raw = _mm512_unpackhi_pd(a.raw, b.raw);
  }
  static void unzip_blocks(Vec a, Vec b, Vec& even, Vec& odd) {
    even.raw = _mm512_shuffle_f64x2(a.raw, b.raw, 0x88);
    odd.raw = _mm512_shuffle_f64x2(a.raw, b.raw, 0xdd);
  }
};

}  // namespace
}  // namespace tmlp
