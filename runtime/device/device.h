/* What a rank runs on: a GPU, or some CPU threads. Each back end is one constant table of functions, and the rest of
 * the runtime reaches memory, streams and kernels only through that table.
 *
 * Whoever opens a device closes it, and first frees all that it made on it. All ranks of a process that are on one GPU
 * share one device, which any thread may use, and each rank on the CPU has its own, which takes one launch at a time.
 * Only make_current changes which CUDA context is current in the caller. */
#ifndef WEFT_RUNTIME_DEVICE_DEVICE_H
#define WEFT_RUNTIME_DEVICE_DEVICE_H

#include <sched.h>
#include <sys/types.h>

#include "interpreter/abi/launch.h"
#include "interpreter/one_sided/layout.h"
#include "runtime/base/api.h"
#include "runtime/base/graph_ref.h"

typedef struct backend backend;

/* Of a rank that has a GPU to itself. More would take multiprocessors from the kernels that run beside a call. */
enum { PREFERRED_GPU_BLOCKS = 32 };

/* What the ranks that share a device have to divide among themselves. They exchange it at set-up. */
typedef struct {
  uint64_t identity;         /* equal for one GPU in all processes; 0 for the CPU */
  uint32_t resident_blocks;  /* how many blocks can run at once, over all ranks */
  cpu_set_t cores;           /* those that the rank may run on; none for a GPU */
  uint32_t preferred_blocks; /* for a rank that has the device to itself */
} device_capacity;

/* Lets other processes of this host and user map some memory. It is plain data, which can be sent to them. */
typedef struct {
  int64_t process;    /* that owns the memory: its id on the CPU, and its process_identity on a GPU */
  int64_t number;     /* in that process: a file descriptor on the CPU, and a serial number on a GPU */
  char handle[64];    /* the file's inode on the CPU; on a GPU a CUDA IPC handle, or where to ask for virtual memory */
  int64_t is_virtual; /* it has been made by cuMemCreate */
} shared_memory;

/* The allocation that holds some address, or in virtual memory the neighbouring ones that hold some range. */
typedef struct {
  char *base;
  size_t size;
  uint64_t identity;    /* as allocation_id gives it, or a hash of those */
  bool may_be_remapped; /* its owner can put other memory at the address without freeing that */
  shared_memory description;
} allocation;

/* The part that all back ends have, at the start of their own struct. It is constant once the device is open. */
typedef struct {
  const backend *backend;
  int index;               /* CUDA's number for the GPU, or -1 for the CPU */
  char name[128];          /* for people to read */
  char kind[128];          /* the name, without what may differ between the ranks of one machine */
  char pci_address[16];    /* in lower case; empty for the CPU */
  bool needs_flush;        /* a NIC's writes may become visible to a kernel out of order: see weft_transport_memory */
  bool has_virtual_memory; /* it can allocate_virtual */
  device_capacity capacity;
  uint32_t concurrent_ranks; /* how many ranks of one process can have their launches run side by side */
  uint64_t preferred_slice;  /* how many bytes of a chunk should go through scratch memory in one pass */
  uint64_t min_sleep_ns;     /* of a thread that polls; 0 unless very many ranks share each core */
} device;

/* One launch for several ranks, each of which orders it on a stream of its own. */
typedef struct {
  kernel_launch kernel;   /* its parameter is not used */
  const launch *launches; /* one for each rank, on the host */
  void *const *streams;   /* one for each rank */
  launch *device_copy;    /* device memory with room for all the launches */
  uint32_t count;         /* of ranks */
} joint_launch;

/* A node of a graph that records an event, and the one node that it follows. Both are NULL until it is made. */
typedef struct {
  void *node, *follows;
} graph_record;

/* One GPU's part in a multicast object. One thread at a time may use it. */
typedef struct multicast_member multicast_member;

/* What all members of a multicast object have in common. */
typedef struct {
  uint32_t members;          /* each on a GPU of its own */
  size_t size;               /* of the memory that each binds, at least */
  shared_memory description; /* by which the others find the object, once its maker has filled it in */
} multicast_team;

struct backend {
  const char *name;
  weft_backend id;
  bool is_asynchronous;  /* a launch is only queued on a stream, and not complete on return */
  uint64_t packet_bytes; /* sends up to this size go as packets */

  /* ---- Devices. */

