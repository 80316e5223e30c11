// One kernel call, as plain data. build.h makes and checks instructions, and a KernelTable runs
// them. This header is shared with the code of every instruction set, so it holds no functions:
// the linker could otherwise keep an AVX-512 copy of one and give it to everybody.
#pragma once

#include <cstddef>
#include <cstdint>

#include "part.h"

namespace tmlp {

constexpr int kCacheLine = 64;
constexpr int kMaxOuterAxes = 6;  // beyond the last two, after merging those that are contiguous
constexpr int kMaxArity = 5;
constexpr int kMaxRegisters = 24;
constexpr int kMaxOperands = 72;
constexpr int kMaxStatements = 256;
constexpr Index kScratchBytes = 16 << 20;  // most products touch a small part of it

enum class DType : uint8_t {
  kF32,
  kF64,
  kF16,
  kBool,
  kU8,
  kU16,
  kU32,
  kU64,
  kI8,
  kI16,
  kI32,
  kI64
};

// Strides count elements.
struct Matrix {
  char* data;
  Index row_stride, col_stride;
  DType dtype;
  uint8_t item_size;
};

enum class Place : uint8_t {
  kAbsent,
  kDirect,    // an array of the instruction's dtype with contiguous rows, used where it lies
  kStaged,    // any other array: loads and stores move it through a register
  kScalar,    // one element of an array, broadcast
  kColumn,    // one element for each row, which register `slot` holds as one vector a row
  kConstant,  // `value`, broadcast
  kRegister,  // tile number `slot` of the scratch memory
  kProduct,   // a matmul's result that never reaches memory
};

// The axes of an instruction, along which threads share it.
enum class Split : uint8_t { kRows, kColumns, kDepth, kOuter };

// One cache line: a small step spends much of its time reading these.
struct alignas(kCacheLine) Operand {
  Matrix matrix;
  Place place;
  uint8_t slot;
  bool written;
  // The instruction's axes that the matrix's rows and columns follow, or kOuter for none of them.
  Split row_axis, col_axis;
  double value;
  const char *begin, *end;  // the memory it spans, for the scheduler
};

constexpr int kLoad = 254, kStore = 255;

// operands[out] = op(operands[in[0]], ...). `op` is an index into KernelTable::ops, or one of the
// two above. In a finished instruction it may name a special loop, for this statement and the
// next few.
struct Statement {
  uint8_t op, out, in[kMaxArity];
  bool flat;  // if the registers are packed, its rows run as one long row
};

// A CSR matrix. Its arrays belong to the user, so kernels clamp what they read from them.
struct Csr {
  Matrix row_starts, columns, values;
  Index rows, cols, nonzeros;
  double mean_entries_per_row;
};

// Along each row. All but kCumsum give one value for the row.
enum class Reduction : uint8_t { kSum, kProd, kMax, kMin, kArgmax, kCumsum };

// Those of one operand, then those of two, then kWhere.
enum class IntegerOp : uint8_t {
  kCopy,
  kNeg,
  kAbs,
  kSign,
  kRelu,
  kAdd,
  kSub,
  kMul,
  kPow,
  kRemainder,
  kMaximum,
  kMinimum,
  kLt,
  kLe,
  kGt,
  kGe,
  kEq,
  kNe,
  kWhere
};

enum class Kernel : uint8_t {
  kElementwise,    // the statements
  kMatmul,         // a, b, product, then the operands of the statements
  kSparseMatmul,   // row numbers, b, product
  kSparseMatmulT,  // the same, with the sparse matrix transposed, then the operands of the
                   // statements
  kReduce,         // x, out
  kDot,            // x, out, y
  kAssign,         // codes, values, table
  kIntegers,       // the operands of `integer_op`, and its result
  kLookup,         // table, codes, out
  kCheck,          // x and its bounds; or logits alone, which must not be probabilities
  kAllFinite,      // x, and one boolean for each part
  kSoftmax,        // x, labels, softmax, log_softmax, cross_entropy; all but x may be absent
  kUniform,        // state, out
  kGather,         // source, out: the rows of this step, from `order` if there is one
  kScatter,        // x, sink: to the rows of this step
  kHost,
};

struct Instruction {
  Kernel kernel;
  DType dtype;
  bool b_is_finite;   // of a matmul: the program's owner says so, which spares a scan
  bool sums_columns;  // of a matmul whose `a` is one row of ones, which has a finer tree of sums
  bool writes_state;  // so it must wait for every check before it
  Reduction reduction;
  IntegerOp integer_op;
  bool tiled;      // its statements pass values to each other in L1
  bool is_scalar;  // it has one element, which its statements compute with no tiles
  bool flat;  // each array of its statements is contiguous, so that whole rows run as one long row
  size_t number;  // its place in a program
  int n_operands, n_statements, n_outer;
  Index rows, cols, depth;
  double cycles;           // a rough cost on one core
  double epilogue_cycles;  // the part of that which a matmul spends in the interpreter
  MatmulPlan plan;
  const Csr* csr;  // or else a transposed sparse product has a 1 at each of its codes
  Index codes_per_row;
  const int64_t* order;
  Index order_size, source_rows;
  Index outer_count, outer_shape[kMaxOuterAxes];
  Statement statements[kMaxStatements];
  Operand operands[kMaxOperands];
  Index outer_strides[kMaxOperands][kMaxOuterAxes];
};

// What a kernel knows of the thread and the step that run it.
struct Context {
  char* scratch;           // kScratchBytes, aligned to a cache line
  Index position;          // the first row of this step's batch
  bool* failed = nullptr;  // a check that fails sets this
};

struct OpInfo {
  const char* name;
  int arity;
  int cycles;  // for one vector
};

// Where a loop finds an operand. The results of its own earlier statements stay in vector
// registers.
enum OperandKind { kFirst, kSecond, kThird, kScalar, kArray, kAny };

struct StatementPattern {
  int op;
  OperandKind kinds[kMaxArity];
};

// A loop that was built for certain statements in a row.
struct LoopInfo {
  int n_statements;
  StatementPattern statements[4];
};

struct Caches {
  Index l1_bytes, l2_bytes;
};

// The kernels of one instruction set and one float type.
struct KernelTable {
  int lanes;
  const OpInfo* ops;
  int n_ops;
  const LoopInfo* loops;  // first one for each op, in the same order; then the special ones
  int n_loops;
  MatmulPlan (*plan_matmul)(const Instruction&, const Part&, Caches);
  void (*run)(const Instruction&, const Part&, const Context&);
  // Runs independent multiply-adds, and returns how many floating-point operations it did.
  double (*burn)(Index rounds);
};

struct InstructionSet {
  const char* name;
  KernelTable f32, f64;
};

// Each is a constant, so that loading the module runs no code of a set that the CPU lacks.
extern const InstructionSet kAvx512, kAvx2, kNeon, kBaseline;

}  // namespace tmlp
