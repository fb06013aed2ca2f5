#include "runtime/observe/profiler.h"

#include "runtime/observe/launch_events.h"
#include "runtime/observe/ring_reader.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/thread.h"

enum {
  PAUSE_NS = 200000,                              /* between two looks at the rings */
  RECORDS_PER_BLOCK = SPAN_EXIT - SPAN_ENTRY + 1, /* of one launch */
  TIMED_EVENTS = EVENT_KERNEL_CHANNEL | EVENT_PROXY_OP,
};

/* It is in one of the profiler's three lists, unless it is being enqueued and is not timed. */
typedef struct followed_launch {
  profiler *owner;
  launch_events events;
  bool is_timed;     /* its blocks write into the rings */
  uint32_t blocks;   /* NONE until it has been enqueued, and 0 if that has failed */
  graph_ref *graphs; /* that have captured it */
  struct followed_launch *next;
} followed_launch;

struct profiler {
  device *device;
  trace_ring *rings; /* one for each block; NULL in a traced rank */
  uint32_t ring_count;
  pthread_t thread;
  bool running;
  followed_launch *enqueuing; /* between profiler_before and profiler_after, which only the calling thread uses */

  pthread_mutex_t lock;   /* guards the rest. Nobody calls the driver while holding it, since the driver takes it too */
  pthread_cond_t changed; /* a launch is under way where none was, or the profiler is stopping */
  bool stopping;
  bool shares_launches;
  event_reporter reporter;

  followed_launch *oldest, *newest; /* the timed eager launches that have not ended */
  followed_launch *captured, *spare;
  followed_launch *replay; /* the one among the captured that is running, which is before all eager ones */
  void *steps[FIFO_SLOTS]; /* the events of the proxy's sends that are under way */
  uint32_t open_steps;
};

/* ---- Launches that are under way. The caller holds the lock. */

static void push(followed_launch **list, followed_launch *added) {
  added->next = *list;
  *list = added;
}

static followed_launch *running_launch(const profiler *self) { return self->replay ? self->replay : self->oldest; }

static bool has_ended(const profiler *self, const followed_launch *running) {
  if (running->blocks == NONE) return false;

  for (uint32_t block = 0; block < running->blocks; block++)
    if (ring_written(&self->rings[block]) - self->rings[block].taken < RECORDS_PER_BLOCK) return false;
  return true;
}

static void report_kernel(profiler *self, const followed_launch *ended) {
  uint64_t start_ns = UINT64_MAX, end_ns = 0;
  for (uint32_t block = 0; block < ended->blocks; block++) {
    trace_ring *ring = &self->rings[block];
    const uint64_t next_launch = ring->taken + RECORDS_PER_BLOCK;
    start_ns = min_u64(start_ns, ring_record(ring, ring->taken)->start);
    end_ns = max_u64(end_ns, ring_record(ring, next_launch - 1)->end);
    ring_take(ring, next_launch);
  }
  launch_events_report_kernel(&self->reporter, &ended->events, start_ns, end_ns);
}

static void stop_step(profiler *self, uint32_t slot) {
  if (!self->steps[slot]) return;
  profiler_stop_event(&self->reporter.plugin, self->steps[slot]);
  self->steps[slot] = NULL;
  self->open_steps--;
}

/* A timed launch waits for its sends, so steps are left only if it has failed. */
static void retire_running_launch(profiler *self) {
  followed_launch *ended = running_launch(self);
  for (uint32_t slot = 0; self->open_steps; slot++) stop_step(self, slot);
  launch_events_stop_transfers(&self->reporter, &ended->events);

  if (self->replay) {
    self->replay = NULL;
  } else {
    self->oldest = ended->next;
    push(&self->spare, ended);
  }
}

static void report_ended_launches(profiler *self) {
  while (running_launch(self) && has_ended(self, running_launch(self))) {
    if (running_launch(self)->blocks) report_kernel(self, running_launch(self));
    retire_running_launch(self);
  }

  /* A shared launch has as many blocks as any of its ranks needs. This rank cannot count them, and times the first. */
  for (uint32_t block = 1; self->shares_launches && block < self->ring_count; block++)
    ring_take(&self->rings[block], ring_written(&self->rings[block]));
}

/* Call it before a launch becomes one that is under way. */
static void wake_reader(profiler *self) {
  if (!running_launch(self)) pthread_cond_signal(&self->changed);
}

