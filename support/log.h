/* Lines for the topics that WEFT_LOG lists, on standard error or in a file. Any thread may log, and a line is written
 * in one piece. */
#ifndef WEFT_SUPPORT_LOG_H
#define WEFT_SUPPORT_LOG_H

#include <stdio.h>

#include "support/common.h"
#include "support/status.h"

typedef enum { LOG_SELECTION = 1, LOG_TRANSPORT, LOG_COMPILER, LOG_CALLS, LOG_ERRORS, LOG_BYTECODE } log_topic;

/* Says whether WEFT_LOG lists the topic. It fails if the setting lists anything that is no topic. */
status log_is_on(log_topic topic, bool *on);

/* Sends the log to a file for good, which starts empty. Call it before any other thread logs. */
status log_to_file(const char *path);
/* Where the log goes, for a caller that writes more than a line. */
FILE *log_destination(void);
/* Gives that if the topic is on, and otherwise NULL. It fails as log_is_on does. */
status log_stream(log_topic topic, FILE **stream);

/* The topic for a warning that belongs to `topic`, so that it is printed once if either that or the errors are on. */
log_topic log_warning_topic(log_topic topic);

/* Prints "weft: " and the line, if the topic is on. Control characters other than newlines become question marks, since
 * a line may quote a plan's name or a peer's message. */
void log_line(log_topic topic, const char *format, ...) PRINTF_LIKE(2);

/* Names each variable that begins with WEFT_ and is no setting, whatever the topics. Only the first call does so. */
void log_unknown_settings(void);
/* Whether WEFT_LOG lists any topic. */
bool log_is_wanted(void);

#endif
