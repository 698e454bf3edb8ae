/* Finds the word that a mistyped one was probably meant to be. */
#pragma once

/* Start with `ct_spelling spelling = {.typed = word}`, then offer every known word. */
typedef struct ct_spelling {
    const char *typed;
    const char *best; /* NULL if none is close */
    int distance;
} ct_spelling;

void ct_spelling_offer(ct_spelling *spelling, const char *known);
