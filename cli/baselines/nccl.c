/* Any library with NCCL's interface, whose numbers for types and operators are weft's. */
#include <stdlib.h>

#include "cli/baselines/baseline.h"
#include "support/library.h"

enum { SYMMETRIC_WINDOW = 1 }; /* NCCL_WIN_COLL_SYMMETRIC */
/* Ranks that share a GPU divide so many blocks among them, so that all are resident together. */
enum { SHARED_BLOCKS = 128, MAX_NCCL_BLOCKS = 64 };

typedef int (*reducing_call)(const void *input, void *output, size_t count, int type, int op, void *comm, void *stream);
typedef int (*copying_call)(const void *input, void *output, size_t count, int type, void *comm, void *stream);
typedef int (*message_call)(void *buffer, size_t count, int type, int peer, void *comm, void *stream);

static struct {
  int (*GetVersion)(int *version);
  const char *(*GetErrorString)(int error);
  int (*GetUniqueId)(weft_unique_id *id);
  int (*CommInitRank)(void **comm, int ranks, weft_unique_id id, int rank);
  int (*CommAbort)(void *comm);
  int (*GroupStart)(void), (*GroupEnd)(void);
  reducing_call AllReduce, ReduceScatter, Broadcast; /* the last takes its root in place of the operator */
  copying_call AllGather;
  message_call Send, Recv;
  int (*Reduce)(const void *input, void *output, size_t count, int type, int op, int root, void *comm, void *stream);
  /* Only newer releases have these. */
  copying_call AlltoAll;
  int (*MemAlloc)(void **memory, size_t size), (*MemFree)(void *memory);
  int (*CommWindowRegister)(void *comm, void *memory, size_t size, void **window, int flags);
  int (*CommWindowDeregister)(void *comm, void *window);
} nccl;

typedef struct {
  void *comm, *window;
  char *own_memory; /* the rank's, while NCCL's registered memory stands in its place; else NULL */
} nccl_rank;

#define ENTRY(name)                                                                                                    \
  { "nccl" #name, (void **)&nccl.name }
#define NCCL(name, ...) check(nccl.name(__VA_ARGS__), #name)

static status check(int error, const char *name) {
  return error ? FAIL(ERROR_SYSTEM, "nccl%s failed: %s", name, nccl.GetErrorString(error)) : OK;
}

/* NCCL must be told where ranks share a GPU. The user's own settings stand. */
static status load(const char *path, const job *j, phrase *name) {
  static const library_function needed[] = {
      ENTRY(GetVersion), ENTRY(GetErrorString), ENTRY(GetUniqueId), ENTRY(CommInitRank),  ENTRY(CommAbort),
      ENTRY(GroupStart), ENTRY(GroupEnd),       ENTRY(AllReduce),   ENTRY(ReduceScatter), ENTRY(Broadcast),
      ENTRY(AllGather),  ENTRY(Send),           ENTRY(Recv),        ENTRY(Reduce)};
  static const library_function newer[] = {ENTRY(AlltoAll), ENTRY(MemAlloc), ENTRY(MemFree), ENTRY(CommWindowRegister),
                                           ENTRY(CommWindowDeregister)};
  uint32_t sharers = comm_peers(j->at->comm)->max_gpu_ranks;
  int version;
  if (sharers > 1) {
    setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);
    setenv("NCCL_NVLS_ENABLE", "0", 0);
    setenv("NCCL_MAX_CTAS", phrase_of("%u", min_u32(max_u32(SHARED_BLOCKS / sharers, 1), MAX_NCCL_BLOCKS)).text, 0);
  }

  TRY(library_open(path, needed, COUNT_OF(needed)));
  for (size_t i = 0; i < COUNT_OF(newer); i++) library_open(path, &newer[i], 1);
  TRY(NCCL(GetVersion, &version));
  *name = phrase_of("nccl %d.%d.%d", version / 10000, version / 100 % 100, version % 100);
  return OK;
}

static status join(job_rank *self, void *context) {
  (void)context;
  weft_unique_id own = {{0}}, all[MAX_RANKS];
  nccl_rank *state = calloc(1, sizeof *state);
  if (!state) return FAIL(ERROR_MEMORY, "out of memory for a rank");
  self->guest = state;
  if (self->rank == 0) TRY(NCCL(GetUniqueId, &own));
  TRY(job_gather(self, &own, all, sizeof own));
  return NCCL(CommInitRank, &state->comm, (int)self->job->ranks, all[0], (int)self->rank);
}

static status leave(job_rank *self, void *context) {
  (void)context;
  nccl_rank *state = self->guest;
  if (state && state->comm) nccl.CommAbort(state->comm);
  free(state);
  self->guest = NULL;
  return OK;
}

