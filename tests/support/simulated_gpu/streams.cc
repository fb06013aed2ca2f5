/* The driver's streams, events, graphs and launches. A stream is a thread. A graph runs its work in the order in which
 * that was captured. */
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <future>
#include <set>
#include <utility>
#include <vector>

#include "support/clock.h"
#include "tests/support/simulated_gpu/driver.h"
#include "tests/support/simulated_gpu/grid.h"

using work = std::function<void()>;
using moment = std::shared_future<uint64_t>;

struct CUuserObject_st {
  std::shared_ptr<void> object;
};

/* A node's handle is the number of nodes up to and including it. */
struct event_record {
  CUevent event;
  CUgraphNode follows;
};

struct CUgraph_st {
  std::vector<work> nodes;
  CUgraphNode latest;
  std::vector<CUevent> awaited; /* by each launch, before all its nodes */
  std::vector<event_record> records;
  std::vector<std::shared_ptr<void>> objects;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUevent_st {
  moment reached;
  uint64_t capture;
};

struct CUstream_st {
  CUcontext context;
  std::deque<work> queue;
  std::condition_variable changed;
  uint64_t capture;
  CUgraph graph;
  bool closing;
};

namespace {

std::mutex &lock = *new std::mutex;
auto &streams = *new std::set<CUstream>;
uint64_t last_capture;

void serve(CUstream s) {
  for (std::unique_lock held(lock);;) {
    s->changed.wait(held, [&] { return s->closing || !s->queue.empty(); });
    if (s->queue.empty()) break;
    work next = std::move(s->queue.front());
    s->queue.pop_front();
    held.unlock();
    std::exchange(next, nullptr)();
    held.lock();
  }
  delete s;
}

bool is_default(CUstream s) { return (uintptr_t)s <= (uintptr_t)CU_STREAM_PER_THREAD; }

CUstream real(CUstream s) {
  static std::mutex making;
  if (!is_default(s)) return s;

  CUcontext context = current_context();
  if (!context) fprintf(stderr, "a default stream was used without a context\n"), abort();
  std::lock_guard held(making);
  if (!context->default_stream) context->default_stream = create_stream(context);
  return context->default_stream;
}

void push(CUstream s, work next) {
  s->queue.push_back(std::move(next));
  s->changed.notify_one();
}

CUresult submit(CUstream s, work next) {
  s = real(s);
  if (s->context->is_destroyed) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  std::lock_guard held(lock);
  s->graph ? s->graph->nodes.push_back(std::move(next)) : push(s, std::move(next));
  return CUDA_SUCCESS;
}

moment mark(CUstream s) {
  auto reached = std::make_shared<std::promise<uint64_t>>();
  push(s, [reached] { reached->set_value(clock_ns()); });
  return reached->get_future();
}

} // namespace

void await_all_streams() {
  std::vector<moment> ends;
  std::unique_lock held(lock);
  for (CUstream s : streams) ends.push_back(mark(s));
  held.unlock();
  for (const moment &end : ends) end.wait();
}

CUstream create_stream(CUcontext context) {
  CUstream s = new CUstream_st{context};
  std::lock_guard held(lock);
  streams.insert(s);
  std::thread(serve, s).detach();
  return s;
}

CUcontext context_of(CUstream s) { return is_default(s) ? current_context() : s->context; }

CUresult cuStreamCreate(CUstream *s, unsigned) {
  NEEDS_CONTEXT;
  return *s = create_stream(current_context()), CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream s) {
  std::lock_guard held(lock);
  streams.erase(s);
  s->closing = true;
  s->changed.notify_one();
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream s) {
  CUevent_st end = {};
  cuEventRecord(&end, s);
  return cuEventSynchronize(&end);
}

CUresult cuLaunchHostFunc(CUstream s, CUhostFn function, void *argument) {
  NEEDS_CONTEXT;
  return submit(s, [=] { function(argument); });
}

CUresult cuEventCreate(CUevent *event, unsigned) {
  NEEDS_CONTEXT;
  return *event = new CUevent_st(), CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) { return delete event, CUDA_SUCCESS; }

CUresult cuEventRecord(CUevent event, CUstream s) {
  s = real(s);
  std::lock_guard held(lock);
  *event = {s->capture ? moment() : mark(s), s->capture};
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  if (event->capture) return CUDA_ERROR_CAPTURED_EVENT;
  if (event->reached.valid()) event->reached.wait();
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  if (event->capture) return CUDA_ERROR_CAPTURED_EVENT;
  bool is_done =
      !event->reached.valid() || event->reached.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  return is_done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

/* Like a real driver, this one also has the older versions of two functions. A test hides the newer ones, so nothing
 * here may call those. */
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return *milliseconds = (end->reached.get() - start->reached.get()) / 1e6, CUDA_SUCCESS;
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime(milliseconds, start, end);
}

/* A wait may draw a stream into a capture that is under way, and may cross no other border of one. */
CUresult cuStreamWaitEvent(CUstream s, CUevent event, unsigned flags) {
  s = real(s);
  std::lock_guard held(lock);
  if (flags == CU_EVENT_WAIT_EXTERNAL) {
    if (!s->graph) return CUDA_ERROR_INVALID_VALUE;
    s->graph->awaited.push_back(event);
    return CUDA_SUCCESS;
  }

  for (CUstream other : streams)
    if (!s->capture && event->capture && other->capture == event->capture)
      s->capture = other->capture, s->graph = other->graph;
  if (s->capture != event->capture) return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
  if (event->reached.valid()) push(s, [reached = event->reached] { reached.wait(); });
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream s, CUstreamCaptureMode) {
  std::lock_guard held(lock);
  s->capture = ++last_capture;
  s->graph = new CUgraph_st();
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream s, CUgraph *graph) {
  std::lock_guard held(lock);
  *graph = s->graph;
  for (CUstream each : streams)
    if (each->graph == *graph) each->graph = nullptr, each->capture = 0;
  return CUDA_SUCCESS;
}

extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream s, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                              const CUgraphNode **dependencies, size_t *count) {
  s = real(s);
  *status = s->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  if (id) *id = s->capture;
  if (graph) *graph = s->graph;
  if (dependencies && s->graph) {
    s->graph->latest = (CUgraphNode)s->graph->nodes.size();
    *dependencies = &s->graph->latest;
    *count = s->graph->latest ? 1 : 0;
  }
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo(CUstream s, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                const CUgraphNode **dependencies, const CUgraphEdgeData **, size_t *count) {
  return cuStreamGetCaptureInfo_v2(s, status, id, graph, dependencies, count);
}

CUresult cuStreamIsCapturing(CUstream s, CUstreamCaptureStatus *status) {
  return cuStreamGetCaptureInfo_v2(s, status, nullptr, nullptr, nullptr, nullptr);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *) { return CUDA_SUCCESS; }

CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long) {
  return *ready = new CUgraphExec_st{*graph}, CUDA_SUCCESS;
}

