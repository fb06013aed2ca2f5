/* What the files of the NCCL interface share.
 *
 * A handle is what the user holds as an ncclComm_t. It owns one weft_comm, and adds what NCCL promises beyond weft.h:
 * set-up that does not block, abort from any thread, order across streams, and operators that the user makes. Any
 * thread may call these functions. In this folder, ERROR_UNAVAILABLE also stands for ncclInvalidUsage. */
#ifndef WEFT_RUNTIME_NCCL_LAYER_H
#define WEFT_RUNTIME_NCCL_LAYER_H

#include <pthread.h>

#include "interpreter/abi/control.h"
#include "runtime/device/device.h"
#include "runtime/nccl/interface.h"
#include "support/arena.h"
#include "support/status.h"
#include "weft.h"

/* ---- Handles: handles.c and teardown.c. */

/* A handle only ever moves down this list. */
typedef enum {
  HANDLE_STARTING, /* its set-up has not finished */
  HANDLE_FAILED,   /* its set-up failed or was cancelled, so it has no communicator */
  HANDLE_READY,
  HANDLE_REVOKED, /* it takes no more calls, but can still be split, shrunk or grown */
  HANDLE_DESTROYED,
  HANDLE_ABORTED
} handle_state;

/* The options of ncclConfig_t that weft heeds. */
typedef struct {
  bool blocking;
  int blocks; /* 0 for the default */
  char name[64];
} handle_config;

/* An operator from ncclRedOpCreatePreMulSum. */
typedef struct {
  bool is_live; /* false once it has been destroyed, after which its number is free again */
  bool is_on_device;
  weft_type type;
  uint64_t value;      /* a copy of a scalar on the host, in the lowest bytes */
  const void *address; /* of a scalar on the device */
} premul_sum;

/* The latest of a series of launches that must keep their order. */
typedef struct {
  void *event; /* recorded behind it, or NULL before the first launch */
  void *stream;
  uint64_t capture; /* the id of its stream's capture, or 0 */
} last_launch;

/* Keeps a communicator's launches in order across streams. The eager launches are one series, and those of one capture
 * are another. Where graphs may mix, each launch of a graph also takes its place in the eager series: it waits for that
 * series' event, and records it anew. It starts zeroed. */
typedef struct {
  void *join_event; /* makes the stream of a launch wait for the other streams of its group */
  uint64_t capture; /* of the launch that is being made, from order_before to order_after */
  last_launch eager, captured;
  bool has_mixing_graphs; /* so the eager event may have been recorded on any stream */
  graph_record replayed;  /* by which the graph of the latest capture records that event */
} stream_order;

typedef struct registration registration;

/* A handle is never freed, so that one that has ended can still be told from a live one. */
struct handle {
  uint64_t magic;
  handle *older; /* in the list of all handles */
  handle_config config;

  pthread_mutex_t lock;   /* guards the fields down to `launch_lock`, and is never held while waiting for a peer */
  pthread_cond_t changed; /* is signalled when a user leaves, and when the teardown is complete */
  handle_state state;
  uint32_t users;  /* each keeps `comm` from being destroyed, and may read that field without the lock */
  weft_comm *comm; /* NULL before set-up and after teardown */
  bool is_torn_down;
  bool was_aborted; /* perhaps after a destroy had begun, which `state` does not show */

  /* Splits, shrinks and growths keep the order of their calls: each draws a ticket, and waits until it is served. */
  uint32_t next_ticket, serving_ticket;
  weft_comm *successor;     /* replaces a revoked `comm` in splits and growths. Only the one being served uses it */
  weft_unique_id growth_id; /* from ncclCommGetUniqueId until ncclCommGrow, and otherwise zeros */

  status failure;        /* of its set-up, or of a split or shrink that did not block; kept for whoever polls */
  char *failure_message; /* NULL if there was no memory for it */
  arena memory;          /* holds the message and the operators */
  VECTOR(premul_sum) operators;

  registration *registrations;
  bool has_registration_thread;
  bool needs_sweep; /* peers still map some memory that has been deregistered */

  pthread_mutex_t launch_lock; /* guards the use of `comm` for calls, and `order` */
  stream_order order;
};

/* Whether it has been destroyed or aborted. The caller holds the lock. */
static inline bool handle_has_ended(const handle *nccl_comm) { return nccl_comm->state >= HANDLE_DESTROYED; }

/* Makes a handle that is HANDLE_STARTING. On failure `*made` is NULL. */
status handle_create(handle_config config, handle **made);
/* Ends its set-up. The handle takes over `comm`, or if that is NULL keeps `result` and the thread's message. */
void handle_finish_setup(handle *nccl_comm, weft_comm *comm, status result);
/* Ends a split or shrink of it: serves the next ticket, keeps a failure for whoever polls, and does handle_leave. */
void handle_finish_split(handle *parent, status result);

/* Takes the lock, in any state, unless the pointer is not a handle at all. */
status handle_lock(handle *nccl_comm);
/* Makes the caller a user, until handle_leave. It fails unless the handle is HANDLE_READY. */
status handle_enter(handle *nccl_comm);
/* The same, but it also accepts HANDLE_REVOKED. */
status handle_enter_even_if_revoked(handle *nccl_comm);
void handle_leave(handle *nccl_comm);

/* Aborts the calls that are under way, and waits until their launches have ended. The caller is a user. */
status handle_interrupt(handle *nccl_comm);

/* Runs a function in a thread that nobody joins. */
status start_detached(void *(*run)(void *), void *argument);

/* ---- Results: errors.c. */

