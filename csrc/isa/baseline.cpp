#include "../simd/baseline.h"

#include "../kernels/table.h"

const tmlp::InstructionSet tmlp::kBaseline{"baseline", kTable<float>, kTable<double>};
