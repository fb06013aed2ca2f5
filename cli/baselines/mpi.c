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
  (void)self, (void)context;
  int given;
  return check(mpi.Init_thread(NULL, NULL, THREAD_SERIALIZED, &given));
}

static status leave(job_rank *self, void *context) {
  (void)self, (void)context;
  return check(mpi.Finalize());
}

static status run(job_rank *self, const weft_call *c) {
  void *type = mpi.types[c->type], *op = c->op < WEFT_AVG ? mpi.ops[c->op] : NULL;
  const void *in_place = (const void *)1; // NOLINT(performance-no-int-to-ptr): this is MPI_IN_PLACE
  size_t share = c->collective == WEFT_ALLGATHER ? self->rank * c->count * type_bytes(c->type) : 0;
  const void *input = c->input == (char *)c->output + share ? in_place : c->input;
  int count = (int)c->count;
  if (!type || !op || c->count > INT_MAX)
    return FAIL(ERROR_UNAVAILABLE, "Open MPI has no %s of %zu x %s", operator_names[c->op], c->count,
                type_names[c->type]);
  if (c->collective == WEFT_ALLREDUCE) return check(mpi.Allreduce(input, c->output, count, type, op, mpi.world));
  if (c->collective == WEFT_ALLGATHER || c->collective == WEFT_ALLTOALL)
    return check((c->collective == WEFT_ALLGATHER ? mpi.Allgather : mpi.Alltoall)(input, count, type, c->output, count,
                                                                                  type, mpi.world));
  if (c->collective == WEFT_BROADCAST && input == in_place)
    return check(mpi.Bcast(c->output, count, type, c->root, mpi.world));
  const char *end = (const char *)c->input + self->job->ranks * c->count * type_bytes(c->type);
  if (c->collective == WEFT_REDUCESCATTER && (char *)c->output >= end)
    return check(mpi.Reduce_scatter_block(input, c->output, count, type, op, mpi.world));
  return FAIL(ERROR_UNAVAILABLE, "with Open MPI, only allreduce, allgather, alltoall, broadcast in place and "
                                 "reducescatter out of place are compared");
}

const baseline mpi_baseline = {"MPI_Init_thread", WEFT_BACKEND_CPU, load, join, leave, run, NULL, NULL};
