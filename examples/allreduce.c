/* Sums an array over the ranks of an in-place allreduce plan, with a CPU thread for each rank.
 *
 *   cc examples/allreduce.c -Iout/include -Lout/lib -Wl,-rpath,"$PWD/out/lib" -lweft -pthread -o allreduce
 *   ./allreduce plans/allreduce_ring.4.xml
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft.h>

enum { COUNT = 1000, MOST_RANKS = 64 };

static weft_plan *plan;
static weft_comm *comms[MOST_RANKS];
static float data[MOST_RANKS][COUNT];

static void require(weft_status status) {
  if (status == WEFT_OK) return;
  fprintf(stderr, "%s\n", weft_last_error());
  exit(1);
}

static void *run_rank(void *comm) {
  weft_comm_info self = {.size = sizeof self};
  require(weft_comm_describe(comm, &self));
  float *values = data[self.rank];
  for (int i = 0; i < COUNT; i++) values[i] = (float)(self.rank + 1);
  weft_call call = {.size = sizeof call,
                    .plan = plan,
                    .input = values,
                    .output = values,
                    .count = COUNT,
                    .type = WEFT_F32,
                    .op = WEFT_SUM};
  require(weft_run(comm, &call, NULL)); /* on a GPU: device pointers, and the rank's stream */
  return NULL;
}

int main(int argc, char **argv) {
  weft_plan_info info = {.size = sizeof info};
  require(weft_plan_load(argc > 1 ? argv[1] : "plans/allreduce_ring.4.xml", &plan));
  require(weft_plan_describe(plan, &info));
  if (info.collective != WEFT_ALLREDUCE || info.ranks > MOST_RANKS) {
    fprintf(stderr, "this example needs an allreduce of at most %d ranks\n", MOST_RANKS);
    return 1;
  }
  weft_comm_options options = {.size = sizeof options, .backend = WEFT_BACKEND_CPU};
  require(weft_comm_create_local(info.ranks, &options, comms));

  pthread_t threads[MOST_RANKS];
  for (int rank = 0; rank < info.ranks; rank++)
    if (pthread_create(&threads[rank], NULL, run_rank, comms[rank]) != 0) return 1;
  for (int rank = 0; rank < info.ranks; rank++) pthread_join(threads[rank], NULL);
  printf("%s: the sum of 1 to %d is %g\n", info.name, info.ranks, data[0][COUNT - 1]);

  for (int rank = 0; rank < info.ranks; rank++) weft_comm_destroy(comms[rank]);
  weft_plan_free(plan);
  return 0;
}
