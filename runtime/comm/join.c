/* The ways to join by a unique id: with one in hand, through a caller's all-gather, by splitting and by shrinking. In
 * the last three, the lowest rank of the new communicator makes the id and passes it on. */
#include <string.h>

#include "runtime/bootstrap/rendezvous.h"
#include "runtime/comm/bootstrap_rank.h"

_Static_assert(sizeof(rendezvous_address) <= sizeof(weft_unique_id), "the id holds the meeting point");

static void write_id(const rendezvous_address *where, weft_unique_id *id) {
  *id = (weft_unique_id){{0}};
  memcpy(id, where, sizeof *where);
}

status comm_fixed_id(const char *what, const char *address, weft_unique_id *id) {
  REQUIRE(id);
  endpoint parsed;
  TRY(endpoint_parse(what, address, &parsed));
  rendezvous_address where = rendezvous_fixed_address(parsed);
  write_id(&where, id);
  return OK;
}

static status make_id(const weft_comm_options *given, weft_unique_id *id) {
  REQUIRE(id);
  weft_comm_options options;
  TRY(comm_read_options(given, 1, &options));

  rendezvous_address where;
  TRY(rendezvous_start(options_timeout_ns(&options), &where));
  write_id(&where, id);
  return OK;
}

weft_status weft_get_unique_id(weft_unique_id *id) { return to_public(make_id(NULL, id)); }

weft_status weft_comm_create(const weft_unique_id *id, int rank, int ranks, const weft_comm_options *options,
                             weft_comm **comm) {
  return to_public(bootstrap_rank_create(id, rank, ranks, options, NULL, comm));
}

/* A rank that could not make its id still passes one on, of zeros, so that the others do not wait for it. */
static status check_made(const weft_unique_id *id, uint32_t maker) {
  return id->bytes[0] ? OK : FAIL(ERROR_PEER, "rank %u could not make a unique id", maker);
}

static status create_with(arena *work, weft_allgather allgather, void *context, int rank, int ranks,
                          const weft_comm_options *options, weft_comm **comm) {
  REQUIRE(allgather);
  weft_comm_options checked;
  weft_unique_id own = {{0}}, *all;
  TRY(comm_read_options(options, ranks, &checked));
  TRY(ARENA_NEW(work, all, (size_t)ranks));

  status made = rank == 0 ? make_id(options, &own) : OK;
  int error = allgather(context, &own, all, sizeof own);
  TRY(made);
  if (error) return FAIL(ERROR_SYSTEM, "the all-gather callback returned %d", error);

  TRY(check_made(&all[0], 0));
  return bootstrap_rank_create(&all[0], rank, ranks, options, NULL, comm);
}

weft_status weft_comm_create_with(weft_allgather allgather, void *context, int rank, int ranks,
                                  const weft_comm_options *options, weft_comm **comm) {
  arena work = {0};
  status result = create_with(&work, allgather, context, rank, ranks, options, comm);
  arena_free(&work);
  return to_public(result);
}

/* A rank's place in the communicator that a split or a shrink makes. */
typedef struct {
  uint32_t leader; /* as the parent numbers it; NONE if the rank is in no new communicator */
  int rank, ranks;
} new_place;

typedef struct {
  int color, key;
} split_choice;

static new_place place_after_split(const split_choice *all, uint32_t rank, uint32_t ranks) {
  const split_choice own = all[rank];
  new_place result = {.leader = NONE};
  if (own.color < 0) return result;

  for (uint32_t other = 0; other < ranks; other++) {
    if (all[other].color != own.color) continue;
    bool comes_first = all[other].key < own.key || (all[other].key == own.key && other < rank);
    result.leader = min_u32(result.leader, other);
    result.ranks++;
    if (comes_first) result.rank++;
  }
  return result;
}

static status split(arena *work, weft_comm *parent, split_choice own, const weft_comm_options *options,
                    weft_comm **comm) {
  REQUIRE(comm);
  *comm = NULL;
  REQUIRE(parent);
  TRY(comm_check(parent));
  if (!options) options = &parent->options;

  const rank_info *info = &parent->info;
  split_choice *choices;
  weft_unique_id own_id = {{0}}, *ids;
  TRY(ARENA_NEW(work, choices, info->ranks));
  TRY(ARENA_NEW(work, ids, info->ranks));
  TRY(comm_allgather(parent, &own, choices, sizeof own));
  new_place next = place_after_split(choices, info->rank, info->ranks);

  status made = next.leader == info->rank ? make_id(options, &own_id) : OK;
  TRY(comm_allgather(parent, &own_id, ids, sizeof own_id));
  TRY(made);
  if (next.leader == NONE) return OK;

  TRY(check_made(&ids[next.leader], next.leader));
  return bootstrap_rank_create(&ids[next.leader], next.rank, next.ranks, options, parent, comm);
}

weft_status weft_comm_split(weft_comm *parent, int color, int key, const weft_comm_options *options, weft_comm **comm) {
  arena work = {0};
  status result = split(&work, parent, (split_choice){.color = color, .key = key}, options, comm);
  arena_free(&work);
  return to_public(result);
}

static status mark_excluded(const rank_info *info, const int *excluded, int count, bool *is_excluded) {
  if (count < 0 || (count && !excluded)) return FAIL(ERROR_ARGUMENT, "the list of %d excluded ranks cannot be", count);
  for (int i = 0; i < count; i++) {
    if ((uint32_t)excluded[i] >= info->ranks)
      return FAIL(ERROR_ARGUMENT, "rank %d is not among the %u ranks", excluded[i], info->ranks);
    is_excluded[excluded[i]] = true;
  }

  if (!is_excluded[info->rank]) return OK;
  return FAIL(ERROR_ARGUMENT, "rank %u is excluded, and so takes no part in shrinking", info->rank);
}

static new_place place_after_shrink(const bool *is_excluded, uint32_t rank, uint32_t ranks) {
  new_place result = {.leader = NONE};
  for (uint32_t other = 0; other < ranks; other++) {
    if (is_excluded[other]) continue;
    result.leader = min_u32(result.leader, other);
    result.ranks++;
    if (other < rank) result.rank++;
  }
  return result;
}

static status shrink(weft_comm *parent, const int *excluded, int count, const weft_comm_options *options,
                     weft_comm **comm) {
  REQUIRE(comm);
  *comm = NULL;
  REQUIRE(parent);
  if (!options) options = &parent->options;

  const rank_info *info = &parent->info;
  bool is_excluded[MAX_RANKS] = {0};
  TRY(mark_excluded(info, excluded, count, is_excluded));
  new_place next = place_after_shrink(is_excluded, info->rank, info->ranks);

  /* The key lets only ranks with the same list take the id. */
  uint32_t key = (uint32_t)hash_bytes((const char *)is_excluded, info->ranks);
  weft_unique_id id = {{0}};
  status made = next.leader == info->rank ? make_id(options, &id) : OK;
  TRY(parent->ops->pass_id(parent, next.leader, (uint32_t)next.ranks - 1, key, &id));
  TRY(made);

  TRY(check_made(&id, next.leader));
  return bootstrap_rank_create(&id, next.rank, next.ranks, options, parent, comm);
}

weft_status weft_comm_shrink(weft_comm *parent, const int *excluded, int excluded_count,
                             const weft_comm_options *options, weft_comm **comm) {
  return to_public(shrink(parent, excluded, excluded_count, options, comm));
}