  status (*count_devices)(int *count);
  /* The index of the calling thread's device, or -1 if it has none. */
  int (*current_device)(void);
  /* How many multiprocessors the calling thread's green context has, or 0 if it is in none. NULL for the CPU. */
  uint32_t (*current_multiprocessors)(void);
  /* `blocks` is the most that a launch will have, or 0 for the default. */
  status (*open)(int index, uint32_t blocks, device **result);
  /* Tells the device how many ranks, this one included, may run on its `cores`. NULL for a GPU. */
  void (*share_cores)(device *self, uint32_t ranks);
  void (*close)(device *self);
  /* Lets the device reach the memory of another device of this process. */
  status (*enable_peer_access)(device *self, device *peer);

  /* ---- Memory of this process. */

  /* Allocates device memory that is zeroed, and aligned to 256 bytes. */
  status (*allocate)(device *self, size_t size, void **memory);
  /* The same without zeroing, which makes it safe while kernels wait, and during capture. */
  status (*allocate_uninitialized)(device *self, size_t size, void **memory);
  /* Frees memory from either of those, and accepts NULL. It may wait for all work on the device. */
  void (*release)(device *self, void *memory, size_t size);
  /* Allocates zeroed host memory that the device reads and writes at the same address. */
  status (*allocate_host)(device *self, size_t size, void **memory);
  /* Accepts NULL. */
  void (*release_host)(device *self, void *memory, size_t size);
  /* Lets the device use existing host memory at its host address, and undoes that. NULL where it always can. */
  status (*pin)(device *self, void *memory, size_t size);
  void (*unpin)(device *self, void *memory);
  /* Copies to, from or within the device, in the stream's order. A source on the host may be reused on return. */
  status (*copy)(device *self, void *to, const void *from, size_t size, void *stream);
  /* A copy that is complete on return. It waits for no stream of the caller's, and is safe while those capture. */
  status (*copy_blocking)(device *self, void *to, const void *from, size_t size);

  /* ---- Memory that others reach. Shared memory has no name, and goes with the last process that maps it. */

  /* Allocates zeroed device memory, which others can map by its description. */
  status (*allocate_shared)(device *self, size_t size, void **memory, shared_memory *description);
  status (*map_shared)(device *self, const shared_memory *description, size_t size, void **memory);
  /* Undoes map_shared, and for the memory's maker allocate_shared. */
  void (*unmap_shared)(device *self, void *memory, size_t size);
  /* The maker says that nobody else will map the memory. Mappings stay valid, and saying it twice does no harm. */
  void (*stop_sharing)(shared_memory *description);
  /* Finds the allocation that holds a range, or else its start. Fails where other processes cannot map it. */
  status (*export_allocation)(device *self, const void *address, size_t size, allocation *result);
  /* A number that tells the allocation at an address from others that have been there. 0 if `export_allocation` knows
   * none. */
  uint64_t (*allocation_id)(device *self, const void *address);
  /* The bytes from an address to the end of its allocation, or 0. NULL where no range can span several. */
  size_t (*allocation_rest)(device *self, const void *address);
  /* Lets launches copy from and to any memory of the ranks' processes. The table, which is by rank, must outlive the
   * last launch. NULL for a GPU. */
  status (*attach_processes)(device *self, const pid_t *processes);
  /* Whether the devices of this process that have connected can reach a range. NULL where they always can. */
  bool (*is_open_to_peers)(device *self, const void *address, size_t size);
  /* Lets them reach a range of virtual memory, and leaves any other as it is. NULL likewise. */
  status (*open_to_peers)(device *self, const void *address, size_t size);
  /* A file descriptor by which a NIC can reach device memory, or -1. The caller closes it. NULL for the CPU. */
  int (*export_dmabuf)(device *self, void *memory, size_t size);
  /* As allocate_shared, but by CUDA's virtual memory functions. NULL for the CPU. */
  status (*allocate_virtual)(device *self, size_t size, void **memory, shared_memory *description);
  /* Unmaps such memory, of this process or another, but keeps its addresses. No kernel may be using it. It leaves
   * any other memory, and doing it twice does no harm. NULL for the CPU, as is the next. */
  void (*empty_virtual)(device *self, void *memory);
  /* Undoes that. Memory of this process is new and zeroed, and that of another is what its maker has there now. */
  status (*refill_virtual)(device *self, void *memory);
  /* Gives the pages of some memory back to the system, after which they read as zeros. NULL for a GPU. */
  void (*discard)(void *memory, size_t size);

  /* ---- Multicast, by which one address stands for a place on several GPUs. All of these are NULL for the CPU. */

