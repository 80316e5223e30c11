// The loops that the interpreter calls: one for each op, and faster ones for the hottest cases.
#pragma once

#include <utility>

#include "ops.h"

namespace tmlp {
namespace {

// An operand within one tile. A broadcast scalar is one vector, with both strides 0.
template <class T>
struct Cursor {
  T* data;
  Index row_stride, col_stride;
  // Whether a row may be stored past its end. A later load can take its value from a whole store
  // that is still under way, but must wait for a masked one.
  bool is_padded;
};

template <class V, class... Operands>
constexpr size_t arity_of(V (*)(Operands...)) {
  return sizeof...(Operands);
}

// One statement on its way through a tile, with an OperandKind for each operand.
template <class T, auto op, class Indices, OperandKind... kinds>
class Body;

template <class T, auto op, size_t... I, OperandKind... kinds>
class Body<T, op, std::index_sequence<I...>, kinds...> {
  using V = Vec<T>;

 public:
  static constexpr StatementPattern pattern(int number) { return {number, {kinds...}}; }

  TMLP_INLINE Body(const Cursor<T>* cursors, const Statement& statement)
      : out_(cursors[statement.out]),
        in_{cursors[statement.in[I]]...},
        held_{(kinds == kScalar ? V::load(in_[I].data) : V::splat(0))...} {}

  template <class Load, class Store>
  TMLP_INLINE V run(Index j, Load load, Store store, const V* earlier) const {
    const V result = op(operand<I, kinds>(j, load, earlier)...);
    out_.is_padded ? result.store(out_.data + j) : store(out_.data + j, result);
    return result;
  }

  TMLP_INLINE void next_row() {
    out_.data += out_.row_stride;
    ((in_[I].data += in_[I].row_stride), ...);
  }

 private:
  template <size_t i, OperandKind kind, class Load>
  TMLP_INLINE V operand(Index j, Load load, const V* earlier) const {
    if constexpr (kind == kAny)
      return load(in_[i].data + j * in_[i].col_stride);
    else if constexpr (kind == kArray)
      return load(in_[i].data + j);
    else if constexpr (kind == kScalar)
      return held_[i];
    else
      return earlier[kind];
  }

  Cursor<T> out_, in_[sizeof...(I)];
  V held_[sizeof...(I)];
};

template <class T, class... Bodies>
TMLP_INLINE void sweep(Index rows, Index cols, Bodies... bodies) {
  for (Index i = 0; i < rows; ++i) {
    for_each_vector<T>(cols, [&](Index j, auto load, auto store) TMLP_INLINE_LAMBDA {
      Vec<T> results[sizeof...(Bodies)] = {};
      int statement = 0;
      ((results[statement] = bodies.run(j, load, store, results), ++statement), ...);
    });
    (bodies.next_row(), ...);
  }
}

template <class T>
struct LoopTable {
  using Function = void (*)(const Cursor<T>*, const Statement*, Index rows, Index cols);
  static constexpr int kCapacity = 96;
  OpInfo ops[kCapacity] = {};
  LoopInfo loops[kCapacity] = {};
  Function functions[kCapacity] = {};  // one for each loop; the first are the ops' own
  T (*on_scalars[kCapacity])(const T* values, const Statement&) = {};  // one for each op
  int n_ops = 0, n_loops = 0;

  template <class... Bodies>
  struct Loop {
    template <size_t... S>
    static void run(const Cursor<T>* cursors, const Statement* statements, Index rows, Index cols) {
      sweep<T>(rows, cols, Bodies(cursors, statements[S])...);
    }
    template <size_t... S>
    static constexpr Function function(std::index_sequence<S...>) {
      return run<S...>;
    }
  };

  template <auto op, OperandKind... kinds>
  using On = Body<T, op, std::make_index_sequence<sizeof...(kinds)>, kinds...>;

  template <class>
  using Name = const char*;

  // A loop that runs these statements, one after another, on each vector.
  template <class... Bodies>
  constexpr void define_loop(Name<Bodies>... names) {
    loops[n_loops] = {sizeof...(Bodies), {Bodies::pattern(number_of(names))...}};
    functions[n_loops++] = Loop<Bodies...>::function(std::index_sequence_for<Bodies...>());
  }

  template <auto op>
  constexpr void define(const char* name, int cycles = 1) {
    ops[n_ops++] = {name, arity_of(op), cycles};
    define_for_any<op>(name, std::make_index_sequence<arity_of(op)>());
  }

  template <auto op, size_t... I>
  static T run_on_scalars(const T* values, const Statement& statement) {
    return first_lane(op(Vec<T>::splat(values[statement.in[I]])...));
  }

  template <auto op, size_t... I>
  constexpr void define_for_any(const char* name, std::index_sequence<I...>) {
    on_scalars[n_loops] = run_on_scalars<op, I...>;
    define_loop<On<op, (static_cast<void>(I), kAny)...>>(name);
  }

  template <auto op>
  constexpr void define_with_each_kind(const char* name) {
    define_loop<On<op, kScalar, kArray>>(name);
    define_loop<On<op, kArray, kScalar>>(name);
    define_loop<On<op, kArray, kArray>>(name);
  }

  constexpr int number_of(const char* name) const {
    for (int op = 0;; ++op) {
      int i = 0;
      while (name[i] && name[i] == ops[op].name[i]) ++i;
      if (name[i] == ops[op].name[i]) return op;
    }
  }

