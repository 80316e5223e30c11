// The persistent thread pool.
#pragma once

#include "instruction.h"

namespace tmlp {

constexpr int kMaxThreads = 256;

using Task = void (*)(const void* job, int part, const Context&);

// Runs task(job, part, ...) once for each part below `parts`, and returns when all are done. Part
// p goes to the same thread each time, so its data stays in one cache. The caller runs part 0, any
// part whose thread is late, and every part if the pool is taken or the cores are oversubscribed.
// The caller must hold a KernelFloatMode.
void run_parts(Task task, const void* job, int parts, Index position = 0);

// The calling thread's scratch memory.
char* own_scratch();

void set_num_threads(int count);
int num_threads();

// The time for a flag to go to another core and back, or NaN if no other core answers.
double core_round_trip_ns();

}  // namespace tmlp
