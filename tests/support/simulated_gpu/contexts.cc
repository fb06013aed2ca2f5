/* The driver's contexts: the primary one of each GPU, and green ones, which have some of its multiprocessors. */
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "tests/support/simulated_gpu/driver.h"

/* A green context's two handles are the same address here. */
struct CUgreenCtx_st : CUctx_st {};

struct CUdevResourceDesc_st {
  unsigned multiprocessors;
};

namespace {

/* As on an H100, a GPU is divided in steps of this many multiprocessors. */
enum { PARTITION_STEP = 8 };

CUctx_st primary_contexts[MAX_GPUS];
thread_local std::vector<CUcontext> contexts;

CUdevResource resource_of(unsigned multiprocessors) {
  CUdevResource resource = {};
  resource.type = CU_DEV_RESOURCE_TYPE_SM;
  resource.sm.smCount = multiprocessors;
  return resource;
}

} // namespace

CUcontext current_context() { return contexts.empty() ? nullptr : contexts.back(); }
int current_gpu() { return current_context() ? current_context()->gpu.load() : -1; }

void claim_multiprocessors(CUcontext context, const char *kernel, unsigned blocks) {
  unsigned resident = context->resident_blocks += blocks;
  if (!context->green_multiprocessors || resident <= context->green_multiprocessors) return;

  fprintf(stderr, "%s: %u blocks cannot be resident on %u multiprocessors\n", kernel, resident,
          context->green_multiprocessors);
  abort();
}

void release_multiprocessors(CUcontext context, unsigned blocks) { context->resident_blocks -= blocks; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice gpu) {
  if (gpu >= MAX_GPUS) return CUDA_ERROR_INVALID_DEVICE;
  *context = &primary_contexts[gpu];
  (*context)->gpu = gpu;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { return contexts.push_back(context), CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = current_context(), CUDA_SUCCESS; }

CUresult cuCtxGetDevice(CUdevice *gpu) {
  return (*gpu = current_gpu()) < 0 ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  NEEDS_CONTEXT;
  *context = contexts.back();
  contexts.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  if (!contexts.empty()) contexts.pop_back();
  return cuCtxPushCurrent(context);
}

CUresult cuCtxSynchronize() {
  NEEDS_CONTEXT;
  await_all_streams();
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext, unsigned) {
  NEEDS_CONTEXT;
  return getenv("WEFT_TEST_NO_PEERS") ? CUDA_ERROR_PEER_ACCESS_UNSUPPORTED : CUDA_SUCCESS;
}

CUresult cuDeviceGetDevResource(CUdevice, CUdevResource *resource, CUdevResourceType) {
  return *resource = resource_of(MULTIPROCESSORS), CUDA_SUCCESS;
}

CUresult cuDevSmResourceSplitByCount(CUdevResource *groups, unsigned *count, const CUdevResource *whole,
                                     CUdevResource *remainder, unsigned, unsigned least) {
  if (!groups || !least || least > whole->sm.smCount) return CUDA_ERROR_INVALID_VALUE;

  const unsigned size = round_up(least, PARTITION_STEP);
  *count = min_u32(*count, whole->sm.smCount / size);
  for (unsigned i = 0; i < *count; i++) groups[i] = resource_of(size);
  if (remainder) *remainder = resource_of(whole->sm.smCount - *count * size);
  return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *description, CUdevResource *resources, unsigned count) {
  *description = new CUdevResourceDesc_st();
  for (unsigned i = 0; i < count; i++) (*description)->multiprocessors += resources[i].sm.smCount;
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc description, CUdevice gpu, unsigned flags) {
  if (flags != CU_GREEN_CTX_DEFAULT_STREAM) return CUDA_ERROR_INVALID_VALUE;
  *green = new CUgreenCtx_st();
  (*green)->gpu = gpu;
  (*green)->green_multiprocessors = description->multiprocessors;
  return CUDA_SUCCESS;
}

/* The context stays in memory, so that a later use of one of its streams can be refused. */
CUresult cuGreenCtxDestroy(CUgreenCtx green) { return green->is_destroyed = true, CUDA_SUCCESS; }

CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green) { return *context = green, CUDA_SUCCESS; }

CUresult cuGreenCtxGetDevResource(CUgreenCtx green, CUdevResource *resource, CUdevResourceType) {
  return *resource = resource_of(green->green_multiprocessors), CUDA_SUCCESS;
}

CUresult cuGreenCtxStreamCreate(CUstream *stream, CUgreenCtx green, unsigned flags, int) {
  if (flags != CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
  return *stream = create_stream(green), CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
  return (*context = context_of(stream)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *green) {
  CUcontext context = context_of(stream);
  if (!context) return CUDA_ERROR_INVALID_CONTEXT;
  return *green = context->green_multiprocessors ? static_cast<CUgreenCtx>(context) : nullptr, CUDA_SUCCESS;
}
