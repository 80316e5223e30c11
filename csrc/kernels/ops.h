// The element-wise ops, each written once. A truth value is 1 or 0.
#pragma once

#include "../simd/math.h"
#include "common.h"

namespace tmlp {
namespace {

template <class T>
struct Ops : Math<T> {
  using V = Vec<T>;
  using Math<T>::of;

  static TMLP_INLINE V truth(typename V::Mask m) { return V::select(m, of(1), of(0)); }

  static TMLP_INLINE V copy(V a) { return a; }
  static TMLP_INLINE V sqrt(V a) { return V::sqrt(a); }
  static TMLP_INLINE V relu(V a) { return V::max(of(0), a); }
  static TMLP_INLINE V sign(V a) {
    return V::select(of(0) < a, of(1), V::select(a < of(0), of(-1), a));
  }
  static TMLP_INLINE V add(V a, V b) { return a + b; }
  static TMLP_INLINE V sub(V a, V b) { return a - b; }
  static TMLP_INLINE V mul(V a, V b) { return a * b; }
  static TMLP_INLINE V div(V a, V b) { return a / b; }
  static TMLP_INLINE V maximum(V a, V b) { return V::select(a != a, a, V::max(a, b)); }
  static TMLP_INLINE V minimum(V a, V b) { return V::select(a != a, a, V::min(a, b)); }
  static TMLP_INLINE V lt(V a, V b) { return truth(a < b); }
  static TMLP_INLINE V le(V a, V b) { return truth(a <= b); }
  static TMLP_INLINE V gt(V a, V b) { return truth(b < a); }
  static TMLP_INLINE V ge(V a, V b) { return truth(b <= a); }
  static TMLP_INLINE V eq(V a, V b) { return truth(a == b); }
  static TMLP_INLINE V ne(V a, V b) { return truth(a != b); }
  static TMLP_INLINE V both(V a, V b) { return ne(a, of(0)) & ne(b, of(0)); }
  static TMLP_INLINE V either(V a, V b) { return ne(a, of(0)) | ne(b, of(0)); }
  static TMLP_INLINE V where(V test, V a, V b) { return V::select(test != of(0), a, b); }
  // The chain rule's product: 0 wherever `upstream` is, even if `local` is infinite or NaN.
  static TMLP_INLINE V chain(V upstream, V local) {
    return where(upstream, upstream * local, of(0));
  }

  // Hot runs of the ops above, which the compiler finds by their names in the table. They round
  // after every op, as the separate ops do.
  static TMLP_INLINE V mul_add(V a, V b, V c) { return a * b + c; }
  static TMLP_INLINE V descend(V a, V b, V c) { return a - b * c; }
  static TMLP_INLINE V blend(V a, V b, V c, V d) { return a * b + c * d; }
  static TMLP_INLINE V blend_product(V a, V b, V c, V d, V e) { return a * b + c * (d * e); }
  static TMLP_INLINE V descend_scaled(V a, V b, V c, V d, V e) { return a - b * c / (sqrt(d) + e); }
  static TMLP_INLINE V gate(V a, V b, V c, V d) { return V::select(b < a, c, d); }
  static TMLP_INLINE V chain_descend(V a, V b, V c, V d) { return chain(a, descend(b, c, d)); }
  static TMLP_INLINE V chain_mul_sub(V a, V b, V c, V d) { return chain(a, b * (c - d)); }
  static TMLP_INLINE V gate_mul(V a, V b, V c, V d, V e) { return gate(a, b, c, d * e); }
  static TMLP_INLINE V chain_gate(V a, V b, V c, V d, V e) { return chain(a, gate(b, c, d, e)); }
  static TMLP_INLINE V gaussian(V a, V b, V c, V d) { return Math<T>::exp(a * (b * c)) * d; }
  static TMLP_INLINE V product_rule(V a, V b, V c, V d, V e) {
    return chain(a, b) + chain(chain(c, d), e);
  }
  static TMLP_INLINE V two_paths(V a, V b, V c, V d, V e) { return chain(a, b) + chain(c, d * e); }
  static TMLP_INLINE V project(V a, V b, V c, V d, V e) { return (a - b - c * d) * e; }
};

}  // namespace
}  // namespace tmlp