  constexpr LoopTable() {
    using O = Ops<T>;
    define<O::copy>("copy");
    define<O::neg>("neg");
    define<O::abs>("abs");
    define<O::sign>("sign");
    define<O::relu>("relu");
    define<O::sqrt>("sqrt", 6);
    define<O::exp>("exp", 6);
    define<O::expm1>("expm1", 8);
    define<O::log>("log", 10);
    define<O::log1p>("log1p", 14);
    define<O::sin>("sin", 8);
    define<O::cos>("cos", 8);
    define<O::tan>("tan", 20);
    define<O::erf>("erf", 22);
    define<O::floor>("floor", 2);
    define<O::tanh>("tanh", 9);
    define<O::sigmoid>("sigmoid", 8);
    define<O::softplus>("softplus", 22);
    define<O::normal_cdf>("normal_cdf", 16);
    define<O::add>("add");
    define<O::sub>("sub");
    define<O::mul>("mul");
    define<O::div>("div", 4);
    define<O::pow>("pow", 30);
    define<O::maximum>("maximum");
    define<O::minimum>("minimum");
    define<O::chain>("chain");
    define<O::lt>("lt");
    define<O::le>("le");
    define<O::gt>("gt");
    define<O::ge>("ge");
    define<O::eq>("eq");
    define<O::ne>("ne");
    define<O::both>("and");
    define<O::either>("or");
    define<O::where>("where");
    constexpr const char* kMulAdd = "add(mul(_,_),_)";
    constexpr const char* kDescend = "sub(_,mul(_,_))";
    constexpr const char* kBlend = "add(mul(_,_),mul(_,_))";
    constexpr const char* kBlendProduct = "add(mul(_,_),mul(_,mul(_,_)))";
    constexpr const char* kDescendScaled = "sub(_,div(mul(_,_),add(sqrt(_),_)))";
    constexpr const char* kGateMul = "where(gt(_,_),_,mul(_,_))";
    constexpr const char* kChainGate = "chain(_,where(gt(_,_),_,_))";
    define<O::mul_add>(kMulAdd, 2);
    define<O::descend>(kDescend, 2);
    define<O::blend>(kBlend, 2);
    define<O::blend_product>(kBlendProduct, 2);
    define<O::descend_scaled>(kDescendScaled, 6);
    define<O::gate>("where(gt(_,_),_,_)", 2);
    define<O::chain_descend>("chain(_,sub(_,mul(_,_)))", 2);
    define<O::chain_mul_sub>("chain(_,mul(_,sub(_,_)))", 2);
    define<O::gate_mul>(kGateMul, 2);
    define<O::chain_gate>(kChainGate, 2);
    define<O::gaussian>("mul(exp(mul(_,mul(_,_))),_)", 8);
    define<O::product_rule>("add(chain(_,_),chain(chain(_,_),_))", 3);
    define<O::two_paths>("add(chain(_,_),chain(_,mul(_,_)))", 3);
    define<O::project>("mul(sub(sub(_,_),mul(_,_)),_)", 3);

    // A load costs as much as the arithmetic, so these keep their scalars in registers.
    define_with_each_kind<O::add>("add");
    define_with_each_kind<O::sub>("sub");
    define_with_each_kind<O::mul>("mul");
    using MulAdd = On<O::mul_add, kScalar, kArray, kArray>;
    using Blend = On<O::blend, kScalar, kArray, kScalar, kArray>;
    using BlendProduct = On<O::blend_product, kScalar, kArray, kScalar, kArray, kArray>;
    define_loop<MulAdd>(kMulAdd);
    define_loop<On<O::descend, kArray, kScalar, kArray>>(kDescend);
    define_loop<Blend>(kBlend);
    define_loop<On<O::gate_mul, kArray, kScalar, kArray, kScalar, kArray>>(kGateMul);
    define_loop<On<O::chain_gate, kArray, kArray, kScalar, kScalar, kScalar>>(kChainGate);
    define_loop<On<O::chain, kArray, kArray>>("chain");

    // The runs of statements that optimizers make. In one loop, their loads and stores overlap with
    // their roots and divisions. Longer runs come later, and are tried first.
    define_loop<MulAdd, On<O::descend, kArray, kScalar, kFirst>>(kMulAdd, kDescend);
    define_loop<BlendProduct, On<O::descend_scaled, kArray, kScalar, kArray, kFirst, kScalar>>(
        kBlendProduct, kDescendScaled);
    define_loop<MulAdd, On<O::mul_add, kScalar, kFirst, kArray>,
                On<O::descend, kArray, kScalar, kSecond>>(kMulAdd, kMulAdd, kDescend);
    define_loop<Blend, BlendProduct,
                On<O::descend_scaled, kArray, kScalar, kFirst, kSecond, kScalar>>(
        kBlend, kBlendProduct, kDescendScaled);
    define_loop<On<O::mul, kArray, kScalar>, Blend, BlendProduct,
                On<O::descend_scaled, kFirst, kScalar, kSecond, kThird, kScalar>>(
        "mul", kBlend, kBlendProduct, kDescendScaled);
  }
};

template <class T>
constexpr LoopTable<T> kLoops;

}  // namespace
}  // namespace tmlp
