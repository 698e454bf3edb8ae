/* A host that runs an OpenMP region, forks, and only then loads the library named by its argument.
 * GNU OpenMP hangs in the child's first parallel region, so the library must start none. */
#include "convtune.h"

#include <dlfcn.h>
#include <omp.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define CALL(function) ((__typeof__(function) *)dlsym(library, #function))

static void count_right(void *user, const convtune_check_result *result)
{
    *(int *)user += result->ok ? 1 : -1000;
}

static int check_in_child(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    const convtune_context_options options = {
        .size = sizeof options, .threads = 2, .use_openblas = true};
    convtune_context *context = NULL;
    convtune_problem *problem = NULL;
    int right = 0;
    if (!library || CALL(convtune_context_create)(&options, &context) != CONVTUNE_OK ||
        CALL(convtune_problem_from_line)("gemm m=300 n=300 k=300", &problem) != CONVTUNE_OK ||
        CALL(convtune_check)(context, problem, NULL, count_right, &right) != CONVTUNE_OK)
        return 1;
    return right > 1 ? 0 : 1;
}

int main(int count, char **arguments)
{
    int team = 0;
#pragma omp parallel num_threads(2)
#pragma omp atomic
    team++;
    if (count != 2 || team != 2)
        return 1;
    if (fork() == 0) {
        alarm(240);
        _exit(check_in_child(arguments[1]));
    }
    int status = -1;
    wait(&status);
    printf("the child's status is %d\n", status);
    return status != 0;
}
