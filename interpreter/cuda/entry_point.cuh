/* How a kernel is declared. The build compiles every .cu file under this folder into one module, in which the loader
 * finds a kernel by its name. The tests' simulated GPU defines this macro in its own way. */
#pragma once

#ifndef ENTRY_POINT
/* The parameter stays in constant memory, even where the kernel takes its address. The bounds ask for only one block on
 * a multiprocessor, which leaves a thread all the registers that it can have. */
#define ENTRY_POINT(name, MAX_THREADS, Parameter, parameter)                                                           \
  extern "C" __global__ void __launch_bounds__(MAX_THREADS, 1) name(const __grid_constant__ Parameter parameter)
#endif
