/* How a kernel is declared. The loader finds it by its name.
 *
 * The build compiles all .cu files under this folder twice, into two modules. One has each ENTRY_POINT, and the other,
 * which is loaded only when a rank is traced, has each TRACED_ENTRY_POINT. The tests' simulated GPU defines both macros
 * in its own way. */
#pragma once

#ifndef ENTRY_POINT

/* The parameter stays in constant memory, even where the kernel takes its address. The bounds ask for only one block on
 * a multiprocessor, which leaves a thread all the registers that it can have. */
#define KERNEL_OF_THIS_MODULE(name, MAX_THREADS, Parameter, parameter)                                                 \
  extern "C" __global__ void __launch_bounds__(MAX_THREADS, 1) name(const __grid_constant__ Parameter parameter)

/* Nothing calls this function, so no code is made for it. */
#define KERNEL_OF_OTHER_MODULE(name, MAX_THREADS, Parameter, parameter)                                                \
  [[maybe_unused]] static __device__ __forceinline__ void name(const Parameter &parameter)

#ifdef TRACED_MODULE
#define ENTRY_POINT KERNEL_OF_OTHER_MODULE
#define TRACED_ENTRY_POINT KERNEL_OF_THIS_MODULE
#else
#define ENTRY_POINT KERNEL_OF_THIS_MODULE
#define TRACED_ENTRY_POINT KERNEL_OF_OTHER_MODULE
#endif

#endif
