/* The CUDA driver, which is opened at run time so that one binary works with or without it. It stays open for the life
 * of the process, and any thread may call it. */
#ifndef WEFT_RUNTIME_DEVICE_CUDA_DRIVER_H
#define WEFT_RUNTIME_DEVICE_CUDA_DRIVER_H

#include <cuda.h>

#include "support/common.h"
#include "support/library.h"
#include "support/status.h"

/* The functions that weft calls, which every driver has had since CUDA 11.8. cuda.h turns some of these names into
 * versioned ones, such as cuMemAlloc_v2, and does so alike in this list and where they are used. */
// clang-format off
#define DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuGetErrorString) \
  /* Devices. */ \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute) X(cuDeviceGetUuid) \
  X(cuDeviceGetPCIBusId) X(cuDeviceCanAccessPeer) \
  /* Contexts. */ \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) X(cuCtxPopCurrent) \
  X(cuCtxGetCurrent) X(cuCtxSetCurrent) X(cuCtxGetDevice) X(cuCtxEnablePeerAccess) X(cuCtxSynchronize) \
  /* Kernels. */ \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncGetAttribute) X(cuFuncSetAttribute) \
  X(cuLaunchKernelEx) \
  /* Memory. */ \
  X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemsetD8Async) X(cuMemcpyAsync) \
  X(cuMemHostRegister) X(cuMemHostUnregister) X(cuMemHostGetDevicePointer) \
  /* Sharing memory. */ \
  X(cuIpcGetMemHandle) X(cuIpcOpenMemHandle) X(cuIpcCloseMemHandle) X(cuMemGetAddressRange) \
  X(cuPointerGetAttribute) X(cuMemGetHandleForAddressRange) \
  /* Virtual memory. */ \
  X(cuMemGetAllocationGranularity) X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemCreate) X(cuMemRelease) \
  X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess) X(cuMemGetAccess) X(cuMemRetainAllocationHandle) \
  X(cuMemGetAllocationPropertiesFromHandle) X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle) \
  /* Streams and events. */ \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent) X(cuStreamGetCtx) \
  X(cuLaunchHostFunc) \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize) \
  /* Captures and graphs. */ \
  X(cuStreamIsCapturing) X(cuStreamBeginCapture) X(cuStreamEndCapture) \
  X(cuThreadExchangeStreamCaptureMode) X(cuGraphInstantiateWithFlags) X(cuGraphUpload) X(cuGraphLaunch) \
  X(cuGraphDestroy) X(cuGraphExecDestroy) X(cuUserObjectCreate) X(cuUserObjectRelease) X(cuGraphRetainUserObject) \
  X(cuGraphAddEventRecordNode)

#define MULTICAST_FUNCTIONS(X) \
  X(cuMulticastGetGranularity) X(cuMulticastCreate) X(cuMulticastAddDevice) X(cuMulticastBindMem) X(cuMulticastUnbind)
// clang-format on

/* A pointer to each function, under the function's own name. */
typedef struct {
  DRIVER_FUNCTIONS(LIBRARY_POINTER)

  /* These two have gained versions since, in CUDA 12.8 and 12.3. An older driver's version stands in for each. */
  __typeof__(&cuEventElapsedTime) cuEventElapsedTime;
  __typeof__(&cuStreamGetCaptureInfo) cuStreamGetCaptureInfo;

  /* Green contexts came with CUDA 12.4. With an older driver both of these are NULL. */
  __typeof__(&cuStreamGetGreenCtx) cuStreamGetGreenCtx;
  __typeof__(&cuGreenCtxGetDevResource) cuGreenCtxGetDevResource;

  /* Multicast came with CUDA 12.1. With an older driver all of these are NULL. */
  MULTICAST_FUNCTIONS(LIBRARY_POINTER)

  /* The first versions of cuGraphAddDependencies and cuGraphRemoveDependencies, which cuda.h no longer declares. */
  CUresult (*add_edges)(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t count);
  CUresult (*remove_edges)(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t count);
} cuda_driver;

/* Filled in once driver_load has succeeded, and constant from then on. */
extern cuda_driver driver;

/* Opens and initialises the driver. Only the first call tries, and later ones repeat its result. */
status driver_load(void);
/* Whether the program had opened a driver itself, which lacks a function that weft needs. */
bool driver_is_too_old_for_program(void);

/* Whether the calling thread has a current context. It neither opens nor starts the driver. */
bool driver_has_current_context(void);

/* Turns the result of a driver's function into a status. The message of a failure starts with the function's name. */
status driver_check(CUresult result, const char *function);

/* Calls a function of the driver, and gives a status. Clean-up calls `driver` directly instead, so that it leaves the
 * message of an earlier failure alone. */
#define CUDA(function, ...) driver_check(driver.function(__VA_ARGS__), #function)

#endif
