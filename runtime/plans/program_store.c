#include "runtime/plans/program_store.h"

#include <string.h>

#include "compiler-tools/zero_copy.h"

/* The pages stay on the GPU while a communicator is suspended, so one that is made for that has small ones. */
enum { PAGE_BYTES = 4 << 20, SUSPENDABLE_PAGE_BYTES = 1 << 20 };

status program_store_open(program_store *store, device *owner, bool is_suspendable) {
  const size_t page_bytes = is_suspendable ? SUSPENDABLE_PAGE_BYTES : PAGE_BYTES;
  *store = (program_store){.heap = {.device = owner, .page_bytes = page_bytes}, .lock = PTHREAD_MUTEX_INITIALIZER};

  /* The first page is allocated here, so that most ranks never allocate device memory in a call. */
  void *first_page;
  return device_heap_take(&store->heap, 0, &first_page);
}

void program_store_close(program_store *store) {
  VECTOR_EACH (stored, store->programs) {
    plan_unpin(stored->plan);
    graph_ref_drop(stored->graphs);
  }
  device_heap_free(&store->heap);
}

static program_id find_uploaded(const program_store *store, const program *compiled, uint32_t rank) {
  for (program_id id = 0; id < store->programs.count; id++)
    if (store->programs.at[id].program == compiled && store->programs.at[id].rank == rank) return id;
  return NONE;
}

/* Finds the id of a released program with this name, or makes a new one. The caller holds the lock. */
static status find_free_id(program_store *store, const char *name, program_id *id) {
  for (*id = 0; *id < store->programs.count; ++*id) {
    const stored_program *stored = program_store_at(store, *id);
    if (!stored->plan && strcmp(stored->name, name) == 0) return OK;
  }

  stored_program added = {.name = arena_print(&store->heap.memory, "%s", name)};
  if (!added.name) return ERROR_MEMORY;
  TRY(VECTOR_RESERVE(&store->heap.memory, store->programs, 1));
  TRY(graph_ref_create(&added.graphs));
  return VECTOR_PUSH(&store->heap.memory, store->programs, added);
}

/* `uploaded` lacks only what belongs to its id. */
static status add_program(program_store *store, stored_program uploaded, program_id *id) {
  pthread_mutex_lock(&store->lock);
  status result = find_free_id(store, uploaded.plan->checked.plan.name, id);
  if (result == OK) {
    stored_program *stored = &store->programs.at[*id];
    uploaded.name = stored->name;
    uploaded.graphs = stored->graphs;
    *stored = uploaded;
    plan_pin(stored->plan);
  }
  pthread_mutex_unlock(&store->lock);
  return result;
}

/* Both forms go up together, so that a call allocates nothing when it is the first on registered buffers. */
static status upload_code(program_store *store, stored_program *wanted, void *const *stream, arena *work) {
  const rank_program *own = &wanted->program->ranks[wanted->rank];
  size_t code_bytes = (size_t)own->lanes * own->lane_words * sizeof(code_word);
  zero_copy_form form;
  TRY(zero_copy_derive(work, wanted->program, wanted->rank, &form));
  TRY(device_heap_upload(&store->heap, own->code, code_bytes, stream, &wanted->code));
  if (!form.code) return OK;

  memcpy(wanted->sends_from, form.sends_from, sizeof form.sends_from);
  return device_heap_upload(&store->heap, form.code, code_bytes, stream, &wanted->zero_copy_code);
}

status program_store_get(program_store *store, const weft_plan *handle, compile_target target, uint32_t rank,
                         void *const *stream, program_id *id) {
  stored_program wanted = {.words = handle->checked.plan.dialect, .plan = (weft_plan *)handle, .rank = rank};
  TRY(plan_program(wanted.plan, target, rank, &wanted.program));
  *id = find_uploaded(store, wanted.program, rank);
  if (*id != NONE) return OK;

  arena work = {0};
  status uploaded = upload_code(store, &wanted, stream, &work);
  arena_free(&work);
  TRY(uploaded);

  /* On an eager stream, the upload itself is still to run, even if no launch follows it. */
  device *owner = store->heap.device;
  if (stream && owner->backend->is_asynchronous && !owner->backend->is_capturing(owner, *stream))
    wanted.eager_use = EAGER_USE_UNTRACKED;
  return add_program(store, wanted, id);
}

status program_store_keep(program_store *store, program_id id, void *stream, uint64_t capture) {
  stored_program *stored = &store->programs.at[id];
  if (!capture) {
    stored->eager_use = EAGER_USE_UNTRACKED;
    return OK;
  }

  /* One reference serves all launches of a graph. */
  if (capture == stored->last_capture) return OK;
  device *owner = store->heap.device;
  TRY(owner->backend->graph_retain(owner, stream, stored->graphs));
  stored->last_capture = capture;
  return OK;
}

/* A program that a graph holds can be replayed at any time, so it is not abandoned yet. */
static bool is_abandoned_in(const stored_program *stored, eager_use use) {
  return stored->plan && stored->eager_use == use && plan_is_abandoned(stored->plan) &&
         !graph_ref_is_held(stored->graphs);
}

bool program_store_has_abandoned(const program_store *store, eager_use use) {
  VECTOR_EACH (stored, store->programs)
    if (is_abandoned_in(stored, use)) return true;
  return false;
}

void program_store_advance(program_store *store, eager_use from, eager_use to) {
  VECTOR_EACH (stored, store->programs)
    if (is_abandoned_in(stored, from)) stored->eager_use = to;
}

void program_store_release_unused(program_store *store) {
  pthread_mutex_lock(&store->lock);
  VECTOR_EACH (stored, store->programs) {
    if (!is_abandoned_in(stored, EAGER_USE_FINISHED)) continue;
    device_heap_give_back(&store->heap, stored->code);
    if (stored->zero_copy_code.memory) device_heap_give_back(&store->heap, stored->zero_copy_code);
    plan_unpin(stored->plan);
    *stored = (stored_program){.name = stored->name, .words = stored->words, .graphs = stored->graphs};
  }
  pthread_mutex_unlock(&store->lock);
}

/* A plan in offsets gives all its steps to rank 0. */
static place place_of_step(const stored_program *stored, uint32_t step) {
  place where = stored->program->places[step];
  if (is_in_offsets(&stored->plan->checked.plan)) where.rank = stored->rank;
  return where;
}

step_origin program_store_describe(program_store *store, program_id id, uint32_t step) {
  step_origin origin = {.plan_name = "pairwise", .where = NOWHERE};

  pthread_mutex_lock(&store->lock);
  if (id < store->programs.count) {
    const stored_program *stored = program_store_at(store, id);
    origin.plan_name = stored->name;
    origin.words = stored->words;
    if (stored->program && step < stored->program->steps) origin.where = place_of_step(stored, step);
  }
  pthread_mutex_unlock(&store->lock);
  return origin;
}
