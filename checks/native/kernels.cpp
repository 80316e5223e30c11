// The kernels against plain loops in double precision, on arrays that touch a guard page.
#include <algorithm>
#include <cmath>
#include <limits>

#include "../../csrc/runtime/pool.h"
#include "support.h"

namespace tmlp {
namespace {

struct Formula {
  const char* op;
  double (*value)(double a, double b);
};

const Formula kFormulas[] = {
    {"neg", [](double a, double) { return -a; }},
    {"abs", [](double a, double) { return std::abs(a); }},
    {"sqrt", [](double a, double) { return std::sqrt(a); }},
    {"exp", [](double a, double) { return std::exp(a); }},
    {"expm1", [](double a, double) { return std::expm1(a); }},
    {"log", [](double a, double) { return std::log(a); }},
    {"log1p", [](double a, double) { return std::log1p(a); }},
    {"sin", [](double a, double) { return std::sin(a); }},
    {"cos", [](double a, double) { return std::cos(a); }},
    {"tanh", [](double a, double) { return std::tanh(a); }},
    {"sigmoid", [](double a, double) { return 1 / (1 + std::exp(-a)); }},
    {"softplus", [](double a, double) { return std::log1p(std::exp(a)); }},
    {"normal_cdf", [](double a, double) { return std::erfc(-a / std::sqrt(2.0)) / 2; }},
    {"relu", [](double a, double) { return a < 0 ? 0 : a; }},
    {"add", [](double a, double b) { return a + b; }},
    {"sub", [](double a, double b) { return a - b; }},
    {"mul", [](double a, double b) { return a * b; }},
    {"div", [](double a, double b) { return a / b; }},
    {"pow", [](double a, double b) { return std::pow(a, b); }},
    {"maximum", [](double a, double b) { return a != a || a > b ? a : b; }},
    {"minimum", [](double a, double b) { return a != a || a < b ? a : b; }},
    {"lt", [](double a, double b) -> double { return a < b; }},
    {"ne", [](double a, double b) -> double { return a != b; }},
    {"chain", [](double a, double b) { return a == 0 ? 0 : a * b; }},
};

template <class T>
class KernelTest {
 public:
  explicit KernelTest(int seed) : seed_(seed), random_(seed) {}

  void run() {
    set_num_threads(1 + seed_ % 3);
    for (const Formula& formula : kFormulas) elementwise(formula);
    for (int layouts = 0; layouts < 4; ++layouts) matmul(layouts & 1, layouts & 2);
    reductions(false);
    reductions(true);
    softmax();
  }

 private:
  // Runs the instruction. `roundings` is the error allowed, for values of 1 or more.
  template <class U, class Oracle>
  void check(const char* what, const Strided<U>& out, double roundings, Oracle oracle) {
    run_now(instruction_);
    for (Index i = 0; i < out.sizes[0]; ++i) {
      for (Index j = 0; j < out.sizes[1]; ++j) {
        const double got = out(i, j), wanted = oracle(i, j);
        const double allowed =
            roundings * std::numeric_limits<T>::epsilon() * std::max(1.0, std::abs(wanted));
        const bool right = std::isfinite(wanted)
                               ? std::abs(got - wanted) <= allowed
                               : got == wanted || (std::isnan(got) && std::isnan(wanted));
        if (!right) expect(false, what, seed_);
      }
    }
  }

  void elementwise(const Formula& formula) {
    const Index rows = random_.size(20), cols = random_.size(70);
    const Guarded<T> a(random_, rows, cols), other(random_, cols, rows), out(random_, rows, cols);
    for (Index i = 0; i < rows * cols; ++i) a.data[i] *= 8;
    for (const T special : {NAN, INFINITY, -INFINITY, 0.f}) {
      a.data[random_.below(rows * cols)] = special;
    }
    const Strided<T> b = random_.one_in(2)
                             ? other.transposed()
                             : Strided<T>(other.data, rows, cols, cols * random_.below(2));
    const Argument arguments[] = {Argument::of(a), Argument::of(b), Argument::of(out)};
    const Statement statement = statement_of(formula.op, 2, 0, 1);
    build_elementwise(instruction_, arguments[0].array.dtype, {rows, cols},
                      {arguments, 3, &statement, 1});
    check(formula.op, out, 8, [&](Index i, Index j) { return formula.value(a(i, j), b(i, j)); });
  }

