/* weft runs verified collective communication plans on GPUs and CPUs.
 *
 * Every function that can fail returns a weft_status, and leaves its reason in weft_last_error. The library never
 * exits, and prints only what WEFT_LOG asks for. Structs begin with their own size: zero them, set `size` to sizeof the
 * struct, and then set the fields you need. A zero field takes its default. Later releases only add fields at the
 * end. */
#ifndef WEFT_H
#define WEFT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_VERSION "0.1.0"

typedef enum {
  WEFT_OK = 0,
  WEFT_ERROR_ARGUMENT = 1,
  WEFT_ERROR_FILE = 2,  /* a file cannot be opened, read or written */
  WEFT_ERROR_PLAN = 3,  /* the plan has a fault */
  WEFT_ERROR_LIMIT = 4, /* the request passes a stated limit */
  WEFT_ERROR_MEMORY = 5,
  WEFT_ERROR_UNAVAILABLE = 6, /* this build or machine lacks what was asked for */
  WEFT_ERROR_SYSTEM = 7,      /* the operating system or the CUDA driver failed */
  WEFT_ERROR_TIMEOUT = 8,
  WEFT_ERROR_ABORTED = 9,
  WEFT_ERROR_MISMATCH = 10, /* ranks disagree on a call */
  WEFT_ERROR_INTERNAL = 11,
  WEFT_ERROR_PEER = 12 /* another rank has died, or cannot be reached */
} weft_status;

typedef enum {
  WEFT_I8 = 0,
  WEFT_U8 = 1,
  WEFT_I32 = 2,
  WEFT_U32 = 3,
  WEFT_I64 = 4,
  WEFT_U64 = 5,
  WEFT_F16 = 6,
  WEFT_F32 = 7,
  WEFT_F64 = 8,
  WEFT_BF16 = 9,
  WEFT_E4M3 = 10,
  WEFT_E5M2 = 11
} weft_type;

typedef enum {
  WEFT_SUM = 0,
  WEFT_PROD = 1,
  WEFT_MAX = 2,
  WEFT_MIN = 3,
  WEFT_AVG = 4,
  WEFT_PREMUL_SUM = 5 /* each rank's input is first multiplied by that rank's scalar */
} weft_op;

typedef enum {
  WEFT_CUSTOM = 0, /* the plan states no result */
  WEFT_ALLREDUCE = 1,
  WEFT_ALLGATHER = 2,
  WEFT_REDUCESCATTER = 3,
  WEFT_ALLTOALL = 4,
  WEFT_BROADCAST = 5,
  WEFT_REDUCE = 6,
  WEFT_GATHER = 7,
  WEFT_SCATTER = 8,
  WEFT_SENDRECV = 9, /* of a plan: each rank gets the input of one rank */
  WEFT_SEND = 10,
  WEFT_RECEIVE = 11,
  WEFT_ALLTOALLV = 12
} weft_collective;

typedef enum { WEFT_BACKEND_AUTO = 0, WEFT_BACKEND_CPU = 1, WEFT_BACKEND_CUDA = 2 } weft_backend;

const char *weft_version(void);

/* Why this thread's last failed call failed. It holds until the thread's next call into weft. */
const char *weft_last_error(void);

/* ---- Plans. One plan may serve any number of threads and communicators at once. */

typedef struct weft_plan weft_plan;

/* Reads weft's format, MSCCL XML or MSCCL++ JSON, whichever the content is, and verifies it. A plan that cannot run
 * gives WEFT_ERROR_PLAN, with its diagnostics as the error. `name` stands for the file in diagnostics, and may be
 * NULL. */
weft_status weft_plan_load(const char *path, weft_plan **plan);
weft_status weft_plan_load_memory(const void *text, size_t size, const char *name, weft_plan **plan);

/* Calls that are still running, captured graphs, and communicators that got the plan in their options keep it alive.
 * Accepts NULL. */
void weft_plan_free(weft_plan *plan);

typedef struct {
  size_t size;
  const char *name; /* the strings live as long as the plan */
  const char *format;
  const char *warnings; /* empty if there are none */
  weft_collective collective;
  int ranks;
  int root; /* or -1 */
  int in_place, out_of_place;
  int required_op;               /* the weft_op that the plan's steps name, or -1 for any */
  uint64_t min_bytes, max_bytes; /* the sizes that it was written for; it runs at any */
} weft_plan_info;