/* Runs a gather, a scatter or an alltoall as a group of sends and receives. */
static status run_as_messages(job_rank *self, const weft_call *call, void *comm) {
  const collective_shape *shape = &collectives[call->collective];
  size_t segment_bytes = call->count * type_bytes(call->type);
  bool is_root = (int)self->rank == call->root;

  TRY(check(nccl.GroupStart(), "GroupStart"));
  for (int peer = 0; peer < (int)self->job->ranks; peer++) {
    bool sends = shape->to_root ? peer == call->root : !shape->from_root || is_root;
    bool receives = shape->from_root ? peer == call->root : !shape->to_root || is_root;
    char *input = (char *)call->input + (shape->wide_input ? segment_bytes * (size_t)peer : 0);
    char *output = (char *)call->output + (shape->wide_output ? segment_bytes * (size_t)peer : 0);
    if (sends) TRY(NCCL(Send, input, call->count, (int)call->type, peer, comm, self->stream));
    if (receives) TRY(NCCL(Recv, output, call->count, (int)call->type, peer, comm, self->stream));
  }
  return check(nccl.GroupEnd(), "GroupEnd");
}

static status run_call(job_rank *self, const weft_call *call) {
  void *comm = ((nccl_rank *)self->guest)->comm, *stream = self->stream;
  int type = (int)call->type, op = (int)call->op;
  switch (call->collective) {
  case WEFT_ALLREDUCE: return NCCL(AllReduce, call->input, call->output, call->count, type, op, comm, stream);
  case WEFT_ALLGATHER: return NCCL(AllGather, call->input, call->output, call->count, type, comm, stream);
  case WEFT_REDUCESCATTER: return NCCL(ReduceScatter, call->input, call->output, call->count, type, op, comm, stream);
  case WEFT_BROADCAST: return NCCL(Broadcast, call->input, call->output, call->count, type, call->root, comm, stream);
  case WEFT_REDUCE: return NCCL(Reduce, call->input, call->output, call->count, type, op, call->root, comm, stream);
  case WEFT_SEND: return NCCL(Send, (void *)call->input, call->count, type, call->peer, comm, stream);
  case WEFT_RECEIVE: return NCCL(Recv, call->output, call->count, type, call->peer, comm, stream);
  default:
    if (call->collective != WEFT_ALLTOALL || !nccl.AlltoAll) return run_as_messages(self, call, comm);
    return NCCL(AlltoAll, call->input, call->output, call->count, type, comm, stream);
  }
}

static status run(job_rank *self, const weft_call *calls, size_t count) {
  if (count == 1) return run_call(self, calls);

  TRY(check(nccl.GroupStart(), "GroupStart"));
  for (size_t i = 0; i < count; i++) TRY(run_call(self, &calls[i]));
  return check(nccl.GroupEnd(), "GroupEnd");
}

/* A premultiplied sum would need an operator to be made for each scalar. */
static bool computes_alike(collective kind, weft_type type, weft_op op) {
  (void)kind;
  (void)type;
  return op != WEFT_PREMUL_SUM;
}

static status use_registered_memory(job_rank *self, void *context) {
  (void)context;
  nccl_rank *state = self->guest;
  void *memory;
  if (!nccl.CommWindowRegister) return FAIL(ERROR_UNAVAILABLE, "this NCCL has no windows; give --buffers plain");
  TRY(NCCL(MemAlloc, &memory, self->size));
  TRY(NCCL(CommWindowRegister, state->comm, memory, self->size, &state->window, SYMMETRIC_WINDOW));
  state->own_memory = self->memory;
  self->memory = memory;
  return OK;
}

static status restore_memory(job_rank *self, void *context) {
  (void)context;
  nccl_rank *state = self->guest;
  void *memory = self->memory;
  if (!state->own_memory) return OK;
  self->memory = state->own_memory;
  state->own_memory = NULL;

  /* No rank may still be using a window when another takes it down. */
  TRY(job_meet(self));
  TRY(NCCL(CommWindowDeregister, state->comm, state->window));
  return NCCL(MemFree, memory);
}

const baseline nccl_baseline = {.symbol = "ncclGetUniqueId",
                                .backend = WEFT_BACKEND_CUDA,
                                .load = load,
                                .join = join,
                                .leave = leave,
                                .run = run,
                                .only_out_of_place = COLLECTIVE_ALLTOALL,
                                .computes_alike = computes_alike,
                                .use_registered_memory = use_registered_memory,
                                .restore_memory = restore_memory};
