/* Finds the word that a mistyped one was probably meant to be. */
#include "cli/spelling.h"

#include <ctype.h>
#include <string.h>

enum { LONGEST = 32 };

static int smaller(int a, int b) { return a < b ? a : b; }

/* Insertions, deletions, replacements and swaps of neighbours. */
static int edit_distance(const char *a, int a_length, const char *b, int b_length)
{
    int edits[LONGEST + 1][LONGEST + 1] = {{0}};
    for (int i = 0; i <= a_length; i++) {
        for (int j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                edits[i][j] = i + j;
                continue;
            }
            const int differs = tolower((unsigned char)a[i - 1]) != b[j - 1];
            edits[i][j] = smaller(smaller(edits[i - 1][j], edits[i][j - 1]) + 1,
                                  edits[i - 1][j - 1] + differs);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                edits[i][j] = smaller(edits[i][j], edits[i - 2][j - 2] + 1);
        }
    }
    return edits[a_length][b_length];
}

void ct_spelling_offer(ct_spelling *spelling, const char *known)
{
    const char *typed = spelling->typed + strspn(spelling->typed, "-");
    const char *word = known + strspn(known, "-");
    const size_t typed_length = strcspn(typed, "="), word_length = strlen(word);
    if (typed_length > LONGEST || word_length > LONGEST)
        return;
    int distance = edit_distance(typed, (int)typed_length, word, (int)word_length);
    if (typed_length >= 3 && strncmp(typed, word, typed_length) == 0)
        distance = smaller(distance, 1);
    const int tolerated = word_length > 4 ? 2 : 1;
    if (distance <= tolerated && (!spelling->best || distance < spelling->distance)) {
        spelling->best = known;
        spelling->distance = distance;
    }
}
