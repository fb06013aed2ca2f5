#include "support/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "support/parse.h"
#include "support/settings.h"

status log_is_on(log_topic topic, bool *on) {
  static const char *const names[] = {"0", "selection", "transport", "compiler", "calls", "errors", "bytecode"};
  *on = false;
  for (const char *next = setting_value(SETTING_LOG);; next++) {
    char name[64];
    uint32_t index;
    snprintf(name, sizeof name, "%.*s", (int)strcspn(next, ","), next);
    TRY(parse_choice(settings[SETTING_LOG].name, name, names, COUNT_OF(names), &index));
    *on |= index == topic;
    if (!(next = strchr(next, ','))) return OK;
  }
}

void log_line(log_topic topic, const char *format, ...) {
  bool on;
  if (log_is_on(topic, &on) != OK || !on) return;
  char line[ERROR_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  for (char *c = line; *c; c++)
    if ((unsigned char)*c < ' ' && *c != '\n') *c = '?';
  fprintf(stderr, "weft: %s\n", line);
}
