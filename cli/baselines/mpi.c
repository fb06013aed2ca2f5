/* Open MPI, whose handles are the addresses of its symbols. */
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>

#include "cli/baselines/baseline.h"
#include "cli/harness/numbers.h"
#include "support/library.h"

enum { THREAD_SERIALIZED = 2 };

typedef int (*reducing_call)(const void *input, void *output, int count, void *type, void *op, void *comm);
typedef int (*copying_call)(const void *input, int count, void *type, void *output, int same_count, void *same_type,
                            void *comm);

static struct {
  int (*Init_thread)(int *argc, char ***argv, int wanted, int *given), (*Finalize)(void);
  reducing_call Allreduce, Reduce_scatter_block;
  copying_call Allgather, Alltoall;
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

/* Gives MPI_IN_PLACE for an input that lies at its place in the output. */
static const void *input_of(const job_rank *self, const weft_call *call, bool *in_place) {
  size_t offset = call->collective == WEFT_ALLGATHER ? self->rank * call->count * type_bytes(call->type) : 0;
  *in_place = call->input == (char *)call->output + offset;
  return *in_place ? (const void *)1 : call->input; // NOLINT(performance-no-int-to-ptr): this is MPI_IN_PLACE
}

static status run(job_rank *self, const weft_call *call) {
  void *type = mpi.types[call->type];
  void *op = call->op < WEFT_AVG ? mpi.ops[call->op] : NULL;
  if (!type || !op || call->count > INT_MAX)
    return FAIL(ERROR_UNAVAILABLE, "Open MPI has no %s of %zu x %s", operator_names[call->op], call->count,
                type_names[call->type]);

  bool in_place;
  const void *input = input_of(self, call, &in_place);
  void *output = call->output;
  int count = (int)call->count;
  if (call->collective == WEFT_ALLREDUCE) return check(mpi.Allreduce(input, output, count, type, op, mpi.world));
  if (call->collective == WEFT_ALLGATHER)
    return check(mpi.Allgather(input, count, type, output, count, type, mpi.world));
  if (call->collective == WEFT_ALLTOALL) return check(mpi.Alltoall(input, count, type, output, count, type, mpi.world));
  if (call->collective == WEFT_BROADCAST && in_place)
    return check(mpi.Bcast(output, count, type, call->root, mpi.world));

  const char *input_end = (const char *)call->input + self->job->ranks * call->count * type_bytes(call->type);
  if (call->collective == WEFT_REDUCESCATTER && (char *)output >= input_end)
    return check(mpi.Reduce_scatter_block(input, output, count, type, op, mpi.world));
  return FAIL(ERROR_UNAVAILABLE, "with Open MPI, only allreduce, allgather, alltoall, broadcast in place and "
                                 "reducescatter out of place are compared");
}

const baseline mpi_baseline = {
    .symbol = "MPI_Init_thread", .backend = WEFT_BACKEND_CPU, .load = load, .join = join, .leave = leave, .run = run};
