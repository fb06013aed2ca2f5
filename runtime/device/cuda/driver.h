/* The CUDA driver, opened at run time so that one binary works with or without it. */
#ifndef WEFT_RUNTIME_DEVICE_CUDA_DRIVER_H
#define WEFT_RUNTIME_DEVICE_CUDA_DRIVER_H

#include <cuda.h>

#include "support/status.h"

/* cuda.h turns some of these names into versioned ones, alike in the table and where they are used. */
// clang-format off
#define DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute) \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) X(cuCtxPopCurrent) \
  X(cuCtxEnablePeerAccess) X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute) \
  X(cuLaunchKernelEx) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemsetD8Async) X(cuMemcpyAsync) \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent) X(cuStreamIsCapturing) \
  X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuThreadExchangeStreamCaptureMode) X(cuGraphInstantiateWithFlags) \
  X(cuFuncGetAttribute) X(cuGraphUpload) X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy) \
  X(cuDeviceGetUuid) X(cuCtxGetDevice) X(cuIpcGetMemHandle) X(cuIpcOpenMemHandle) X(cuIpcCloseMemHandle) \
  X(cuMemHostRegister) X(cuMemHostUnregister) X(cuMemHostGetDevicePointer) \
  X(cuDeviceGetPCIBusId) X(cuMemGetAddressRange) X(cuPointerGetAttribute) X(cuMemGetHandleForAddressRange) \
  X(cuStreamGetCaptureInfo) X(cuUserObjectCreate) X(cuUserObjectRelease) X(cuGraphRetainUserObject) \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventElapsedTime) X(cuCtxGetCurrent) X(cuCtxSetCurrent) \
  X(cuEventSynchronize) X(cuEventQuery)
// clang-format on

#define DECLARE_POINTER(function) __typeof__ (&(function))(function);
typedef struct {
  DRIVER_FUNCTIONS(DECLARE_POINTER)
} cuda_driver;
#undef DECLARE_POINTER

/* Filled in once driver_load has succeeded. */
extern cuda_driver driver;

status driver_load(void);
status driver_check(CUresult result, const char *function);

#define CUDA(function, ...) driver_check(driver.function(__VA_ARGS__), #function)

#endif
