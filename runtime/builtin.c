#include "runtime/builtin.h"

enum { LANE_BYTES = 32 << 10, MOST_MESSAGES = 1 << 14 };
#define ANY UINT64_MAX

/* The first row that fits wins. */
static const struct {
  collective collective;
  algorithm algorithm;
  uint64_t most_ranks, most_bytes;
} rules[] = {
    {COLLECTIVE_ALLREDUCE, ALGORITHM_ONE_SHOT, 2, ANY},
    {COLLECTIVE_ALLREDUCE, ALGORITHM_ONE_SHOT, 8, 16 << 10},
    {COLLECTIVE_ALLREDUCE, ALGORITHM_TWO_SHOT, 16, ANY},
    {COLLECTIVE_ALLREDUCE, ALGORITHM_TREE, ANY, 16 << 10},
    {COLLECTIVE_ALLREDUCE, ALGORITHM_HALVING_DOUBLING, ANY, 4 << 20},
    {COLLECTIVE_ALLREDUCE, ALGORITHM_RING, ANY, ANY},
    {COLLECTIVE_ALLGATHER, ALGORITHM_ONE_SHOT, 16, ANY},
    {COLLECTIVE_ALLGATHER, ALGORITHM_RING, ANY, ANY},
    {COLLECTIVE_REDUCESCATTER, ALGORITHM_ONE_SHOT, 16, ANY},
    {COLLECTIVE_REDUCESCATTER, ALGORITHM_RING, ANY, ANY},
    {COLLECTIVE_ALLTOALL, ALGORITHM_PAIRWISE, ANY, ANY},
    {COLLECTIVE_BROADCAST, ALGORITHM_ONE_SHOT, 8, 256 << 10},
    {COLLECTIVE_BROADCAST, ALGORITHM_TREE, ANY, ANY},
    {COLLECTIVE_REDUCE, ALGORITHM_ONE_SHOT, 8, 256 << 10},
    {COLLECTIVE_REDUCE, ALGORITHM_TREE, ANY, ANY},
    {COLLECTIVE_GATHER, ALGORITHM_ONE_SHOT, ANY, ANY},
    {COLLECTIVE_SCATTER, ALGORITHM_ONE_SHOT, ANY, ANY},
};

recipe builtin_recipe(const ensemble *ranks, collective c, uint32_t root, uint64_t size) {
  size_t row = 0;
  while (row + 1 < COUNT_OF(rules) &&
         (rules[row].collective != c || ranks->ranks > rules[row].most_ranks || size > rules[row].most_bytes))
    row++;
  /* Lanes come in powers of two, so that few sizes need a plan of their own. */
  uint64_t most_lanes =
      min_u64(min_u64(ranks->blocks, size / LANE_BYTES), MOST_MESSAGES / ((uint64_t)ranks->ranks * ranks->ranks));
  uint32_t lanes = 1;
  while (lanes * UINT64_C(2) <= most_lanes) lanes *= 2;
  algorithm chosen = c == COLLECTIVE_ALLREDUCE && ranks->host_ranks ? ALGORITHM_TWO_LEVEL : rules[row].algorithm;
  return (recipe){c, chosen, ranks->ranks, root, lanes, ranks->host_ranks, size <= ranks->packet_bytes};
}
