// The CPU and the compiler that this file is being compiled with. A universal2 build compiles each
// file for two CPUs, so only the preprocessor can tell which instruction sets apply.
#pragma once

#if defined(__x86_64__) || defined(_M_X64)
#define TMLP_X86 1
#elif defined(__aarch64__) || defined(_M_ARM64)
#define TMLP_ARM 1
#endif

// clang-cl says that it is MSVC, but it has GCC's attributes, builtins and assembly.
#if defined(_MSC_VER) && !defined(__clang__)
#define TMLP_MSVC 1
#include <intrin.h>
#pragma fp_contract(off)  // it was on before Visual Studio 2022, and has no flag there
#endif

// GCC there frees a thread_local before it runs its destructor, and misaligns vectors on the stack.
#if defined(_WIN32) && defined(__GNUC__) && !defined(__clang__)
#error "A build by GCC would crash on Windows. Use Visual Studio's Build Tools, or Clang."
#endif
