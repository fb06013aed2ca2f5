/* The programs whose bytecode a rank has uploaded.
 *
 * Kernels, recorded calls and traces name a program by its id. The store pins the program's plan, and releases both
 * once the plan is abandoned and no launch or graph can still run the code. The id keeps its name after that, since
 * recorded calls need it, and is used again only for a plan of the same name.
 *
 * The thread that makes the rank's calls changes the store. Other threads may use program_store_describe. */
#ifndef WEFT_RUNTIME_PLANS_PROGRAM_STORE_H
#define WEFT_RUNTIME_PLANS_PROGRAM_STORE_H

#include "runtime/device/device_heap.h"
#include "runtime/plans/plan.h"

/* NONE stands for the code of sends and receives. */
typedef uint32_t program_id;

/* What is known of the eager launches and copies that have used a program. */
typedef enum {
  EAGER_USE_FINISHED,  /* there were none, or they have ended */
  EAGER_USE_UNTRACKED, /* some may be running */
  EAGER_USE_DRAINING,  /* they end before an event that has been recorded */
} eager_use;

typedef struct {
  const char *name;
  const dialect *words; /* of the plan's format */

  weft_plan *plan; /* pinned; NULL once the program has been released */
  const program *program;
  uint32_t rank;   /* whose code this is, as the plan numbers them */
  heap_piece code; /* on the device */

  /* The other form of that code, as in compiler-tools/zero_copy.h. These are zeroed if it has none. */
  heap_piece zero_copy_code;
  bool sends_from[USER_BUFFERS];

  eager_use eager_use;
  graph_ref *graphs;
  uint64_t last_capture; /* that took a reference, as the back end numbers captures */
} stored_program;

typedef struct {
  device_heap heap;
  pthread_mutex_t lock; /* held to add or release a program, and to read one from another thread */
  VECTOR(stored_program) programs;
} program_store;

/* Close the store whatever the status. Closing accepts a zeroed store. */
status program_store_open(program_store *store, device *owner, bool is_suspendable);
void program_store_close(program_store *store);

/* Finds one rank's code for a target, compiling and uploading it on first use. `stream` is as for
 * device_heap_upload. */
status program_store_get(program_store *store, const weft_plan *handle, compile_target target, uint32_t rank,
                         void *const *stream, program_id *id);

/* The pointer holds until the next program is added. */
static inline const stored_program *program_store_at(const program_store *store, program_id id) {
  return &store->programs.at[id];
}

/* Keeps a program for a launch on a GPU. `capture` is the back end's number for the stream's capture, or 0 if the
 * launch is eager. A program whose plan outlives the store does not need this. */
status program_store_keep(program_store *store, program_id id, void *stream, uint64_t capture);

/* Whether some abandoned plan has a program in this state. */
bool program_store_has_abandoned(const program_store *store, eager_use use);
/* Moves the programs of abandoned plans from one state to another. */
void program_store_advance(program_store *store, eager_use from, eager_use to);
/* Releases the programs of abandoned plans whose eager use has finished, and that no graph holds. */
void program_store_release_unused(program_store *store);

/* What errors, dumps and traces say of a step. All of it lasts as long as the store. */
typedef struct {
  const char *plan_name;
  const dialect *words; /* NULL for a send or a receive */
  place where;          /* in the plan's source; NOWHERE if that is not known */
} step_origin;

step_origin program_store_describe(program_store *store, program_id id, uint32_t step);

static inline const char *program_store_name(program_store *store, program_id id) {
  return program_store_describe(store, id, NONE).plan_name;
}

#endif
