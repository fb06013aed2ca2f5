/* What the files of the NCCL interface share. Within it, ERROR_UNAVAILABLE also stands for invalid usage. */
#ifndef WEFT_RUNTIME_NCCL_LAYER_H
#define WEFT_RUNTIME_NCCL_LAYER_H

#include "runtime/comm/comm.h"
#include "runtime/nccl/interface.h"

typedef enum { STARTING, FAILED, READY, REVOKED, DESTROYED, ABORTED } handle_state;

typedef struct {
  bool blocking;
  int blocks;
  char name[64];
} handle_config;

typedef struct {
  bool live, on_device;
  weft_type type;
  union {
    uint64_t value;
    const void *address;
  };
} scaled_sum;

/* Keeps a communicator's launches in order across streams: the eager ones, and those of one capture. */
typedef struct {
  void *joint;      /* an event */
  uint64_t capture; /* of the present launch */
  struct last_launch {
    void *event, *stream;
    uint64_t capture;
  } eager, captured;
} stream_order;

/* It is never freed, so that a stale one can be told from a live one. */
struct handle {
  uint64_t magic;
  handle *older;
  handle_config config;
  pthread_mutex_t lock; /* guards what follows, and is never held while waiting */
  pthread_cond_t changed;
  handle_state state;
  uint32_t users;             /* that keep `comm` from being destroyed */
  uint32_t turns_given, turn; /* of splits and shrinks, which take place in the order of their calls */
  weft_comm *comm;
  weft_comm *successor; /* of one that is revoked; only for the split whose turn it is */
  status failure;       /* of a set-up that did not block */
  char *message;
  arena memory;
  VECTOR(scaled_sum) sums;
  struct registration *registrations;
  bool has_registrar, wants_sweep, is_torn_down;
  pthread_mutex_t launching; /* guards the use of `comm` for calls, and the order */
  stream_order order;
};

/* errors.c. Every function of the interface ends in one of these. */
nccl_result answer(const char *function, status result);
#define ANSWER(result) answer(__func__, result)

/* environment.c */
void environment_adopt(void);
bool environment_wants_warnings(void);
/* Changes the fields that `given`, which may be NULL, sets. */
status config_read(const nccl_config *given, handle_config *config);

/* handles.c */
status handle_create(handle_config config, handle **made);
/* Ends its STARTING. The handle takes the communicator, or the thread's error. */
void handle_start(handle *h, weft_comm *comm, status result);
/* Lets the next split or shrink begin, and leaves. A failure is kept for whoever polls. */
void handle_end_turn(handle *h, status result);
/* Refuses what is no handle. */
status handle_lock(handle *h);
/* Makes the caller a user of one that is READY or, if allowed, REVOKED. */
status handle_enter(handle *h, bool may_be_revoked);
void handle_leave(handle *h);
/* Ends the waits of its calls, and waits until they have ended. */
status handle_interrupt(handle *h);
status start_detached(void *(*run)(void *), void *argument);

/* streams.c. `streams` are those of one launch, which goes on the first. */
status order_before(stream_order *order, device *d, void *const *streams, size_t count);
status order_after(stream_order *order, device *d, void *const *streams, size_t count);
status order_wait(const stream_order *order, device *d);
void order_close(stream_order *order, device *d);

/* memory.c */
void registrations_free(handle *h);

/* setup.c */
typedef struct setup setup;
/* These take a list, and free it. The first leaves `pending` set where some go on in the background. */
status setups_run(setup *list, bool *pending);
void setups_cancel(setup *list);
void setups_append(setup **list, setup *added);

/* groups.c. Outside a group, these two do their work at once. */
typedef struct {
  handle *handle;
  void *stream;
  weft_call call;
  uint64_t scalar;
} queued_call;

status group_add_call(queued_call *call);
status group_add_setup(setup *added, bool *pending);
/* An open group fails with it. */
status group_note(status result);

/* launching.c */
status launch_calls(queued_call *calls, size_t count);

#endif
