#include "../simd/avx2.h"

#include "../kernels/table.h"

const tmlp::InstructionSet tmlp::kAvx2{"avx2", kTable<float>, kTable<double>};
