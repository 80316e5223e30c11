// Hints to the compiler and the cache. None of them changes a result.
#pragma once

#if defined(__GNUC__)
#define TMLP_INLINE inline __attribute__((always_inline))
#define TMLP_INLINE_LAMBDA __attribute__((always_inline))
#define TMLP_NOINLINE __attribute__((noinline))
#define TMLP_UNROLL _Pragma("GCC unroll 32")
#define TMLP_PREFETCH(address) __builtin_prefetch(address, 0, 2)
#else
#define TMLP_INLINE inline
#define TMLP_INLINE_LAMBDA
#define TMLP_NOINLINE
#define TMLP_UNROLL
#define TMLP_PREFETCH(address) static_cast<void>(address)
#endif

// Stops the compiler from loading a vector again for each multiply-add that uses it.
#if defined(__GNUC__) && defined(__AVX2__)
#define TMLP_KEEP_IN_REGISTER(vector) asm("" : "+v"((vector).raw))
#else
#define TMLP_KEEP_IN_REGISTER(vector) static_cast<void>(vector)
#endif

// Stops the compiler from folding a sum into each address that uses it, which takes more decoding.
#if defined(__GNUC__)
#define TMLP_KEEP_POINTER(pointer) asm("" : "+r"(pointer))
#else
#define TMLP_KEEP_POINTER(pointer) static_cast<void>(pointer)
#endif