/* A record's handle is its place among the graph's records, plus one. */
CUresult cuGraphAddEventRecordNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *follows, size_t,
                                   CUevent event) {
  graph->records.push_back({event, *follows});
  *node = (CUgraphNode)graph->records.size();
  return CUDA_SUCCESS;
}

static CUresult move_record(CUgraph graph, CUgraphNode record, CUgraphNode from, CUgraphNode to) {
  CUgraphNode &follows = graph->records.at((size_t)record - 1).follows;
  return std::exchange(follows, to) == from ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

#undef cuGraphAddDependencies
extern "C" CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t) {
  return move_record(graph, *to, nullptr, *from);
}

#undef cuGraphRemoveDependencies
extern "C" CUresult cuGraphRemoveDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t) {
  return move_record(graph, *to, *from, nullptr);
}

/* Each node holds the graph's objects until it has run. */
CUresult cuGraphLaunch(CUgraphExec ready, CUstream s) {
  for (CUevent event : ready->awaited) cuStreamWaitEvent(s, event, 0);

  for (size_t i = 0; i < ready->nodes.size(); i++) {
    submit(s, [node = ready->nodes[i], objects = ready->objects] { node(); });
    for (const event_record &record : ready->records)
      if ((size_t)record.follows == i + 1) cuEventRecord(record.event, s);
  }
  return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec, CUstream) { return CUDA_SUCCESS; }
CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec ready) { return delete ready, CUDA_SUCCESS; }

CUresult cuUserObjectCreate(CUuserObject *made, void *object, CUhostFn destroy, unsigned, unsigned) {
  return *made = new CUuserObject_st{{object, destroy}}, CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned) { return delete object, CUDA_SUCCESS; }

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned, unsigned) {
  return graph->objects.push_back(object->object), CUDA_SUCCESS;
}

/* Pages are given back rather than written, since most of an arena is never used. */
CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t size, CUstream s) {
  return submit(s, [=] {
    if (value || madvise((void *)address, size, MADV_REMOVE) != 0) memset((void *)address, value, size);
  });
}

/* Pageable memory is read during the call, or else written by its end. */
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream s) {
  NEEDS_CONTEXT;
  pass_through(freeing);
  if (!is_pageable(from) || real(s)->capture)
    submit(s, [=] { memcpy((void *)to, (void *)from, size); });
  else
    submit(s, [to, kept = std::string((char *)from, size)] { memcpy((void *)to, kept.data(), kept.size()); });
  if (!is_pageable(to)) return CUDA_SUCCESS;
  std::lock_guard others(copying_out);
  return cuStreamSynchronize(s);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) { return *module = (CUmodule)image, CUDA_SUCCESS; }
CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }
CUresult cuFuncGetAttribute(int *version, CUfunction_attribute, CUfunction) { return *version = 90, CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *kernel, CUmodule, const char *name) {
  return (*kernel = (CUfunction)find_kernel(name)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

static bool is_in_remote_domain(const CUlaunchConfig *config) {
  return std::any_of(config->attrs, config->attrs + config->numAttrs, [](const CUlaunchAttribute &attribute) {
    return attribute.id == CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN &&
           attribute.value.memSyncDomain == CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE;
  });
}

/* A real driver allows any domain that it knows. This one insists on the remote one, so every test checks that, or with
 * WEFT_TEST_DEFAULT_SYNC_DOMAIN on the default one. */
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **) {
  NEEDS_CONTEXT;
  pass_through(freeing);
  const auto *kernel = (const kernel_entry *)function;
  const extent grid = {config->gridDimX, config->gridDimY}, block = {config->blockDimX, config->blockDimY};
  if (!grid.x || !grid.y || !block.x || block.x % 32 || block.x * block.y > 512) return CUDA_ERROR_INVALID_VALUE;
  static const bool expects_remote_domain = has_sync_domains() && !getenv("WEFT_TEST_DEFAULT_SYNC_DOMAIN");
  if (is_in_remote_domain(config) != expects_remote_domain) return CUDA_ERROR_INVALID_VALUE;

  /* The blocks of a sweep do not wait for each other, and so may take turns. */
  const unsigned resident_blocks = strcmp(kernel->name, "weft_sweep") == 0 ? 1 : grid.x * grid.y;
  const CUcontext context = context_of(config->hStream);
  return submit(config->hStream, [=, parameter = std::string((char *)arguments[0], kernel->parameter_bytes)] {
    claim_multiprocessors(context, kernel->name, resident_blocks);
    run_grid(kernel, parameter.data(), grid, block);
    release_multiprocessors(context, resident_blocks);
  });
}