  /* Says why the device cannot be a member. */
  status (*multicast_check)(device *self);
  /* One member creates the object, and then the others join it. Leave it whatever the status. */
  status (*multicast_create)(device *self, multicast_team *team, multicast_member **member);
  status (*multicast_join)(device *self, const multicast_team *team, multicast_member **member);
  /* Binds the start of memory from allocate_virtual, and gives its multicast address, which is the same each time. It
   * waits without a limit until all members have joined, so call it only once they have. No kernel may use the address
   * until all have bound. */
  status (*multicast_bind)(multicast_member *member, void *memory, void **address);
  /* Lets go of the memory, which no kernel may be using. Doing it twice does no harm. */
  void (*multicast_unbind)(multicast_member *member);
  /* Waits for the device's kernels, unbinds, and frees the member. */
  void (*multicast_leave)(multicast_member *member);

  /* ---- Kernels. */

  /* Starts a kernel in the stream's order. On the CPU it has ended on return. On a GPU it is ERROR_LIMIT if the
   * stream is in a green context with fewer multiprocessors than the launch has blocks. */
  status (*launch)(device *self, const kernel_launch *chosen, void *stream);
  /* Waits on the host for all that the process has started on the device. Unlike freeing, it holds up no copy of
   * another thread, but no stream may be capturing. NULL for the CPU. */
  status (*await_launches)(device *self);
  /* Starts one kernel for several ranks. NULL for the CPU. */
  status (*launch_jointly)(device *self, const joint_launch *joint);
  /* Loads the kernels that write a trace, and measures how far their timer is ahead of wall_clock_ns(). It is safe
   * while streams capture. NULL for the CPU, which can always trace, and whose records use that clock. */
  status (*prepare_tracing)(device *self, int64_t *timer_offset_ns);
  /* Loads the kernel for puts, signals and waits, which may wait for running kernels. NULL for the CPU. */
  status (*prepare_one_sided)(device *self);
  /* Starts it as `launch` does, on at most so many blocks. */
  status (*launch_one_sided)(device *self, const one_sided_launch *work, uint32_t max_blocks, void *stream);
  /* Carries out a memory_sweep in the stream's order. Its buffers are whole vectors, and do not overlap in part. */
  status (*sweep)(device *self, const memory_sweep *sweep, void *stream);

  /* ---- Streams. On a GPU a stream is a CUstream, and on the CPU it is ignored. */

  status (*stream_create)(device *self, void **stream);
  void (*stream_destroy)(device *self, void *stream);
  /* Waits on the host until the stream's work is complete. */
  status (*stream_synchronize)(device *self, void *stream);
  bool (*is_capturing)(device *self, void *stream);

  /* ---- Contexts, events and graphs. All of these are NULL unless the back end `is_asynchronous`. */

  /* Makes the device the calling thread's, and leaves it so. */
  status (*make_current)(device *self);

  /* Has a thread of the driver call a function in the stream's order, or in each launch of the graph that it captures.
   * The function must not call the driver. */
  status (*stream_call_host)(device *self, void *stream, void (*function)(void *), void *argument);

  status (*event_create)(device *self, void **event);
  void (*event_destroy)(device *self, void *event);
  status (*event_record)(device *self, void *event, void *stream);
  /* Makes the stream's later work wait for the event's latest record. */
  status (*stream_wait_event)(device *self, void *event, void *stream);
  /* Waits on the host for the event's latest record. It is safe while streams capture. */
  status (*event_synchronize)(device *self, void *event);
  /* Whether the event's latest record has been reached. It never waits, and is safe while streams capture. */
  bool (*event_is_done)(device *self, void *event);

  /* A number that identifies the capture that the stream is in, or 0 if it is in none. */
  uint64_t (*capture_id)(device *self, void *stream);
  /* Makes the graph that the stream is capturing a holder of `held`, for as long as that graph or a copy of it
   * lives. */
  status (*graph_retain)(device *self, void *stream, graph_ref *held);
  /* In each launch of the graph that the stream is capturing, the stream's later work waits for the event's latest
   * record before that launch. */
  status (*graph_wait_event)(device *self, void *event, void *stream);
  /* Each launch of that graph records the event after the stream's latest kernel. A `record` that has been made before
   * is moved there, so a graph has one however many kernels it gets. */
  status (*graph_record_event)(device *self, void *event, void *stream, graph_record *record);
  status (*capture_begin)(device *self, void *stream);
  /* Ends a capture, and gives a graph that is ready to launch. */
  status (*capture_end)(device *self, void *stream, void **graph);
  void (*graph_destroy)(device *self, void *graph);
  status (*graph_launch)(device *self, void *graph, void *stream);
  /* Launches a graph once to warm up and then `times` more, waits, and gives the device's time for the latter. */
  status (*graph_replay)(device *self, void *graph, void *stream, uint32_t times, double *seconds);
};

#endif
