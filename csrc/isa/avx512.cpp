#include "../simd/avx512.h"

#include "../kernels/table.h"

const tmlp::InstructionSet tmlp::kAvx512{"avx512", kTable<float>, kTable<double>};