weft_status weft_plan_describe(const weft_plan *plan, weft_plan_info *info);

/* The elements of a rank's input and output in a call with this count. */
weft_status weft_plan_buffer_counts(const weft_plan *plan, int rank, size_t count, size_t *input, size_t *output);

/* Writes the plan as "weft", "msccl-xml", "mscclpp-json" or "listing", whole or not at all. A plan that the format
 * cannot express gives WEFT_ERROR_UNAVAILABLE. */
weft_status weft_plan_save(const weft_plan *plan, const char *format, const char *path);

/* ---- Building plans. A builder collects a plan in weft's format (docs/format.md), either as moves or as lanes. Faults
 * in it are reported by weft_builder_finish. */

typedef struct weft_builder weft_builder;

typedef struct {
  size_t size;
  const char *name;
  weft_collective collective;
  int ranks;
  int chunks;                 /* of a rank's share; by default 1 */
  int in_place, out_of_place; /* by default only the latter */
  const char *header;         /* a JSON object with any further keys, such as "max_bytes", "outputs" or "counters" */
} weft_builder_options;

typedef enum { WEFT_INPUT = 0, WEFT_OUTPUT = 1, WEFT_SCRATCH = 2, WEFT_PACKETS = 3, WEFT_MESSAGE = 4 } weft_buffer;

/* Of a message, `rank` is the peer and `index` the channel. */
typedef struct {
  int rank;
  weft_buffer buffer;
  int index;
  int cell; /* 0, unless the plan has "cells" */
} weft_chunk;

/* Writes the sum of `from` to each of `to`. */
typedef struct {
  size_t size;
  const weft_chunk *from, *to;
  int from_count, to_count;
  int count;        /* consecutive chunks; by default 1 */
  const char *more; /* a JSON object with any further keys, such as "on" or "after" */
} weft_move;

weft_status weft_builder_create(const weft_builder_options *options, weft_builder **builder);
weft_status weft_builder_move(weft_builder *builder, const weft_move *move);
/* States what some outputs of a custom plan must end up holding. */
weft_status weft_builder_result(weft_builder *builder, const weft_move *result);

/* Lanes are numbered from 0 as they are added. A step that is no move has only `more`, such as {"signal": 0}. */
weft_status weft_builder_lane(weft_builder *builder, int rank);
weft_status weft_builder_step(weft_builder *builder, int lane, const weft_move *step);

/* Verifies the plan as weft_plan_load does. The builder stays as it is, and may go on. In diagnostics, line 1
 * is the header, and then each result, each move, and each lane followed by its steps has a line. */
weft_status weft_builder_finish(const weft_builder *builder, weft_plan **plan);
/* Accepts NULL. */
void weft_builder_free(weft_builder *builder);

/* ---- Communicators. A communicator is one rank. One thread at a time may use it, but any may abort it. */

typedef struct weft_comm weft_comm;

/* A field left at zero takes the setting that `weft info` lists. */
typedef struct {
  size_t size;
  weft_backend backend;
  int blocks;                    /* most thread blocks, or CPU threads, for a rank */
  const int *devices;            /* the GPU of each rank; by default they are dealt out in turn */
  double timeout_seconds;        /* for one wait */
  size_t scratch_bytes;          /* staging memory of each rank */
  size_t slice_bytes;            /* most bytes of a chunk in one pass */
  const weft_plan *const *plans; /* tried in order, before those of WEFT_PLANS, for calls that name no plan */
  int plan_count;
  int strict;             /* nonzero: a call that none of them fits is an error, and gets no built-in plan */
  const char *transport;  /* "auto", "memory", "tcp", "verbs" or the path of a plugin (weft_transport.h) */
  const char *protocol;   /* "auto", "packets", "bulk", or "as-written" for no optimiser */
  const char *name;       /* for logs, dumps and traces */
  size_t batch_invariant; /* nonzero: an element's bits depend neither on the count nor on its place in the buffer */
  size_t multiprocessors; /* that the rank's streams may use; by default the calling thread's green context's, or all */
  size_t suspendable;     /* nonzero: a GPU's staging memory is of a kind that weft_comm_suspend can free */
} weft_comm_options;

/* Makes `ranks` communicators in this process, each to be used by a thread of its own. `options` may be NULL. */
weft_status weft_comm_create_local(int ranks, const weft_comm_options *options, weft_comm **comms);

