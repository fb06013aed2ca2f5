/* The packet kernel. See parameter.h. */
#include "interpreter/cuda/entry_point.cuh"
#include "interpreter/cuda/packet/call.cuh"

/* An arithmetic has an entry point for each size of parameter, and one traced entry point for both. The loader's
 * empty launch has no arena. */
#define PACKET_ENTRY_POINTS(name, Math)                                                                                \
  ENTRY_POINT(name##_short, MAX_PACKET_THREADS, sized_packet_parameter<SHORT_PACKET_WORDS>, call) {                    \
    if (call.header.arena) run_packet<false, Math>(call);                                                              \
  }                                                                                                                    \
  ENTRY_POINT(name##_long, MAX_PACKET_THREADS, sized_packet_parameter<MAX_PACKET_WORDS>, call) {                       \
    if (call.header.arena) run_packet<false, Math>(call);                                                              \
  }                                                                                                                    \
  TRACED_ENTRY_POINT(name##_traced, MAX_PACKET_THREADS, sized_packet_parameter<MAX_PACKET_WORDS>, call) {              \
    begin_trace(call.header.trace, TRACE_PHASES, call.header.report, call.header.timeout_ns);                          \
    if (call.header.arena) run_packet<true, Math>(call);                                                               \
    end_trace();                                                                                                       \
  }

PACKET_ENTRY_POINTS(weft_packet_f32, scaled_sum<float>)
PACKET_ENTRY_POINTS(weft_packet_f16, scaled_sum<__half2>)
PACKET_ENTRY_POINTS(weft_packet_bf16, scaled_sum<__nv_bfloat162>)
PACKET_ENTRY_POINTS(weft_packet_any, any_arithmetic)
PACKET_ENTRY_POINTS(weft_packet_in_floats, sum_in_floats)