  void matmul(bool transpose_a, bool transpose_b) {
    const Index m = random_.size(40), k = random_.size(500), n = random_.size(70);
    const Guarded<T> left(random_, transpose_a ? k : m, transpose_a ? m : k);
    const Guarded<T> right(random_, transpose_b ? n : k, transpose_b ? k : n);
    const Guarded<T> bias(random_, 1, n), out(random_, m, n);
    const Strided<T> a = left.transposed(transpose_a);
    const Strided<T> b = right.transposed(transpose_b);
    const auto product = [&](Index i, Index j) {
      double sum = 0;
      for (Index d = 0; d < k; ++d) sum += double{a(i, d)} * b(d, j);
      return sum;
    };
    if (random_.one_in(2)) {
      build_matmul(instruction_, a, b, Argument::of(out));
      return check("matmul", out, k, product);
    }
    const Argument arguments[] = {
        {Place::kProduct}, Argument::of(bias), {Place::kRegister}, Argument::of(out)};
    const Statement statements[] = {statement_of("add", 2, 0, 1), statement_of("relu", 3, 2)};
    build_matmul(instruction_, a, b, {Place::kProduct}, {arguments, 4, statements, 2});
    check("relu(a @ b + bias)", out, k + 1,
          [&](Index i, Index j) { return std::max(0.0, product(i, j) + bias(0, j)); });
  }

  void reductions(bool by_column) {
    const Guarded<T> values(random_, random_.size(90), random_.size(90));
    const Strided<T> x = values.transposed(by_column);
    const Index rows = x.sizes[0], cols = x.sizes[1];
    const Guarded<T> out(random_, rows, 1);
    const auto argmax = [&](Index i, Index) {
      Index best = 0;
      for (Index j = 0; j < cols; ++j) best = x(i, j) > x(i, best) ? j : best;
      return best;
    };
    if (!can_reduce(Reduction::kSum, x)) return;
    build_reduce(instruction_, Reduction::kSum, x, out.first_column());
    check("sum", out, cols, [&](Index i, Index) {
      double sum = 0;
      for (Index j = 0; j < cols; ++j) sum += x(i, j);
      return sum;
    });
    build_reduce(instruction_, Reduction::kMax, x, out.first_column());
    check("max", out, 0, [&](Index i, Index) { return x(i, argmax(i, 0)); });
    if (by_column) return;
    const Guarded<int64_t> positions(random_, rows, 1);
    build_reduce(instruction_, Reduction::kArgmax, x, positions.first_column());
    check("argmax", positions, 0, argmax);
  }

  void softmax() {
    const Index rows = random_.size(50), classes = random_.size(40);
    const Guarded<T> x(random_, rows, classes), out(random_, rows, classes), loss(random_, rows, 1);
    const Guarded<int64_t> labels(random_, rows, 1);
    for (Index i = 0; i < rows; ++i) labels(i, 0) = random_.below(classes);
    const auto probability = [&](Index i, Index j) {
      double sum = 0;
      for (Index c = 0; c < classes; ++c) sum += std::exp(double{x(i, c)} - x(i, j));
      return 1 / sum;
    };
    build_softmax(instruction_, x,
                  {Argument::of(labels.first_column()), Argument::of(out), Argument{},
                   Argument::of(loss.first_column())});
    check("softmax", out, 8, probability);
    check("cross-entropy", loss, 8,
          [&](Index i, Index) { return -std::log(probability(i, labels(i, 0))); });
  }

  const int seed_;
  Random random_;
  Instruction instruction_;
};

}  // namespace

void test_kernels(int seed) {
  KernelTest<float>(seed).run();
  KernelTest<double>(seed).run();
}

}  // namespace tmlp
