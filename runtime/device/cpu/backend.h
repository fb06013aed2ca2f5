/* The CPU back end, which is always usable. device.h says what its functions promise. */
#ifndef WEFT_RUNTIME_DEVICE_CPU_BACKEND_H
#define WEFT_RUNTIME_DEVICE_CPU_BACKEND_H

#include "runtime/device/device.h"

extern const backend cpu_backend;

#endif