static void *read_rings(void *argument) {
  profiler *self = argument;
  pthread_mutex_lock(&self->lock);
  while (!self->stopping) {
    report_ended_launches(self);
    if (running_launch(self))
      wait_until(&self->changed, &self->lock, clock_ns() + PAUSE_NS);
    else
      pthread_cond_wait(&self->changed, &self->lock);
  }
  pthread_mutex_unlock(&self->lock);
  return NULL;
}

/* ---- The proxy's sends. */

static void start_send(void *context, uint32_t slot, uint32_t peer, uint64_t bytes) {
  profiler *self = context;
  pthread_mutex_lock(&self->lock);
  report_ended_launches(self);

  followed_launch *sender = running_launch(self);
  if (sender) self->steps[slot] = launch_events_start_step(&self->reporter, &sender->events, peer, bytes);
  if (self->steps[slot]) self->open_steps++;
  pthread_mutex_unlock(&self->lock);
}

static void stop_send(void *context, uint32_t slot) {
  profiler *self = context;
  pthread_mutex_lock(&self->lock);
  stop_step(self, slot);
  pthread_mutex_unlock(&self->lock);
}

send_watcher profiler_send_watcher(profiler *self) {
  return (send_watcher){.context = self, .posted = start_send, .completed = stop_send};
}

/* ---- Captured launches. */

/* The driver calls this in each replay, when all earlier launches have ended and this one has not begun. */
static void begin_replay(void *argument) {
  followed_launch *replayed = argument;
  profiler *self = replayed->owner;
  pthread_mutex_lock(&self->lock);
  report_ended_launches(self);

  /* An earlier replay is still here only if an abort has cost it its records. */
  if (self->replay) retire_running_launch(self);
  launch_events_start(&self->reporter, &replayed->events);
  launch_events_stop(&self->reporter, &replayed->events);

  if (replayed->is_timed) {
    wake_reader(self);
    self->replay = replayed;
  }
  pthread_mutex_unlock(&self->lock);
}

/* The caller holds the lock. */
static void forget_destroyed_graphs(profiler *self) {
  followed_launch **place = &self->captured;
  while (*place) {
    followed_launch *each = *place;
    if (graph_ref_is_held(each->graphs) || each == self->replay) {
      place = &each->next;
    } else {
      *place = each->next;
      push(&self->spare, each);
    }
  }
}

/* The plugin may want more at a replay than it does now, so the launch is always timed. The caller holds the lock. */
static void keep_for_graph(profiler *self, followed_launch *added) {
  added->is_timed = self->rings != NULL;
  forget_destroyed_graphs(self);
  push(&self->captured, added);
}

static status add_to_graph(device *gpu, followed_launch *added) {
  TRY(gpu->backend->graph_retain(gpu, added->events.stream, added->graphs));
  return gpu->backend->stream_call_host(gpu, added->events.stream, begin_replay, added);
}

/* ---- Enqueuing. */

/* The caller holds the lock. */
static void start_eager_launch(profiler *self, followed_launch *added) {
  launch_events_start(&self->reporter, &added->events);
  added->is_timed = self->rings && added->events.wanted & TIMED_EVENTS;
  if (!added->is_timed) return;

  wake_reader(self);
  added->next = NULL;
  *(self->oldest ? &self->newest->next : &self->oldest) = added;
  self->newest = added;
}

/* Sets `enqueuing`, unless the launch has no call to report. The caller holds the lock. */
static status follow_launch(profiler *self, const observed_launch *seen, bool is_captured) {
  if (!self->spare) TRY(ARENA_NEW(&self->reporter.describer.memory, self->spare, 1));
  followed_launch *added = self->spare;
  TRY(profiled_calls_describe(&self->reporter.describer, seen, &added->events.described));
  if (!added->events.described.calls.count) return OK;
  if (is_captured && !added->graphs) TRY(graph_ref_create(&added->graphs));

  self->spare = added->next;
  added->owner = self;
  added->blocks = NONE;
  added->events.stream = seen->stream;
  added->events.is_captured = is_captured;
  self->shares_launches = seen->is_shared;
  self->enqueuing = added;

  if (is_captured)
    keep_for_graph(self, added);
  else
    start_eager_launch(self, added);
  return OK;
}

static status begin_enqueuing(profiler *self, const observed_launch *seen) {
  device *owner = self->device;
  const bool is_captured = owner->backend->is_capturing(owner, seen->stream);
  if (is_captured && !profiler_wanted_events(&self->reporter.plugin)) return OK;

  pthread_mutex_lock(&self->lock);
  status result = follow_launch(self, seen, is_captured);
  pthread_mutex_unlock(&self->lock);
  if (!self->enqueuing) return result;

  if (is_captured) TRY(add_to_graph(owner, self->enqueuing));
  if (self->enqueuing->is_timed) seen->work->trace = self->rings;
  return OK;
}