/* Ranks may also join one by one, as processes or threads on any hosts. One of them makes an id, and passes it to the
 * others by any private means: whoever knows it can join. An id serves one communicator, and expires after the timeout.
 * Creation returns when all ranks have joined, and checks that they hold the same plans and options. By default a rank
 * takes its thread's current GPU. */
typedef struct {
  char bytes[128];
} weft_unique_id;

weft_status weft_get_unique_id(weft_unique_id *id);
weft_status weft_comm_create(const weft_unique_id *id, int rank, int ranks, const weft_comm_options *options,
                             weft_comm **comm);

/* The same, with the id carried by the caller's all-gather, which puts `size` bytes of each rank into `all` in rank
 * order and returns 0. */
typedef int (*weft_allgather)(void *context, const void *own, void *all, size_t size);
weft_status weft_comm_create_with(weft_allgather allgather, void *context, int rank, int ranks,
                                  const weft_comm_options *options, weft_comm **comm);

/* The same for a process that mpirun, torchrun or srun has started, with its rank from the launcher's variables. Rank 0
 * leaves the id in TMPDIR, which on several hosts must be a shared folder. */
weft_status weft_comm_create_launched(const weft_comm_options *options, weft_comm **comm);

/* All ranks call it. Those of one color form a communicator, in the order of their keys and then their ranks; a
 * negative color gives NULL. It has the parent's plans and device, and with NULL options the parent's options. */
weft_status weft_comm_split(weft_comm *parent, int color, int key, const weft_comm_options *options, weft_comm **comm);

/* All ranks but the excluded call it, with the same list, and form a communicator in their old order. It works on a
 * parent that has failed or been aborted, and needs nothing of the excluded. The rest is as for a split. */
weft_status weft_comm_shrink(weft_comm *parent, const int *excluded, int excluded_count,
                             const weft_comm_options *options, weft_comm **comm);

/* All ranks of the parent call it, and keep their numbers in a communicator of `ranks`. At least one of them passes a
 * new unique id, and the others pass the same or NULL. The newcomers, which are the ranks after the parent's last, join
 * by weft_comm_create with that id. A parent that has failed must be shrunk first. The rest is as for a split. */
weft_status weft_comm_grow(weft_comm *parent, const weft_unique_id *id, int ranks, const weft_comm_options *options,
                           weft_comm **comm);

/* The rank's calls must be complete or aborted, and its graphs never launched again. Accepts NULL. */
void weft_comm_destroy(weft_comm *comm);

typedef struct {
  size_t size;
  int rank, ranks;
  weft_backend backend;
  int device; /* the GPU's number, or -1 */
  int blocks;
  const char *device_name;
  uint64_t identity; /* the same on all its ranks, and in dumps and traces */
  size_t hosts;      /* the groups of ranks that share memory; over a named network transport, each rank is one */
} weft_comm_info;

weft_status weft_comm_describe(const weft_comm *comm, weft_comm_info *info);

/* Returns the error of any call that has failed so far, without waiting. Such an error sticks, and reaches all ranks.
 * On the GPU, ask after synchronising the stream. Any thread may ask. */
weft_status weft_comm_check(weft_comm *comm);

/* Ends every wait of every rank, now and later, with WEFT_ERROR_ABORTED. */
void weft_comm_abort(weft_comm *comm);

/* All ranks call it, outside any capture. It waits for the process's kernels, and gives the staging memory back but
 * keeps its addresses. On a GPU that takes the option `suspendable`. Calls are refused, and graphs must not be
 * launched, until all ranks have resumed; then graphs from before work again. If any rank lacks the memory to resume,
 * all stay suspended. */
weft_status weft_comm_suspend(weft_comm *comm);
weft_status weft_comm_resume(weft_comm *comm);

/* What a rank has taken of its device's memory, but for the buffers of weft_mem_alloc and for exchanges. */
typedef struct {
  size_t size;
  size_t suspendable_bytes; /* that suspending frees, or has freed */
  size_t kept_bytes;
  size_t is_suspended;
} weft_memory_info;

weft_status weft_comm_describe_memory(weft_comm *comm, weft_memory_info *info);

/* ---- Buffers. Any memory of the rank's device works. Where all ranks of a host pass registered
 * buffers, they read and write each other's in place. Between hosts, a rank may send straight from its own. The result
 * has the same bits either way. No other rank need take part in these functions, and any thread may call them. */