/* Turns a status into NCCL's result. For a failure, it also keeps the thread's message for ncclGetLastError and logs
 * it. Every exported function returns through it. */
nccl_result report_result(const char *function, status result);
#define REPORT_RESULT(result) report_result(__func__, result)

/* ---- Settings: environment.c. */

/* Makes NCCL's variables the defaults of weft's settings. Only the first call does anything. */
void environment_adopt(void);
/* Whether a graph may be launched while other calls of its communicator are under way: NCCL_GRAPH_MIXING_SUPPORT. */
bool environment_lets_graphs_mix(void);
/* Whether communicators are to be suspendable: NCCL_CUMEM_ENABLE=1. */
bool environment_wants_virtual_memory(void);
/* Whether a refused call is to be logged. */
bool environment_wants_warnings(void);
/* Overwrites the fields of `config` that `given`, which may be NULL, or NCCL's variables set. */
status config_read(const nccl_config *given, handle_config *config);

/* The calling thread's GPU. As in the CUDA runtime, a thread that has chosen none has the first. */
static inline int calling_thread_device(const backend *chosen) {
  int current = chosen->current_device();
  return current < 0 ? 0 : current;
}

/* ---- Order across streams: streams.c. The caller holds the handle's `launch_lock`, or is its last user. `streams` are
 * those that the calls of one launch name, and the launch goes on the first of them. */

/* Makes the first stream wait for the others, and for the communicator's last launch. */
status order_before(stream_order *order, device *gpu, void *const *streams, size_t count);
/* Makes the other streams, and the communicator's next launch, wait for the launch that has just been made. */
status order_after(stream_order *order, device *gpu, void *const *streams, size_t count);
/* Waits on the host until the last eager launch has ended. */
status order_wait(const stream_order *order, device *gpu);
/* Destroys its events. */
void order_close(stream_order *order, device *gpu);

/* ---- Registration: registration.c. */

/* Frees the handle's list of registrations, without telling the peers. The caller holds the lock. */
void registrations_free(handle *nccl_comm);
/* Finds the window of a token. The caller is a user of the handle. */
status registrations_find_window(handle *nccl_comm, const void *token, const weft_window **window);

/* ---- Set-ups: init.c describes them, and setup.c carries them out. */

typedef enum { SETUP_INIT, SETUP_SPLIT, SETUP_SHRINK, SETUP_GROW, SETUP_CHANGE } setup_kind;

/* A change to a communicator, for which all its ranks meet. It runs with the handle's `launch_lock` held. */
typedef status change_function(handle *nccl_comm, void *argument);

/* The making of one communicator, or a change to one. */
typedef struct setup {
  struct setup *next;
  setup_kind kind;
  handle **destination; /* where the user wants the handle; NULL for a change */
  handle *parent;       /* NULL for SETUP_INIT. The set-up is one of its users */
  union {
    struct {
      weft_unique_id id;
      int rank, ranks;
      int devices[MAX_RANKS]; /* by rank; only this rank's is set */
    } init;
    struct {
      int color, key;
    } split;
    struct {
      bool aborts_parent;
      int excluded_count, excluded[MAX_RANKS];
    } shrink;
    struct {
      weft_unique_id id; /* zeros if the rank has none */
      int ranks;
    } grow;
    struct {
      change_function *run;
      void *argument;
    } change;
  };

  /* setup.c fills in the rest. */
  uint32_t multiprocessors; /* of the green context of the user's thread, or 0 */
  handle_config config;
  handle *child; /* NULL on a rank that a split leaves out. Once the set-up runs, it is one of its users */
  bool parent_was_revoked;
  uint32_t ticket; /* of the parent */
  bool is_blocking, has_thread;
  pthread_t thread;
  status result;
  char message[ERROR_MESSAGE_BYTES];
} setup;

/* Gives the user a handle, and passes a copy of `request` to group_add_setup. */
status setup_submit(const setup *request, const nccl_config *config, bool *in_progress);
/* Passes a change to group_add_setup. It always blocks, whatever the handle's configuration. */
status setup_submit_change(handle *nccl_comm, change_function *run, void *argument);
/* Carries out a list of set-ups side by side, and frees it. Sets `*in_progress` if some go on in the background. */
status setups_run(setup *list, bool *in_progress);
/* Frees a list of set-ups that have not begun. Their handles fail, and the user's pointers to them become NULL. */
void setups_cancel(setup *list);

/* ---- Calls: operators.c, groups.c and launching.c. */

/* A call that has been checked and not yet launched. */
typedef struct {
  handle *nccl_comm;
  void *stream;
  bool is_one_sided;
  union {
    weft_call call;
    weft_one_sided_call one_sided;
  };
  uint64_t host_scalar; /* of a premultiplied sum. The call is pointed at it only at the launch, since this moves */
  void *launch_event;   /* to be recorded for its launch, or NULL */
} queued_call;

/* Makes the call use an operator that the user has made on its communicator. */
status bind_user_operator(queued_call *queued, int op);

/* These two add to the calling thread's open group. Outside a group, they do the work at once. */
status group_add_call(queued_call *queued);
status group_add_setup(setup *added, bool *in_progress);
/* Returns `result`. If that is a failure, the open group, if there is one, will fail with it too. */
status group_record_result(status result);

/* Open and end a group around one function's calls. The second takes the result of queueing them. */
void group_begin(void);
status group_finish(status queued);

/* Makes one launch for each communicator that the calls name, and further ones for one-sided calls. */
status launch_calls(queued_call *calls, size_t count);
/* Launches nothing, and gives the time of the longest of those launches. */
status estimate_calls(const queued_call *calls, size_t count, double *microseconds);

#endif
