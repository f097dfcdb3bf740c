/* Is linked to no HDF5, and loads libraries built from cube.c in one of several ways. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *use(const char *path, int flags, const char *name) {
    void *library = dlopen(path, flags);
    if (!library) fputs(dlerror(), stderr), exit(9);
    ((void (*)(const char *))dlsym(library, "cube"))(name);
    return library;
}

static char **words;
static pthread_barrier_t finished;

/* Each thread has a copy of HDF5 to itself. */
static void *cycle(void *which) {
    for (int n = 0; n < 100; n++) {
        char name[20];
        sprintf(name, "%c%d", which ? 'a' : 'b', n);
        dlclose(use(words[which ? 2 : 3], RTLD_NOW, name));
    }
    /* A thread that ended would run the destructors of an HDF5 that is gone. */
    if (pthread_barrier_wait(&finished)) _exit(0);
    return pause(), NULL;
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "cycles")) {
        pthread_t thread;
        words = argv;
        pthread_barrier_init(&finished, NULL, 2);
        pthread_create(&thread, NULL, cycle, argv);
        cycle(NULL);
    }
    for (int n = 2; n < argc; n++) use(argv[n], atoi(argv[1]), (char[]){'a' + n - 2, 0});
    return 0;
}
