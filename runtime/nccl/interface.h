/* The binary interface of libnccl.so.2, as weft provides it. The functions mean what they do in nccl.h, and
 * docs/nccl.md lists the differences. Types and built-in operators have the numbers of weft_type and weft_op, and a
 * stream is a cudaStream_t.
 *
 * The build reads the names of the functions from this file, to give each its alias for profilers. */
#ifndef WEFT_RUNTIME_NCCL_INTERFACE_H
#define WEFT_RUNTIME_NCCL_INTERFACE_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* ncclResult_t. */
typedef enum {
  RESULT_SUCCESS,
  RESULT_CUDA_ERROR,
  RESULT_SYSTEM_ERROR,
  RESULT_INTERNAL_ERROR,
  RESULT_INVALID_ARGUMENT,
  RESULT_INVALID_USAGE,
  RESULT_REMOTE_ERROR,
  RESULT_IN_PROGRESS,
  RESULT_TIMEOUT
} nccl_result;

enum {
  INTERFACE_VERSION = 23003, /* 2.30.3, the last without ncclParam's functions */
  BUILT_IN_OPERATORS = 5,    /* the operators that a user makes are numbered from here on */
  UNSET = INT_MIN,           /* NCCL_CONFIG_UNDEF_INT */
  SPLIT_NO_COLOR = -1,       /* NCCL_SPLIT_NOCOLOR */
  RANK_IS_KEPT = -1,         /* what a member passes to ncclCommGrow */
  SHRINK_ABORTS = 1          /* NCCL_SHRINK_ABORT */
};

/* NCCL_SUSPEND_MEM, and ncclCommMemStat_t. */
enum { SUSPENDS_MEMORY = 1 };
enum { STATISTIC_SUSPENDABLE, STATISTIC_IS_SUSPENDED, STATISTIC_KEPT, STATISTIC_TOTAL };

/* ncclScalarResidence_t. */
enum { SCALAR_ON_DEVICE, SCALAR_ON_HOST };

/* What NCCL's initialisers put into a `magic`: that of ncclSimInfo_t, and those of all other structs. */
#define ESTIMATE_MAGIC 0x74685283U
#define CONFIG_MAGIC 0xcafebeefU

/* An ncclComm_t points at one of these. */
typedef struct handle handle;

/* ncclUniqueId. */
typedef struct {
  char bytes[128];
} nccl_id;

/* The start of ncclConfig_t. A caller's may be shorter or longer, as its `size` says. Of the options, weft reads only
 * `blocking`, `max_blocks` (maxCTAs) and `name` (commName). */
typedef struct {
  size_t size;
  unsigned magic, version;
  int blocking, cluster_size, min_blocks, max_blocks;
  const char *network;
  int split_shares, traffic_class;
  const char *name;
} nccl_config;

/* ncclCollConfig_t. A caller's may lack the event, as its `size` says. All else is a hint that weft does not read. */
typedef struct {
  size_t size;
  unsigned magic, version;
  void *extensions;
  int min_blocks, max_blocks, switch_blocks, cluster_size;
  const char *algorithms;
  int forces_algorithms, block_policy;
  uint64_t profiler_tag;
  void *launch_event;
} nccl_call_config;

/* ncclSimInfo_t. */
typedef struct {
  size_t size;
  unsigned magic, version;
  float microseconds;
} nccl_estimate;

/* The start of ncclCommProperties_t. All that follows it describes the device API, and is zero where there is none. */
typedef struct {
  size_t size;
  unsigned magic, version;
  int rank, ranks, device, nvml_device;
  bool has_device_api, has_multimem;
  int gin_type;
  int teams; /* nLsaTeams: the groups of ranks that reach each other by loads and stores */
  bool has_puts;
  int railed_gin_type;
  uint64_t identity;
} nccl_properties;

/* ncclWaitSignalDesc_t. */
typedef struct {
  int signals, peer, index, context;
} nccl_wait;

/* ncclTeam_t. */
typedef struct {
  int ranks, rank, stride;
} nccl_team;

