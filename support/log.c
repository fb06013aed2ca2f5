#include "support/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "support/parse.h"
#include "support/settings.h"
#include "support/size_signal.h"

enum { MAX_TOPIC_BYTES = 64 };

/* "0" is the default, and turns nothing on. */
static const char *const topic_names[] = {[0] = "0",
                                          [LOG_SELECTION] = "selection",
                                          [LOG_TRANSPORT] = "transport",
                                          [LOG_COMPILER] = "compiler",
                                          [LOG_CALLS] = "calls",
                                          [LOG_ERRORS] = "errors",
                                          [LOG_BYTECODE] = "bytecode"};

static FILE *log_file;

status log_to_file(const char *path) {
  FILE *file = fopen(path, "we");
  if (!file) return FAIL(ERROR_FILE, "cannot write %s: %s", path, strerror(errno));

  /* Several processes may have been given the same file. */
  fcntl(fileno(file), F_SETFL, O_APPEND);
  setvbuf(file, NULL, _IOLBF, BUFSIZ);
  log_file = file;
  return OK;
}

FILE *log_destination(void) { return log_file ? log_file : stderr; }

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

status log_stream(log_topic topic, FILE **stream) {
  bool is_wanted;
  TRY(log_is_on(topic, &is_wanted));
  *stream = is_wanted ? log_destination() : NULL;
  return OK;
}

bool log_is_wanted(void) { return !same_name(setting_value(SETTING_LOG), topic_names[0]); }

log_topic log_warning_topic(log_topic topic) {
  bool logs_errors;
  return log_is_on(LOG_ERRORS, &logs_errors) == OK && logs_errors ? LOG_ERRORS : topic;
}

static void write_line(char *line) {
  for (char *character = line; *character; character++)
    if ((unsigned char)*character < ' ' && *character != '\n') *character = '?';

  size_signal_state before = size_signal_suppress();
  fprintf(log_destination(), "weft: %s\n", line);
  size_signal_restore(before);
}

void log_line(log_topic topic, const char *format, ...) {
  bool on;
  if (log_is_on(topic, &on) != OK || !on) return;

  char line[ERROR_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  write_line(line);
}

void log_unknown_settings(void) {
  static atomic_bool has_logged; /* it only picks the one caller that logs, and publishes nothing */
  if (atomic_exchange(&has_logged, true)) return;

  for (char **assignment = environ; assignment && *assignment; assignment++) {
    phrase warning = setting_describe_unknown(*assignment);
    if (*warning.text) write_line(warning.text);
  }
}
