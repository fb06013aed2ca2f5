/* What a rank runs on: a GPU, or some CPU threads. Each back end is one constant table of functions. */
#ifndef WEFT_RUNTIME_DEVICE_DEVICE_H
#define WEFT_RUNTIME_DEVICE_DEVICE_H

#include <sched.h>

#include "interpreter/abi/launch.h"
#include "runtime/base/api.h"
#include "runtime/base/graph_ref.h"

typedef struct backend backend;

typedef struct {
  uint64_t identity;         /* equal for one GPU in all processes; 0 for the CPU */
  uint32_t resident_blocks;  /* that can run at once, over all ranks */
  cpu_set_t cores;           /* that the rank may run on; none for a GPU */
  uint32_t preferred_blocks; /* for a rank that has the device to itself */
} device_capacity;

/* Lets other processes of this host and user map some memory. */
typedef struct {
  int64_t process, number;
  char handle[64];
} shared_memory;

/* The allocation that holds some address. */
typedef struct {
  char *base;
  size_t size;
  shared_memory description;
} allocation;

typedef struct {
  const backend *backend;
  int index;
  char name[128];
  char kind[128];       /* the name, without what may differ between the ranks of a machine */
  char pci_address[16]; /* empty for the CPU */
  bool needs_flush;     /* see weft_transport_memory */
  device_capacity capacity;
  uint32_t concurrent_ranks; /* whose launches can run side by side */
  uint64_t preferred_slice;  /* bytes of a chunk that goes through scratch */
} device;

/* One launch for several ranks, each of which orders it on a stream of its own. */
typedef struct {
  kernel_launch kernel; /* its parameter is not used */
  const launch *launches;
  void *const *streams;
  launch *device_copy; /* room for all of them */
  uint32_t count;
} joint_launch;

struct backend {
  const char *name;
  weft_backend id;
  bool is_asynchronous;
  uint64_t packet_bytes; /* sends up to this size go as packets */
  status (*count_devices)(int *count);
  int (*current_device)(void); /* of the calling thread, or -1 */
  /* `blocks` is the most that a launch will have, or 0 for the default. */
  status (*open)(int index, uint32_t blocks, device **result);
  /* Says how many ranks, this one included, may run on its `cores`. NULL for a GPU. */
  void (*share_cores)(device *d, uint32_t ranks);
  void (*close)(device *d);
  /* Lets `d` reach the memory of `peer`. */
  status (*connect)(device *d, device *peer);

  /* Memory is zeroed and aligned to 256 bytes. Releasing it may wait for all work on the device. */
  status (*allocate)(device *d, size_t size, void **memory);
  void (*release)(device *d, void *memory, size_t size);
  /* The same without zeroing, which makes it safe while kernels wait, and during capture. */
  status (*allocate_raw)(device *d, size_t size, void **memory);
  /* Shared memory is zeroed, and can be mapped until its maker stops sharing it, which may be said twice. It has no
   * name, and goes with the last process that maps it. Its maker unmaps it too. */
  status (*allocate_shared)(device *d, size_t size, void **memory, shared_memory *description);
  status (*map_shared)(device *d, const shared_memory *description, size_t size, void **memory);
  void (*unmap_shared)(device *d, void *memory, size_t size);
  void (*stop_sharing)(shared_memory *description);
  /* Fails where other processes cannot map the memory. */
  status (*describe)(device *d, const void *address, allocation *result);
  /* Differs between allocations that have had one address. 0 where there is none that `describe` knows. */
  uint64_t (*identify)(device *d, const void *address);
  /* Whether the devices of this process that have connected can reach it. NULL where they always can. */
  bool (*is_open_to_peers)(const void *address);
  /* A descriptor by which a NIC can reach device memory, or -1. NULL for the CPU. */
  int (*export_dmabuf)(device *d, void *memory, size_t size);
  /* Lets the device use mapped host memory at its own address, and undoes that. NULL where it always can. */
  status (*pin)(device *d, void *memory, size_t size);
  void (*unpin)(device *d, void *memory);
  /* Zeroed host memory that the device reads and writes at the same address. */
  status (*allocate_host)(device *d, size_t size, void **memory);
  void (*release_host)(device *d, void *memory, size_t size);
  /* Copies between host and device, in the stream's order. The source may be reused on return. */
  status (*copy)(device *d, void *to, const void *from, size_t size, void *stream);
  /* A copy that is complete on return, and that waits for no stream. */
  status (*copy_aside)(device *d, void *to, const void *from, size_t size);

  /* Starts a kernel in the stream's order. On the CPU it has ended on return. */
  status (*launch)(device *d, const kernel_launch *chosen, void *stream);
  /* Starts one kernel for several ranks. NULL for the CPU. */
  status (*launch_jointly)(device *d, const joint_launch *joint);
  /* Measures how far the timer of the kernels' trace records is ahead of wall_clock_ns(). It waits for no stream of the
   * caller's, and is safe while those capture. NULL for the CPU, whose records use that clock. */
  status (*timer_offset)(device *d, int64_t *ns);

  status (*sweep)(device *d, const memory_sweep *sweep,
                  void *stream); /* the buffers are whole vectors, and do not overlap in part */

  status (*stream_create)(device *d, void **stream);
  void (*stream_destroy)(device *d, void *stream);
  status (*stream_wait)(device *d, void *stream);
  bool (*is_capturing)(device *d, void *stream);

  /* Only where launches are asynchronous. */
  status (*make_current)(device *d); /* in the calling thread, for good */
  status (*hold)(device *d, void *stream,
                 graph_ref *held);                 /* for as long as the graph that the stream captures lives */
  uint64_t (*capture_of)(device *d, void *stream); /* a number for its capture, or 0 */
  status (*event_create)(device *d, void **event);
  void (*event_destroy)(device *d, void *event);
  status (*event_record)(device *d, void *event, void *stream);
  status (*event_precede)(device *d, void *event, void *stream); /* the stream's later work waits for it */
  status (*event_wait)(device *d, void *event);
  bool (*event_is_done)(device *d, void *event); /* it never waits */
  status (*capture_begin)(device *d, void *stream);
  status (*capture_end)(device *d, void *stream, void **graph);
  void (*graph_destroy)(device *d, void *graph);
  status (*graph_launch)(device *d, void *graph, void *stream);
  /* Launches a graph once and then some times, waits, and gives the time that the device took for the latter. */
  status (*graph_replay)(device *d, void *graph, void *stream, uint32_t times, double *seconds);
};

extern const backend cpu_backend;
/* NULL, with the reason as the thread's error, where there is no CUDA in this build or no GPU on this machine. */
const backend *cuda_backend_if_usable(void);

/* NVTX ranges of the calling thread. They are worth marking only where a profiler has asked for them. */
bool ranges_are_wanted(void);
void range_begin(const char *name);
void range_end(void);

extern const char *const backend_names[3]; /* by weft_backend */

/* WEFT_BACKEND_AUTO defers to the setting, and then takes CUDA where it is usable. */
status backend_choose(weft_backend wanted, const backend **result);

#endif
