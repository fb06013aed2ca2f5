/* Open MPI, whose handles are the addresses of its symbols. */
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>

#include "cli/baselines/baseline.h"
#include "cli/harness/numbers.h"
#include "runtime/select/request.h"
#include "support/library.h"

enum { THREAD_SERIALIZED = 2, MESSAGE_TAG = 0 };

static void *const MPI_IN_PLACE = (void *)1; // NOLINT(performance-no-int-to-ptr): Open MPI defines it so

typedef int (*reducing_call)(const void *input, void *output, int count, void *type, void *op, void *comm);
typedef int (*copying_call)(const void *input, int count, void *type, void *output, int same_count, void *same_type,
                            void *comm);
typedef int (*rooted_call)(const void *input, int count, void *type, void *output, int same_count, void *same_type,
                           int root, void *comm);
typedef int (*message_call)(const void *buffer, int count, void *type, int peer, int tag, void *comm, void **request);

static struct {
  int (*Init_thread)(int *argc, char ***argv, int wanted, int *given), (*Finalize)(void);
  reducing_call Allreduce, Reduce_scatter_block;
  copying_call Allgather, Alltoall;
  rooted_call Gather, Scatter;
  message_call Isend, Irecv;
  int (*Waitall)(int count, void **requests, void *statuses);
  int (*Reduce)(const void *input, void *output, int count, void *type, void *op, int root, void *comm);
  int (*Bcast)(void *buffer, int count, void *type, int root, void *comm);
  void *world, *types[TYPE_COUNT], *ops[WEFT_AVG];
} mpi;

