/* Lines on standard error, for the topics that WEFT_LOG lists. */
#ifndef WEFT_SUPPORT_LOG_H
#define WEFT_SUPPORT_LOG_H

#include "support/common.h"
#include "support/status.h"

typedef enum { LOG_SELECTION = 1, LOG_TRANSPORT, LOG_COMPILER, LOG_CALLS, LOG_ERRORS, LOG_BYTECODE } log_topic;

/* Also refuses a setting that names something else. */
status log_is_on(log_topic topic, bool *on);
void log_line(log_topic topic, const char *format, ...) PRINTF_LIKE(2);

#endif