/* Gives zeroed, registered memory, which lasts until it is freed or the communicator is destroyed. */
weft_status weft_mem_alloc(weft_comm *comm, size_t size, void **memory);
/* Within a host, memory that other processes cannot map stays as if it were not registered. They can map that of
 * cudaMalloc, that of weft_mem_alloc on any communicator, and that of cuMemCreate if it can be exported as a file
 * descriptor. A range of the last kind may span several allocations. */
weft_status weft_register(weft_comm *comm, void *memory, size_t size);

/* The calls that use the memory must be complete. A graph that uses it in place keeps it until the graph is destroyed.
 * Both accept NULL for the memory. */
weft_status weft_mem_free(weft_comm *comm, void *memory);
weft_status weft_deregister(weft_comm *comm, void *memory);

/* ---- Calls. All ranks make the same collective calls in the same order, with the same plan, count, type, op and
 * placement. A send or receive concerns only its two ranks. */

/* A call is in place when its pointers overlay as in NCCL; otherwise the buffers must not overlap. A reducescatter, and
 * the root of a scatter, may also pass one pointer for both, and get their share at its start. A buffer that the plan
 * never touches on this rank may be NULL. Pointers need only be aligned to the element. */
typedef struct {
  size_t size;
  const weft_plan *plan; /* or NULL, to have one chosen for `collective` and `root` */
  const void *input;
  void *output;
  size_t count; /* as in NCCL: per rank for allgather and reducescatter, per pair for alltoall */
  weft_type type;
  weft_op op;
  const void *scalar; /* for WEFT_PREMUL_SUM: one element of `type`, in host memory, read during the call */
  weft_collective collective;
  int root;
  int peer; /* of WEFT_SEND, which reads `input`, and of WEFT_RECEIVE, which writes `output` */
  /* For WEFT_ALLTOALLV, in elements and by rank: what goes to it from `input`, and comes from it to `output`. Without
   * offsets, the parts follow each other. The arrays are read during the call. */
  const size_t *input_counts, *input_offsets, *output_counts, *output_offsets;
  size_t scalar_is_on_device; /* nonzero: `scalar` is in the device's memory, and is read when the call runs */
  /* Nonzero: a sum or an average of 16-bit or 8-bit floats is accumulated in f32, and rounded once. All ranks must ask
   * alike. A plan that rounds partial sums is passed over, or refused if the call names it. */
  size_t accumulate_in_f32;
} weft_call;

/* On the GPU this is one launch on `stream`, a cudaStream_t or CUstream, and may be captured in a graph. The caller
 * keeps a rank's calls in order, as one stream does. On the CPU it returns when done, and `stream` is ignored. */
weft_status weft_run(weft_comm *comm, const weft_call *call, void *stream);

/* Runs calls in one launch. If one is refused, none runs. The collectives run first: side by side, but in order where
 * their buffers overlap. Each gives the bits that it does alone, and other ranks may group them differently. Then all
 * sends and receives progress together; those between two ranks match in order, and a send may wait for its receive. A
 * send to the rank itself needs its receive in the same group. */
weft_status weft_run_group(weft_comm *comm, const weft_call *calls, size_t count, void *stream);

/* Says which plan a call without one gets, and why each other was passed over. The text is cut off at `size` bytes. */
weft_status weft_explain(const weft_comm *comm, const weft_call *call, char *text, size_t size);

/* Compiles and uploads what the call needs, which its first run would otherwise do. */
weft_status weft_prepare(weft_comm *comm, const weft_call *call);

/* Prepares calls as a group, and gives the time that weft's model expects for it, if all ranks start together and have
 * registered their buffers as this one has. No other rank need take part. */
weft_status weft_estimate(weft_comm *comm, const weft_call *calls, size_t count, double *microseconds);

/* ---- One-sided calls. A rank puts data into a peer's window, and the peer makes no call for that. */

typedef struct weft_window weft_window;

/* All ranks call it, in the same order. Each gives memory of its device, of any size, which is also registered. */
weft_status weft_window_create(weft_comm *comm, void *memory, size_t size, weft_window **window);
/* No other rank need take part, but all puts from and into the window must be complete, and their graphs never launched
 * again. A communicator destroys the windows that it still has. Any thread may call it. Accepts NULL. */
void weft_window_destroy(weft_window *window);

