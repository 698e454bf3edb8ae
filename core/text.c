/* Building and hashing text. */
#include "core/text.h"

#include <stdarg.h>
#include <stdio.h>

void ct_append(ct_text *text, const char *format, ...)
{
    const size_t room = text->capacity - text->length;
    va_list arguments;
    va_start(arguments, format);
    const int wanted = vsnprintf(text->data + text->length, room, format, arguments);
    va_end(arguments);
    if (wanted > 0)
        text->length += (size_t)wanted < room ? (size_t)wanted : room - 1;
}

uint64_t ct_hash(const char *text, size_t length)
{
    uint64_t hash = 0xcbf29ce484222325U;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (unsigned char)text[i]) * 0x100000001b3U;
    return hash;
}
