// The lines of the files that locations name: the model, and the Python code that it came from.
#pragma once

#include "lib/ir/ir.h"

typedef GHashTable Sources; // by file name

Sources *sources_create(void);
// Takes the text of a file that is already read. Other files are read when first asked for.
void sources_add(Sources *sources, const char *name, GString *text);

typedef struct {
  const char *file; // NULL where the location names none; lives as long as the context
  int line, column; // from 1; 0 where unknown
} SourcePlace;

SourcePlace source_place(MlirLocation location);

typedef struct {
  char *text; // valid UTF-8 without control characters; NULL if the line cannot be had
  int caret;  // the number of characters before the place's column
} Excerpt;

// The place's line, trimmed to the part around the column if it is long. The caller frees the text.
Excerpt sources_excerpt(Sources *sources, SourcePlace place);
