/* Aligned tables on standard output. */
#include "cli/table.h"

#include "cli/progress.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { GAP = 2 };

static int characters_in(const char *text)
{
    int count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

void ct_table_cell(ct_table *table, const char *format, ...)
{
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (char *at = text; *at; at++)
        if ((unsigned char)*at < ' ')
            *at = ' ';
    table->cells = ct_resize(table->cells, table->cell_count + 1, sizeof(char *));
    table->cells[table->cell_count++] = ct_new_string("%s", text);
}

static void widen(ct_column *column, const char *text)
{
    if (characters_in(text) > column->width)
        column->width = characters_in(text);
}

/* Blanks are owed until text follows them, so that no line ends in any. */
static void print_cell(const ct_table *table, int index, const char *text, int *owed)
{
    const ct_column *column = &table->columns[index];
    const int padding = column->width - characters_in(text);
    *owed = (index == 0 ? table->indent : *owed + GAP) + (column->right ? padding : 0);
    if (*text) {
        printf("%*s%s", *owed, "", text);
        *owed = 0;
    }
    *owed += column->right ? 0 : padding;
    if (index == table->column_count - 1)
        putchar('\n');
}

bool ct_table_flush(ct_table *table)
{
    const int columns = table->column_count;
    const bool heading = !table->started && table->columns[0].title && table->cell_count > 0;
    for (int i = 0; heading && i < columns; i++)
        widen(&table->columns[i], table->columns[i].title);
    for (size_t i = 0; i < table->cell_count; i++)
        widen(&table->columns[i % columns], table->cells[i]);

    ct_progress_hide();
    int owed = 0;
    for (int i = 0; heading && i < columns; i++)
        print_cell(table, i, table->columns[i].title, &owed);
    for (size_t i = 0; i < table->cell_count; i++) {
        print_cell(table, (int)(i % columns), table->cells[i], &owed);
        free(table->cells[i]);
    }
    table->started |= heading;
    free(table->cells);
    table->cells = NULL;
    table->cell_count = 0;
    return ct_flush_output();
}
