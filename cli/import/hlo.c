/* The syntax of XLA's HLO text: shapes, names, operands and attributes. */
#include "cli/import/hlo.h"

#include <ctype.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

typedef struct definition {
    ct_hlo_name name;
    const char *shape;
} definition;

static bool in_name(char letter)
{
    return isalnum((unsigned char)letter) || letter == '_' || letter == '.' || letter == '-';
}

static int name_length(const char *text)
{
    int length = 0;
    while (length < 4096 && in_name(text[length]))
        length++;
    return length;
}

static bool starts_with_shape(const char *text)
{
    return name_length(text) > 0 && text[name_length(text)] == '[';
}

ct_hlo_name ct_hlo_name_before(const char *line, const char *end)
{
    const char *start = end;
    while (start > line && end - start < 4096 && in_name(start[-1]))
        start--;
    return (ct_hlo_name){start, (int)(end - start)};
}

static int by_name(const void *left, const void *right)
{
    const ct_hlo_name *a = &((const definition *)left)->name;
    const ct_hlo_name *b = &((const definition *)right)->name;
    return a->length != b->length ? a->length - b->length : memcmp(a->text, b->text, a->length);
}

void ct_hlo_define(ct_hlo_scope *scope, const char *line, bool replace)
{
    for (const char *equals = strstr(line, " = "); equals; equals = strstr(equals + 1, " = ")) {
        const definition wanted = {ct_hlo_name_before(line, equals), equals + 3};
        if (wanted.name.length == 0 || !starts_with_shape(wanted.shape))
            continue;
        definition *added = ct_resize(NULL, 1, sizeof *added);
        *added = wanted;
        definition **slot = tsearch(added, &scope->names, by_name);
        if (slot && replace)
            (*slot)->shape = wanted.shape;
        if (!slot || *slot != added)
            free(added);
    }
}

bool ct_hlo_ends_scope(const char *line)
{
    const bool closes = line[0] == '}' && (line[1] == '\0' || line[1] == ' ' || line[1] == ',');
    return closes || strstr(line, "HloModule ");
}

void ct_hlo_forget(ct_hlo_scope *scope)
{
    tdestroy(scope->names, free);
    scope->names = NULL;
}

/* Numbers with commas; -1 if there are too many. */
static int read_list(const char **at, int64_t *values)
{
    int count = 0;
    for (int64_t value = 0; ct_scan_number(at, &value); ct_skip(at, " ")) {
        if (count == CT_MAX_DIMENSIONS)
            return -1;
        values[count++] = value;
        ct_skip(at, ",");
    }
    return count;
}

/* Without braces, the last dimension is the innermost. */
static bool read_layout(const ct_log_place *place, const char **at, ct_hlo_shape *shape)
{
    for (int i = 0; i < shape->rank; i++)
        shape->minor_to_major[i] = shape->rank - 1 - i;
    if (!ct_skip(at, "{"))
        return true;
    int64_t order[CT_MAX_DIMENSIONS] = {0};
    const int count = read_list(at, order);
    unsigned seen = 0;
    for (int i = 0; i < count; i++) {
        seen |= order[i] >= 0 && order[i] < shape->rank ? 1U << order[i] : 0;
        shape->minor_to_major[i] = (int)order[i];
    }
    if (count != shape->rank || seen != (1U << count) - 1)
        return ct_refuse(place, "a layout does not list each dimension once");
    int64_t memory_space = 0;
    if (ct_skip(at, ":S(") && ct_scan_number(at, &memory_space))
        ct_skip(at, ")");
    return ct_skip(at, "}") ||
           ct_refuse(place, "a tiled layout cannot be represented: '%.20s'", *at);
}

bool ct_hlo_read_shape(const ct_log_place *place, const char **at, ct_hlo_shape *shape)
{
    const char *start = *at;
    const int length = name_length(start);
    if (!starts_with_shape(start))
        return ct_refuse(place, "expected a shape at '%.30s'", start);
    shape->dtype = ct_known_dtype(start, length);
    if (!shape->dtype)
        return ct_refuse(place, "the type %.*s is not supported", length, start);
    *at += length + 1;
    shape->rank = read_list(at, shape->sizes);
    if (shape->rank < 0)
        return ct_refuse(place, "more than 3 spatial dimensions are not supported");
    if (!ct_skip(at, "]"))
        return ct_refuse(place, "the shape '%.*s' is dynamic, too large or cut short",
                         (int)strcspn(start, " {"), start);
    return read_layout(place, at, shape);
}

bool ct_hlo_read_operand(const ct_log_place *place, const ct_hlo_scope *scope, const char **at,
                         ct_hlo_operand *operand)
{
    *at += strspn(*at, ", ");
    const bool has_shape = starts_with_shape(*at);
    if (has_shape && !ct_hlo_read_shape(place, at, &operand->shape))
        return false;
    *at += strspn(*at, " %");
    const definition wanted = {.name = {*at, name_length(*at)}};
    *at += wanted.name.length;
    definition *const *found = tfind(&wanted, &scope->names, by_name);
    operand->definition = found ? (*found)->shape : NULL;
    if (has_shape)
        return true;
    if (wanted.name.length == 0)
        return ct_refuse(place, "an operand is missing");
    if (!found)
        return ct_refuse(place,
                         "the operand shapes are missing (%%%.*s is not defined here); an HLO dump "
                         "has them: set XLA_FLAGS=--xla_dump_to=DIR",
                         wanted.name.length, wanted.name.text);
    const char *shape = operand->definition;
    return ct_hlo_read_shape(place, &shape, &operand->shape);
}

const char *ct_hlo_attribute(const char *at, const char *key)
{
    /* Metadata repeats the names of attributes, inside its braces. */
    for (int depth = 0; *at; at++) {
        depth += (*at == '{') - (*at == '}');
        const char *value = at + 1;
        if (depth != 0 || *at != ',')
            continue;
        value += strspn(value, " ");
        if (ct_skip(&value, key) && ct_skip(&value, "="))
            return value;
    }
    return NULL;
}