void profiler_before(profiler *self, const observed_launch *seen) {
  if (self->rings) {
    seen->work->trace = NULL;
    seen->work->trace_detail = TRACE_PHASES;
  }
  if (begin_enqueuing(self, seen) != OK) log_line(LOG_ERRORS, "the profiler misses a launch: %s", error_message());
}

void profiler_after(profiler *self, uint32_t blocks) {
  followed_launch *enqueued = self->enqueuing;
  if (!enqueued) return;
  self->enqueuing = NULL;

  pthread_mutex_lock(&self->lock);
  enqueued->blocks = self->shares_launches ? min_u32(blocks, 1) : blocks;
  if (!enqueued->events.is_captured) {
    launch_events_stop(&self->reporter, &enqueued->events);
    if (!enqueued->is_timed) push(&self->spare, enqueued);
  }
  report_ended_launches(self);
  pthread_mutex_unlock(&self->lock);
}

/* ---- Opening and closing. */

/* On the CPU a launch has ended when its call returns, so there the calling thread reads the rings. */
static status open_rings(profiler *self, uint32_t blocks) {
  device *owner = self->device;
  TRY(owner->backend->allocate_host(owner, blocks * sizeof *self->rings, (void **)&self->rings));
  self->ring_count = blocks;
  self->reporter.channels = 1;
  if (!owner->backend->is_asynchronous) return OK;

  int64_t timer_offset_ns;
  TRY(owner->backend->prepare_tracing(owner, &timer_offset_ns));
  return thread_start(&self->thread, &self->running, read_rings, self);
}

typedef struct {
  const profiler_options *options;
  profiler_context plugin;
  bool has_started;
} plugin_start;

/* A plugin asks CUDA which GPU the rank is on. The caller's current device must stay, so this has a thread to itself.
 */
static void *start_plugin(void *argument) {
  plugin_start *start = argument;
  device *owner = start->options->device;
  if (owner->backend->make_current) owner->backend->make_current(owner);

  const rank_info *info = start->options->info;
  profiled_rank rank = {.name = info->name,
                        .identity = info->identity,
                        .hosts = (int)start->options->hosts,
                        .ranks = (int)info->ranks,
                        .rank = (int)info->rank};
  start->has_started = profiler_context_start(&start->plugin, &rank);
  return NULL;
}

static status find_and_start_plugin(plugin_start *start) {
  if (!profiler_context_find(&start->plugin)) return OK;

  pthread_t thread;
  bool running;
  TRY(thread_start(&thread, &running, start_plugin, start));
  pthread_join(thread, NULL);
  return OK;
}

status profiler_open(const profiler_options *options, profiler **result) {
  *result = NULL;
  plugin_start start = {.options = options};
  TRY(find_and_start_plugin(&start));
  if (!start.has_started) return OK;

  profiler *self = malloc(sizeof *self);
  if (!self) {
    profiler_context_close(&start.plugin);
    return FAIL(ERROR_MEMORY, "out of memory for a profiler");
  }
  call_describer describer = {.info = options->info, .peers = options->peers, .programs = options->programs};
  *self = (profiler){.device = options->device,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .changed = PTHREAD_COND_INITIALIZER,
                     .reporter = {.plugin = start.plugin, .describer = describer}};
  *result = self;
  if (!options->is_traced) return open_rings(self, options->blocks);

  if (options->info->rank == 0)
    log_line(log_warning_topic(LOG_TRANSPORT), "the profiler plugin gets no kernel or proxy events, since %s is set",
             setting_name(SETTING_TRACE));
  return OK;
}

static void stop_reader(profiler *self) {
  pthread_mutex_lock(&self->lock);
  self->stopping = true;
  pthread_cond_signal(&self->changed);
  pthread_mutex_unlock(&self->lock);
  if (self->running) pthread_join(self->thread, NULL);
}

static void drop_graph_refs(const followed_launch *list) {
  for (const followed_launch *each = list; each; each = each->next) graph_ref_drop(each->graphs);
}

void profiler_close(profiler *self) {
  if (!self) return;
  stop_reader(self);
  report_ended_launches(self);
  while (running_launch(self)) retire_running_launch(self);
  profiler_context_close(&self->reporter.plugin);

  drop_graph_refs(self->captured);
  drop_graph_refs(self->spare);
  self->device->backend->release_host(self->device, self->rings, self->ring_count * sizeof *self->rings);
  arena_free(&self->reporter.describer.memory);
  free(self);
}
