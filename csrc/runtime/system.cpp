#include "system.h"

#include <algorithm>
#include <bitset>
#include <cstdio>
#include <utility>

#if defined(_WIN32)
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#else
#include <unistd.h>
#endif

namespace tmlp {

#if defined(_WIN32)

namespace {

using Record = SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX;

// Records differ in size, and lie one after another.
template <class F>
void for_each_record(LOGICAL_PROCESSOR_RELATIONSHIP kind, F f) {
  DWORD bytes = 0;
  GetLogicalProcessorInformationEx(kind, nullptr, &bytes);
  std::vector<char> records(bytes);
  if (!GetLogicalProcessorInformationEx(kind, reinterpret_cast<Record*>(records.data()), &bytes))
    return;
  for (DWORD offset = 0; offset < bytes;) {
    const Record& record = *reinterpret_cast<const Record*>(records.data() + offset);
    f(record);
    offset += record.Size;
  }
}

int threads_in_both(const GROUP_AFFINITY& a, const GROUP_AFFINITY& b) {
  return a.Group == b.Group ? static_cast<int>(std::bitset<64>(a.Mask & b.Mask).count()) : 0;
}

// A higher efficiency class means a faster core.
PROCESSOR_RELATIONSHIP fastest_core() {
  PROCESSOR_RELATIONSHIP fastest{};
  for_each_record(RelationProcessorCore, [&](const Record& core) {
    if (core.Processor.EfficiencyClass >= fastest.EfficiencyClass) fastest = core.Processor;
  });
  return fastest;
}

}  // namespace

// Those of the calling thread's processor group, which has 64 hyperthreads at most.
std::vector<Core> physical_cores() {
  GROUP_AFFINITY allowed;
  if (!GetThreadGroupAffinity(GetCurrentThread(), &allowed)) return {};
  const BYTE fastest = fastest_core().EfficiencyClass;
  std::vector<Core> cores;
  for_each_record(RelationProcessorCore, [&](const Record& core) {
    if (const int threads = threads_in_both(core.Processor.GroupMask[0], allowed))
      cores.push_back({threads, core.Processor.EfficiencyClass < fastest});
  });
  return cores;
}

Caches reported_caches() {
  const GROUP_AFFINITY core = fastest_core().GroupMask[0];
  Caches caches{0, 0};
  for_each_record(RelationCache, [&](const Record& record) {
    const CACHE_RELATIONSHIP& cache = record.Cache;
    const int own = threads_in_both(cache.GroupMask, core);
    if (own == 0 || cache.Type == CacheInstruction || cache.Level > 2) return;
    (cache.Level == 1 ? caches.l1_bytes : caches.l2_bytes) =
        Index{cache.CacheSize} * own / threads_in_both(cache.GroupMask, cache.GroupMask);
  });
  return caches;
}

bool saves_avx512_registers(bool says_so) { return says_so; }

#elif defined(__APPLE__)

namespace {

// Some have 4 bytes and some 8, and every Mac is little-endian.
Index setting(const char* name, Index otherwise = 0) {
  Index value = 0;
  size_t bytes = sizeof value;
  return sysctlbyname(name, &value, &bytes, nullptr, 0) == 0 && value > 0 ? value : otherwise;
}

}  // namespace

// Level 0 has the fastest cores. Before macOS 12 there are no levels.
std::vector<Core> physical_cores() {
  const Index count = setting("hw.physicalcpu"), fast = setting("hw.perflevel0.physicalcpu", count);
  std::vector<Core> cores;
  for (Index core = 0; core < count; ++core)
    cores.push_back({static_cast<int>(setting("hw.logicalcpu", count) / count), core >= fast});
  return cores;
}

// The names without a level describe the slowest cores. Apple's own cores share an L2 in clusters.
Caches reported_caches() {
  const Index threads = setting("hw.perflevel0.logicalcpu", 1);
  const Index cores = setting("hw.perflevel0.physicalcpu", 1);
  const Index cores_per_l2 = setting("hw.perflevel0.cpusperl2") * cores / threads;
  return {setting("hw.perflevel0.l1dcachesize", setting("hw.l1dcachesize")),
          setting("hw.perflevel0.l2cachesize", setting("hw.l2cachesize")) /
              std::max<Index>(cores_per_l2, 1)};
}

// Before 12.2, which is Darwin 21.3, a signal could clear the mask registers.
bool saves_avx512_registers(bool) {
  char release[64] = {};
  size_t bytes = sizeof release - 1;
  std::pair<int, int> darwin;
  return sysctlbyname("kern.osrelease", release, &bytes, nullptr, 0) == 0 &&
         std::sscanf(release, "%d.%d", &darwin.first, &darwin.second) == 2 &&
         darwin >= std::pair(21, 3) && setting("hw.optional.avx512f");
}

#else

std::vector<Core> physical_cores() { return {}; }

Caches reported_caches() {
#if defined(_SC_LEVEL2_CACHE_SIZE)
  return {sysconf(_SC_LEVEL1_DCACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE)};
#else
  return {0, 0};
#endif
}

bool saves_avx512_registers(bool says_so) { return says_so; }

#endif

}  // namespace tmlp