typedef enum {
  WEFT_PUT = 0,    /* copies `bytes` from `input` to `offset` in the peer's part of `window`, and then signals */
  WEFT_SIGNAL = 1, /* gives the peer one signal, which arrives after all earlier puts and signals to it */
  WEFT_WAIT = 2    /* waits for so many `signals` from the peer that no earlier wait has taken, and takes them */
} weft_one_sided_kind;

typedef struct {
  size_t size;
  weft_one_sided_kind kind;
  int peer;          /* it may be the rank itself */
  const void *input; /* any memory of the rank's device */
  size_t bytes;
  const weft_window *window;
  size_t offset;
  size_t signals;
} weft_one_sided_call;

/* Runs the calls in order, on the stream and among the rank's other calls as weft_run does. If one is refused, none
 * runs. A put ends when its data has arrived. Even signals need a communicator that has made a window before. */
weft_status weft_run_one_sided(weft_comm *comm, const weft_one_sided_call *calls, size_t count, void *stream);

/* ---- Synthesis. docs/synthesis.md describes it. */

typedef struct {
  size_t size;
  weft_collective collective; /* from WEFT_ALLREDUCE to WEFT_REDUCE */
  int ranks, root;
  uint64_t bytes;       /* of a rank's larger buffer, in the calls that the plan is for */
  const char *topology; /* the name of a preset, or the path of a file */
  const weft_comm_options
      *communicator; /* of those that will run it, or NULL; they are on GPUs unless it names the CPU */
} weft_synthesis_options;

/* What the simulator predicts. */
typedef struct {
  size_t size;
  double microseconds;
  double bound_microseconds;    /* that no plan can beat */
  double built_in_microseconds; /* of the fastest built-in plan */
  char busiest_link[256];
} weft_synthesis_report;

/* Makes the fastest plan that it can, and the same one every time. `report` may be NULL. */
weft_status weft_plan_synthesize(const weft_synthesis_options *options, weft_plan **plan,
                                 weft_synthesis_report *report);

/* ---- Indexed exchange: y[i] = x[rank[i]][row[i]], where each rank has rows x and y. A row that a rank wants more than
 * once is sent to it once. */

typedef struct weft_exchange weft_exchange;

typedef struct {
  size_t size;
  size_t own_rows;             /* of this rank's x */
  size_t count;                /* of the rows of its y */
  const int64_t *ranks, *rows; /* so many each, in host memory */
} weft_exchange_options;

/* All ranks call it. It uses the stream as a call does, and waits for it. A bad index on any rank is an error on
 * all. */
weft_status weft_exchange_create(weft_comm *comm, const weft_exchange_options *options, void *stream,
                                 weft_exchange **exchange);
/* Before its communicator, once its calls are complete and its graphs done with. Accepts NULL. */
void weft_exchange_destroy(weft_exchange *exchange);

typedef struct {
  size_t size;
  const void *input; /* x, or transposed y; it must not overlap the output */
  void *output;
  size_t width; /* elements in a row */
  weft_type type;
  /* Nonzero: each row of x becomes the sum of the rows of y that name it, or zero. Each rank sums its own in the order
   * of i; the row's owner takes its own sum, and adds those of the others in the order of their ranks. */
  int transposed;
} weft_exchange_call;

/* All ranks call it, with the same width, type and direction. It is a call on the exchange's communicator. */
weft_status weft_exchange_run(weft_exchange *exchange, const weft_exchange_call *call, void *stream);

/* ---- Inference. docs/inference.md gives the arithmetic. Rows are f16, bf16 or f32, and all arrays are dense and in
 * the device's memory. Each function with a stream is a call of all ranks, as weft_run is. */

/* r = (the sum of all ranks' inputs) + residual, and y = r / sqrt(mean(r * r) + eps) * (bias + gamma) for each row. */
typedef struct {
  size_t size;
  const weft_plan *plan; /* an allreduce, or NULL to have one chosen */
  size_t tokens, hidden;
  weft_type type;
  float eps, bias;           /* `bias` is 1 for Gemma */
  const void *input;         /* [tokens, hidden] */
  const void *residual;      /* likewise, or NULL */
  const void *gamma;         /* [hidden] */
  void *output;              /* gets y. It may be `input` */
  void *residual_output;     /* gets r, or is NULL. It may be `residual`, or `input` if `output` is not */
  void *quantised;           /* gets y as e4m3, or is NULL. It needs one of the next two */
  const float *static_scale; /* one element */
  float *token_scales;       /* gets a scale for each token */
  /* Nonzero: the plan may add in any order and round partial sums, as a ring does. Otherwise it must add the ranks in
   * their order and in f32, which gives a row the same bits at any number of tokens. */
  size_t any_sum_order;
} weft_rmsnorm_call;

