// The vector type on 64-bit Arm. baseline.h documents the interface.
#pragma once

#include <arm_neon.h>

namespace tmlp {
namespace {

constexpr int kVectorRegisters = 32;
constexpr bool kFastTailLoads = false, kFreeTailLoads = false;

template <class T>
struct Vec;

template <>
struct Vec<float> {
  using Scalar = float;
  using Mask = uint32x4_t;
  using Tail = int;
  static constexpr int lanes = 4;
  float32x4_t raw;

  static Tail tail(int count) { return count; }
  static Vec splat(float x) { return {vdupq_n_f32(x)}; }
  static Vec load(const float* p) { return {vld1q_f32(p)}; }
  static Vec load(const float* p, Tail t) {
    if (t == lanes) return load(p);
    float32x4_t v = vld1q_lane_f32(p, vdupq_n_f32(0), 0);
    if (t > 1) v = vld1q_lane_f32(p + 1, v, 1);
    if (t > 2) v = vld1q_lane_f32(p + 2, v, 2);
    return {v};
  }
  void store(float* p) const { vst1q_f32(p, raw); }
  void store(float* p, Tail t) const {
    if (t == lanes) return store(p);
    vst1q_lane_f32(p, raw, 0);
    if (t > 1) vst1q_lane_f32(p + 1, raw, 1);
    if (t > 2) vst1q_lane_f32(p + 2, raw, 2);
  }

  uint32x4_t words() const { return vreinterpretq_u32_f32(raw); }
  static Vec of(uint32x4_t words) { return {vreinterpretq_f32_u32(words)}; }

  Vec operator+(Vec b) const { return {vaddq_f32(raw, b.raw)}; }
  Vec operator-(Vec b) const { return {vsubq_f32(raw, b.raw)}; }
  Vec operator*(Vec b) const { return {vmulq_f32(raw, b.raw)}; }
  Vec operator/(Vec b) const { return {vdivq_f32(raw, b.raw)}; }
  Vec operator&(Vec b) const { return of(vandq_u32(words(), b.words())); }
  Vec operator|(Vec b) const { return of(vorrq_u32(words(), b.words())); }
  Vec operator^(Vec b) const { return of(veorq_u32(words(), b.words())); }
  Mask operator<(Vec b) const { return vcltq_f32(raw, b.raw); }
  Mask operator<=(Vec b) const { return vcleq_f32(raw, b.raw); }
  Mask operator==(Vec b) const { return vceqq_f32(raw, b.raw); }
  Mask operator!=(Vec b) const { return vmvnq_u32(*this == b); }

  static unsigned bits(Mask m) {
    const uint32_t weights[] = {1, 2, 4, 8};
    return vaddvq_u32(vandq_u32(m, vld1q_u32(weights)));
  }
  static Vec select(Mask m, Vec a, Vec b) { return {vbslq_f32(m, a.raw, b.raw)}; }
  static Vec fma(Vec a, Vec b, Vec c) { return {vfmaq_f32(c.raw, a.raw, b.raw)}; }
  static Vec min(Vec a, Vec b) { return select(a < b, a, b); }
  static Vec max(Vec a, Vec b) { return select(b < a, a, b); }
  static Vec sqrt(Vec a) { return {vsqrtq_f32(a.raw)}; }
  Vec shift_left(int n) const { return of(vshlq_u32(words(), vdupq_n_s32(n))); }
  Vec shift_right(int n) const { return shift_left(-n); }
  static void zip(Vec a, Vec b, Vec& low, Vec& high) {
    low.raw = vzip1q_f32(a.raw, b.raw);
    high.raw = vzip2q_f32(a.raw, b.raw);
  }
};

template <>
struct Vec<double> {
  using Scalar = double;
  using Mask = uint64x2_t;
  using Tail = int;
  static constexpr int lanes = 2;
  float64x2_t raw;

  static Tail tail(int count) { return count; }
  static Vec splat(double x) { return {vdupq_n_f64(x)}; }
  static Vec load(const double* p) { return {vld1q_f64(p)}; }
  static Vec load(const double* p, Tail t) {
    return t == lanes ? load(p) : Vec{vld1q_lane_f64(p, vdupq_n_f64(0), 0)};
  }
  void store(double* p) const { vst1q_f64(p, raw); }
  void store(double* p, Tail t) const {
    if (t == lanes) return store(p);
    vst1q_lane_f64(p, raw, 0);
  }

  uint64x2_t words() const { return vreinterpretq_u64_f64(raw); }
  static Vec of(uint64x2_t words) { return {vreinterpretq_f64_u64(words)}; }

  Vec operator+(Vec b) const { return {vaddq_f64(raw, b.raw)}; }
  Vec operator-(Vec b) const { return {vsubq_f64(raw, b.raw)}; }
  Vec operator*(Vec b) const { return {vmulq_f64(raw, b.raw)}; }
  Vec operator/(Vec b) const { return {vdivq_f64(raw, b.raw)}; }
  Vec operator&(Vec b) const { return of(vandq_u64(words(), b.words())); }
  Vec operator|(Vec b) const { return of(vorrq_u64(words(), b.words())); }
  Vec operator^(Vec b) const { return of(veorq_u64(words(), b.words())); }
  Mask operator<(Vec b) const { return vcltq_f64(raw, b.raw); }
  Mask operator<=(Vec b) const { return vcleq_f64(raw, b.raw); }
  Mask operator==(Vec b) const { return vceqq_f64(raw, b.raw); }
  Mask operator!=(Vec b) const { return vceqzq_u64(*this == b); }

  static unsigned bits(Mask m) {
    return static_cast<unsigned>((vgetq_lane_u64(m, 0) & 1) | (vgetq_lane_u64(m, 1) & 2));
  }
  static Vec select(Mask m, Vec a, Vec b) { return {vbslq_f64(m, a.raw, b.raw)}; }
  static Vec fma(Vec a, Vec b, Vec c) { return {vfmaq_f64(c.raw, a.raw, b.raw)}; }
  static Vec min(Vec a, Vec b) { return select(a < b, a, b); }
  static Vec max(Vec a, Vec b) { return select(b < a, a, b); }
  static Vec sqrt(Vec a) { return {vsqrtq_f64(a.raw)}; }
  Vec shift_left(int n) const { return of(vshlq_u64(words(), vdupq_n_s64(n))); }
  Vec shift_right(int n) const { return shift_left(-n); }
  static void zip(Vec a, Vec b, Vec& low, Vec& high) {
    low.raw = vzip1q_f64(a.raw, b.raw);
    high.raw = vzip2q_f64(a.raw, b.raw);
  }
};

}  // namespace
}  // namespace tmlp
