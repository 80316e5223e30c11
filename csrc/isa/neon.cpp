#include "../simd/neon.h"

#include "../kernels/table.h"

const tmlp::InstructionSet tmlp::kNeon{"neon", kTable<float>, kTable<double>};