/* It is one launch. */
weft_status weft_allreduce_rmsnorm(weft_comm *comm, const weft_rmsnorm_call *call, void *stream);

/* An exchange of tokens with a mixture of experts. Of N ranks, rank r has the L = experts / N from r * L on. */
typedef struct weft_experts weft_experts;

/* All ranks give the same. */
typedef struct {
  size_t size;
  const weft_plan *plan; /* an alltoall, or NULL to have one chosen */
  size_t experts;
  size_t max_tokens; /* M, the most that a rank sends in one call */
  size_t hidden, top_k;
  weft_type type;
  int as_fp8;           /* nonzero: tokens are dispatched as e4m3, with a scale for every 128 columns */
  size_t rounds_scales; /* nonzero: those are powers of two */
} weft_experts_options;

/* It allocates registered memory, and waits for no other rank. */
weft_status weft_experts_create(weft_comm *comm, const weft_experts_options *options, weft_experts **experts);
/* Before its communicator, once its calls are complete and its graphs done with. Accepts NULL. */
void weft_experts_destroy(weft_experts *experts);

/* A handle is memory of the caller's, aligned to 4 bytes, in which a dispatch leaves what its combine needs. */
size_t weft_experts_handle_bytes(const weft_experts *experts);

typedef struct {
  size_t size;
  size_t tokens;          /* of this rank, from 0 to M */
  const void *input;      /* [tokens, hidden] */
  const int64_t *experts; /* [tokens, top_k]; -1 sends nothing */
  void *rows;             /* gets [L, N * M, hidden]: an expert's rows by source and then token, from its first on */
  float *scales;          /* with fp8, gets [L, ceil(hidden / 128), N * M] */
  int32_t *counts;        /* gets [L], the number of each expert's rows */
  void *handle;
} weft_dispatch_call;

/* A bad index or an overflow is an error on all ranks, which names it. On the GPU, weft_comm_check reports it, and it
 * sticks. */
weft_status weft_experts_dispatch(weft_experts *experts, const weft_dispatch_call *call, void *stream);

typedef struct {
  size_t size;
  size_t tokens;        /* as in the dispatch */
  const void *rows;     /* [L, N * M, hidden]: the experts' results, in the places of their rows, and never fp8 */
  const float *weights; /* [tokens, top_k] */
  const void *handle;
  void *output; /* gets [tokens, hidden]: each token's results times their weights, summed in f32 */
} weft_combine_call;

weft_status weft_experts_combine(weft_experts *experts, const weft_combine_call *call, void *stream);

/* ---- Seeing inside. */

/* Writes the rank's last calls, and where its lanes stand, into a folder for `weft diagnose`. With NULL that is
 * WEFT_DUMP_DIR, and all ranks are asked to do the same. Any thread may call it. It takes up to a second. */
weft_status weft_comm_dump(weft_comm *comm, const char *folder);

typedef struct {
  size_t size;
  int rank, ranks;
  const char *comm_name;
  const weft_call *call;
  void *stream;
  const char *plan;   /* the name of the call's plan; NULL while that is being chosen */
  weft_status status; /* afterwards: of the launch, or on the CPU of the call */
} weft_event;

/* Each may be NULL. They run in the calling thread, and must not use the communicator. */
typedef struct {
  size_t size;
  void *context;
  /* Around the launch, for each call in it. A call that is refused gets neither. */
  void (*before)(void *context, const weft_event *event);
  void (*after)(void *context, const weft_event *event);
  /* For a collective that names no plan: returns the place of one among those that fit, or -1 to leave it to weft.
   * All ranks must choose alike. */
  int (*choose)(void *context, const weft_event *event, const char *const *plans, int count);
  void (*close)(void *context); /* when they are replaced, or the communicator is destroyed */
} weft_hooks;

/* NULL takes them away. */
weft_status weft_comm_set_hooks(weft_comm *comm, const weft_hooks *hooks);

/* The plugin that WEFT_HOOKS names exports such a function as `weft_hooks_open`. It is called for each new
 * communicator, fills in the hooks, whose size is set, and returns 0. */
typedef int (*weft_hooks_opener)(const weft_comm_info *comm, weft_hooks *hooks);

#ifdef __cplusplus
}
#endif

#endif
