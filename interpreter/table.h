/* The table of GPU kernels, which decides the kernel that runs a launch.
 *
 * The general kernel runs any launch. Every other row runs only some, faster, and gives the same bits over the same
 * protocol, so each rank chooses for itself. The first row that accepts a launch wins. All of this is plain C and
 * needs no GPU. */
#ifndef WEFT_INTERPRETER_TABLE_H
#define WEFT_INTERPRETER_TABLE_H

#include "interpreter/abi/launch.h"
#include "interpreter/isa/properties.h"

/* What the host knows of a work item's program. */
typedef struct {
  const code_word *code; /* the host's copy of the item's code */
  uint32_t properties;   /* the program_property bits that the compiler has proved */
  uint32_t widest_move;  /* in chunks, of which those of packets count twice */
  uint64_t passes;
} item_facts;

/* A launch for which a kernel is wanted. */
typedef struct {
  /* It is complete but for what a row's `prepare` adds. If its `work_list` is NULL, the items and p2p ops fit into the
   * kernel's parameter, and `prepare` copies them there. */
  launch *launch;
  const work_item *items; /* the host's copy; the launch's p2p ops follow the last item */
  const item_facts *facts; /* by item */
  uint32_t p2p_op_count;
  char *const *arenas; /* the host's copy of the launch's */
  uint32_t blocks;
  bool is_shared;          /* it will run in one launch with other ranks */
  bool has_device_scalars; /* some item's scalar is copied into the work list on the device */
} launch_request;

/* What a back end needs to start a kernel. */
typedef struct {
  uint32_t kernel;      /* its row of the table */
  uint32_t entry_point; /* among those of the row */
  uint32_t blocks;
  uint32_t threads_x, threads_y;
  uint32_t shared_bytes;
  const void *parameter; /* valid until the next choice with the same cache; on the CPU, the `launch` itself */
} kernel_launch;

/* The parameters that the rows prepare, and what they remember from one launch of a rank to the next. */
typedef struct kernel_cache kernel_cache;

enum { MAX_KERNELS = 32 };
#define ALL_KERNELS UINT32_MAX

extern const uint32_t kernel_count;
const char *kernel_name(uint32_t kernel);

size_t kernel_cache_bytes(void); /* a zeroed cache is empty */
/* Must be called before the address of any uploaded code is used for other code. */
void kernel_cache_clear(kernel_cache *cache);

/* Fills in `chosen` and returns NULL, or returns the reason why that row cannot run the launch. */
const char *kernel_prepare(uint32_t kernel, const launch_request *request, kernel_cache *cache, kernel_launch *chosen);

/* Takes the first row that accepts the launch, among those whose bit is set in `allowed`. The rows without which a
 * launch could not run at all are always allowed. */
void kernel_choose(const launch_request *request, uint32_t allowed, kernel_cache *cache, kernel_launch *chosen);

#endif
