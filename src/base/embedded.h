// Source files that Kintune carries inside itself and copies into what it generates: everything in
// runtime/ and src/emit/support/. The build makes the table (cmake/embed.cmake).
#pragma once

typedef struct {
    const char *name; // without its folder
    const char *text;
} EmbeddedFile;

extern const EmbeddedFile embedded_files[]; // ends with a NULL name

const char *embedded_text(const char *name); // the file must exist