/* The version, errors and debugging. The last three do nothing. */
nccl_result ncclGetVersion(int *version);
const char *ncclGetErrorString(nccl_result result);
const char *ncclGetLastError(handle *nccl_comm);
void ncclResetDebugInit(void);
void ncclResetDebugInitInternal(void);
void ncclParamDumpAll(void);

/* Making communicators. */
nccl_result ncclGetUniqueId(nccl_id *id);
nccl_result ncclCommInitRank(handle **made, int ranks, nccl_id id, int rank);
nccl_result ncclCommInitRankConfig(handle **made, int ranks, nccl_id id, int rank, const nccl_config *config);
nccl_result ncclCommInitRankScalable(handle **made, int ranks, int rank, int id_count, const nccl_id *ids,
                                     const nccl_config *config);
nccl_result ncclCommInitAll(handle **made, int ranks, const int *devices);
nccl_result ncclCommSplit(handle *parent, int color, int key, handle **made, const nccl_config *config);
nccl_result ncclCommShrink(handle *parent, const int *excluded, int count, handle **made, const nccl_config *config,
                           int flags);
nccl_result ncclCommGetUniqueId(handle *parent, nccl_id *id);
nccl_result ncclCommGrow(handle *parent, int ranks, const nccl_id *id, int rank, handle **made,
                         const nccl_config *config);

/* Asking about a communicator, and ending it. */
nccl_result ncclCommCount(handle *nccl_comm, int *ranks);
nccl_result ncclCommUserRank(handle *nccl_comm, int *rank);
nccl_result ncclCommCuDevice(handle *nccl_comm, int *index);
nccl_result ncclCommQueryProperties(handle *nccl_comm, nccl_properties *properties);
nccl_result ncclCommGetAsyncError(handle *nccl_comm, nccl_result *state);
nccl_result ncclCommFinalize(handle *nccl_comm);
nccl_result ncclCommRevoke(handle *nccl_comm, int flags);
nccl_result ncclCommDestroy(handle *nccl_comm);
nccl_result ncclCommAbort(handle *nccl_comm);

/* Memory. */
nccl_result ncclMemAlloc(void **memory, size_t size);
nccl_result ncclMemFree(void *memory);
nccl_result ncclCommRegister(handle *nccl_comm, void *memory, size_t size, void **token);
nccl_result ncclCommDeregister(handle *nccl_comm, void *token);
nccl_result ncclCommWindowRegister(handle *nccl_comm, void *memory, size_t size, void **token, int flags);
nccl_result ncclCommWindowDeregister(handle *nccl_comm, void *token);
nccl_result ncclWinGetUserPtr(handle *nccl_comm, void *token, void **memory);

/* Suspending. */
nccl_result ncclCommSuspend(handle *nccl_comm, int flags);
nccl_result ncclCommResume(handle *nccl_comm);
nccl_result ncclCommMemStats(handle *nccl_comm, int statistic, uint64_t *value);

/* Premultiplied sums. */
nccl_result ncclRedOpCreatePreMulSum(int *op, const void *scalar, int type, int residence, handle *nccl_comm);
nccl_result ncclRedOpDestroy(int op, handle *nccl_comm);

/* Groups. */
nccl_result ncclGroupStart(void);
nccl_result ncclGroupEnd(void);
nccl_result ncclGroupSimulateEnd(nccl_estimate *estimate);

/* Collectives, sends and receives. */
nccl_result ncclAllReduce(const void *input, void *output, size_t count, int type, int op, handle *nccl_comm,
                          void *stream);
nccl_result ncclReduce(const void *input, void *output, size_t count, int type, int op, int root, handle *nccl_comm,
                       void *stream);
nccl_result ncclReduceScatter(const void *input, void *output, size_t count, int type, int op, handle *nccl_comm,
                              void *stream);
nccl_result ncclBroadcast(const void *input, void *output, size_t count, int type, int root, handle *nccl_comm,
                          void *stream);
nccl_result ncclBcast(void *buffer, size_t count, int type, int root, handle *nccl_comm, void *stream);
nccl_result ncclAllGather(const void *input, void *output, size_t count, int type, handle *nccl_comm, void *stream);
nccl_result ncclAlltoAll(const void *input, void *output, size_t count, int type, handle *nccl_comm, void *stream);
nccl_result ncclGather(const void *input, void *output, size_t count, int type, int root, handle *nccl_comm,
                       void *stream);
