#include "support/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "support/parse.h"
#include "support/settings.h"

enum { MAX_TOPIC_BYTES = 64 };

/* "0" is the default, and turns nothing on. */
static const char *const topic_names[] = {[0] = "0",
                                          [LOG_SELECTION] = "selection",
                                          [LOG_TRANSPORT] = "transport",
                                          [LOG_COMPILER] = "compiler",
                                          [LOG_CALLS] = "calls",
                                          [LOG_ERRORS] = "errors",
                                          [LOG_BYTECODE] = "bytecode"};

status log_is_on(log_topic topic, bool *on) {
  *on = false;

  const char *rest = setting_value(SETTING_LOG);
  while (rest) {
    const size_t length = strcspn(rest, ",");
    char name[MAX_TOPIC_BYTES];
    snprintf(name, sizeof name, "%.*s", (int)length, rest);

    uint32_t listed;
    TRY(parse_choice(settings[SETTING_LOG].name, name, topic_names, COUNT_OF(topic_names), &listed));
    if (listed == topic) *on = true;
    rest = rest[length] == ',' ? rest + length + 1 : NULL;
  }
  return OK;
}

log_topic log_warning_topic(log_topic topic) {
  bool logs_errors;
  return log_is_on(LOG_ERRORS, &logs_errors) == OK && logs_errors ? LOG_ERRORS : topic;
}

void log_line(log_topic topic, const char *format, ...) {
  bool on;
  if (log_is_on(topic, &on) != OK || !on) return;

  char line[ERROR_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);

  for (char *character = line; *character; character++)
    if ((unsigned char)*character < ' ' && *character != '\n') *character = '?';
  fprintf(stderr, "weft: %s\n", line);
}
