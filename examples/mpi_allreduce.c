/* Sums an array over the processes of an MPI job on one host. MPI carries the set-up, and weft chooses the plan.
 *
 *   mpicc examples/mpi_allreduce.c -Iout/include -Lout/lib -Wl,-rpath,"$PWD/out/lib" -lweft -o mpi_allreduce
 *   mpirun -n 4 ./mpi_allreduce
 */
#include <mpi.h>
#include <stdio.h>
#include <weft.h>

enum { COUNT = 1000 };

static void require(weft_status status) {
  if (status == WEFT_OK) return;
  fprintf(stderr, "%s\n", weft_last_error());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static int allgather(void *context, const void *own, void *all, size_t size) {
  (void)context;
  return MPI_Allgather(own, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
  int rank, ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  weft_comm *comm;
  weft_comm_options options = {.size = sizeof options, .backend = WEFT_BACKEND_CPU};
  require(weft_comm_create_with(allgather, NULL, rank, ranks, &options, &comm));

  float values[COUNT];
  for (int i = 0; i < COUNT; i++) values[i] = (float)(rank + 1);
  weft_call call = {.size = sizeof call,
                    .collective = WEFT_ALLREDUCE,
                    .input = values,
                    .output = values,
                    .count = COUNT,
                    .type = WEFT_F32};
  require(weft_run(comm, &call, NULL));
  if (rank == 0) printf("the sum of 1 to %d is %g\n", ranks, values[COUNT - 1]);

  weft_comm_destroy(comm);
  return MPI_Finalize();
}