nccl_result ncclScatter(const void *input, void *output, size_t count, int type, int root, handle *nccl_comm,
                        void *stream);
nccl_result ncclSend(const void *input, size_t count, int type, int peer, handle *nccl_comm, void *stream);
nccl_result ncclRecv(void *output, size_t count, int type, int peer, handle *nccl_comm, void *stream);

/* One-sided calls. The index, the context and the flags must be 0. */
nccl_result ncclPutSignal(const void *input, size_t count, int type, int peer, void *window, size_t offset, int index,
                          int context, unsigned flags, handle *nccl_comm, void *stream);
nccl_result ncclSignal(int peer, int index, int context, unsigned flags, handle *nccl_comm, void *stream);
nccl_result ncclWaitSignal(int count, const nccl_wait *waits, handle *nccl_comm, void *stream);

/* The collectives again, with a configuration that may be NULL. */
nccl_result ncclAllReduceConfig(const void *input, void *output, size_t count, int type, int op, handle *nccl_comm,
                                void *stream, const nccl_call_config *config);
nccl_result ncclReduceConfig(const void *input, void *output, size_t count, int type, int op, int root,
                             handle *nccl_comm, void *stream, const nccl_call_config *config);
nccl_result ncclReduceScatterConfig(const void *input, void *output, size_t count, int type, int op, handle *nccl_comm,
                                    void *stream, const nccl_call_config *config);
nccl_result ncclBroadcastConfig(const void *input, void *output, size_t count, int type, int root, handle *nccl_comm,
                                void *stream, const nccl_call_config *config);
nccl_result ncclAllGatherConfig(const void *input, void *output, size_t count, int type, handle *nccl_comm,
                                void *stream, const nccl_call_config *config);
nccl_result ncclAlltoAllConfig(const void *input, void *output, size_t count, int type, handle *nccl_comm, void *stream,
                               const nccl_call_config *config);
nccl_result ncclGatherConfig(const void *input, void *output, size_t count, int type, int root, handle *nccl_comm,
                             void *stream, const nccl_call_config *config);
nccl_result ncclScatterConfig(const void *input, void *output, size_t count, int type, int root, handle *nccl_comm,
                              void *stream, const nccl_call_config *config);

/* The functions that weft exports only so that programs link. Each refuses, without reading its arguments. They are
 * listed by what they return: a result, a team of one rank, or -1. */
// clang-format off
#define REFUSED_WITH_RESULT(X) \
  X(ncclSetEncryption) X(ncclParamBind) X(ncclParamGet) X(ncclParamGetStr) X(ncclParamGetParameter) \
  X(ncclParamGetAllParameterKeys) X(ncclParamGetI8) X(ncclParamGetI16) X(ncclParamGetI32) X(ncclParamGetI64) \
  X(ncclParamGetU8) X(ncclParamGetU16) X(ncclParamGetU32) X(ncclParamGetU64) X(ncclDevCommCreate) \
  X(ncclDevCommDestroy) X(ncclGetLsaDevicePointer) X(ncclGetLsaMultimemDevicePointer) X(ncclGetMultimemDevicePointer) \
  X(ncclGetPeerDevicePointer) X(ncclLLA2ACreateRequirement) X(ncclLsaBarrierCreateRequirement) \
  X(ncclGinBarrierCreateRequirement) X(ncclGinInboxA2ACreateRequirement) X(ncclGinOutboxCreateRequirement) \
  X(ncclGetCftDeviceLeInfo) X(ncclGetMultimemDeviceLeInfo) X(ncclGetPeerDeviceLeInfo)
#define REFUSED_WITH_TEAM(X) X(ncclTeamWorld) X(ncclTeamLsa) X(ncclTeamRail) X(ncclTeamCft) X(ncclTeamCftMultimem)
#define REFUSED_WITH_NUMBER(X) X(ncclTeamRankToWorld) X(ncclTeamRankToLsa) X(ncclLLA2ACalcSlots)
// clang-format on

#endif