#define ENTRY(name)                                                                                                    \
  { "MPI_" #name, (void **)&mpi.name }

static status load(const char *path, const job *j, phrase *name) {
  static const library_function needed[] = {ENTRY(Init_thread),
                                            ENTRY(Finalize),
                                            ENTRY(Allreduce),
                                            ENTRY(Reduce_scatter_block),
                                            ENTRY(Allgather),
                                            ENTRY(Alltoall),
                                            ENTRY(Bcast),
                                            ENTRY(Reduce),
                                            ENTRY(Gather),
                                            ENTRY(Scatter),
                                            ENTRY(Isend),
                                            ENTRY(Irecv),
                                            ENTRY(Waitall),
                                            {"ompi_mpi_comm_world", &mpi.world},
                                            {"ompi_mpi_int8_t", &mpi.types[WEFT_I8]},
                                            {"ompi_mpi_uint8_t", &mpi.types[WEFT_U8]},
                                            {"ompi_mpi_int32_t", &mpi.types[WEFT_I32]},
                                            {"ompi_mpi_uint32_t", &mpi.types[WEFT_U32]},
                                            {"ompi_mpi_int64_t", &mpi.types[WEFT_I64]},
                                            {"ompi_mpi_uint64_t", &mpi.types[WEFT_U64]},
                                            {"ompi_mpi_float", &mpi.types[WEFT_F32]},
                                            {"ompi_mpi_double", &mpi.types[WEFT_F64]},
                                            {"ompi_mpi_op_sum", &mpi.ops[WEFT_SUM]},
                                            {"ompi_mpi_op_prod", &mpi.ops[WEFT_PROD]},
                                            {"ompi_mpi_op_max", &mpi.ops[WEFT_MAX]},
                                            {"ompi_mpi_op_min", &mpi.ops[WEFT_MIN]}};
  if (!getenv("OMPI_COMM_WORLD_SIZE") || j->local_ranks > 1)
    return FAIL(ERROR_ARGUMENT, "to compare with Open MPI, start weft by mpirun");

  /* Its components look for its symbols among the global ones. */
  (void)!dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  *name = phrase_of("open mpi");
  return library_open(path, needed, COUNT_OF(needed));
}

static status check(int error) { return error ? FAIL(ERROR_SYSTEM, "Open MPI gave error %d", error) : OK; }

static status join(job_rank *self, void *context) {
  (void)self;
  (void)context;
  int given;
  return check(mpi.Init_thread(NULL, NULL, THREAD_SERIALIZED, &given));
}

static status leave(job_rank *self, void *context) {
  (void)self;
  (void)context;
  return check(mpi.Finalize());
}

static bool has_arithmetic(weft_type type, weft_op op) { return mpi.types[type] && op < WEFT_AVG; }

/* With AVX, Open MPI 4.1 saturates sums of 8-bit integers, which should wrap. */
static bool computes_alike(collective kind, weft_type type, weft_op op) {
  bool may_saturate = collectives[kind].reduces && op == WEFT_SUM && type_bytes(type) == 1;
  return has_arithmetic(type, op) && !may_saturate;
}

/* MPI marks an in-place call by MPI_IN_PLACE in the stead of one buffer, and of a rooted call only on the root. */
static weft_call with_in_place_marked(const job_rank *self, weft_call call) {
  bool may_mark = !has_root((collective)call.collective) || (int)self->rank == call.root;
  if (!may_mark || !call_is_in_place(&call, self->rank)) return call;

  if (call.collective == WEFT_SCATTER)
    call.output = MPI_IN_PLACE;
  else
    call.input = MPI_IN_PLACE;
  return call;
}

static int run_collective(const job_rank *self, const weft_call *given) {
  weft_call call = with_in_place_marked(self, *given);
  void *type = mpi.types[call.type], *op = mpi.ops[call.op];
  int count = (int)call.count;

  switch (call.collective) {
  case WEFT_ALLREDUCE: return mpi.Allreduce(call.input, call.output, count, type, op, mpi.world);
  case WEFT_ALLGATHER: return mpi.Allgather(call.input, count, type, call.output, count, type, mpi.world);
  case WEFT_REDUCESCATTER: return mpi.Reduce_scatter_block(call.input, call.output, count, type, op, mpi.world);
  case WEFT_ALLTOALL: return mpi.Alltoall(call.input, count, type, call.output, count, type, mpi.world);
  case WEFT_BROADCAST: return mpi.Bcast(call.output, count, type, call.root, mpi.world);
  case WEFT_REDUCE: return mpi.Reduce(call.input, call.output, count, type, op, call.root, mpi.world);
  case WEFT_GATHER: return mpi.Gather(call.input, count, type, call.output, count, type, call.root, mpi.world);
  default: return mpi.Scatter(call.input, count, type, call.output, count, type, call.root, mpi.world);
  }
}

static int start_message(const weft_call *call, void **request) {
  void *type = mpi.types[call->type];
  if (call->collective == WEFT_SEND)
    return mpi.Isend(call->input, (int)call->count, type, call->peer, MESSAGE_TAG, mpi.world, request);
  return mpi.Irecv(call->output, (int)call->count, type, call->peer, MESSAGE_TAG, mpi.world, request);
}

/* MPI has no groups. Collectives run one after another, and sends and receives are all started and then awaited. */
static status run(job_rank *self, const weft_call *calls, size_t count) {
  void *requests[2 * MAX_GROUP_TRIALS];
  int request_count = 0;

  for (const weft_call *call = calls; call < calls + count; call++) {
    if (!has_arithmetic(call->type, call->op) || call->count > INT_MAX)
      return FAIL(ERROR_UNAVAILABLE, "Open MPI has no %s of %zu x %s", operator_names[call->op], call->count,
                  type_names[call->type]);

    if (call->collective == WEFT_SEND || call->collective == WEFT_RECEIVE)
      TRY(check(start_message(call, &requests[request_count++])));
    else
      TRY(check(run_collective(self, call)));
  }
  return request_count ? check(mpi.Waitall(request_count, requests, NULL)) : OK;
}

const baseline mpi_baseline = {.symbol = "MPI_Init_thread",
                               .backend = WEFT_BACKEND_CPU,
                               .load = load,
                               .join = join,
                               .leave = leave,
                               .run = run,
                               .only_in_place = COLLECTIVE_BROADCAST,
                               .only_out_of_place = COLLECTIVE_REDUCESCATTER,
                               .computes_alike = computes_alike};
