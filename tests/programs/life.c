/* Each scenario writes at an awkward moment in the life of a process. */
#include "common.h"
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

static void numbered(char letter, int n) {
    char name[20];
    sprintf(name, "%c%d", letter, n);
    write_file(name, n + 1);
}

/* HDF5's own state must not be forked mid-call, so the thread holds this; the shim's helper and the hub run on. */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static void *keep_writing(void *unused) {
    double *values = ramp(1 << 17, 1);
    for (int n = 0; n < 40; n++) {
        char name[20];
        sprintf(name, "large%d.h5", n);
        pthread_mutex_lock(&turn);
        hid_t file = new_file(name), dataset = new_dataset(file, "large", H5T_NATIVE_DOUBLE, 1, DIMS(1 << 17), NULL);
        OK(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, DEFAULT, values));
        H5Dclose(dataset);
        H5Fclose(file);
        pthread_mutex_unlock(&turn);
        usleep(200);
    }
    return NULL;
}

static void forks(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, keep_writing, NULL);
    for (int n = 0, status; n < 40; n++) {
        /* Every other child is forked at any moment, and uses no HDF5. */
        if (n % 2) pthread_mutex_lock(&turn);
        pid_t child = fork();
        if (child == 0 && n % 2) numbered('c', n);
        if (child == 0) _exit(0);
        if (n % 2) pthread_mutex_unlock(&turn);
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    pthread_join(thread, NULL);
}

static void *keep_creating(void *letter) {
    char name[20];
    sprintf(name, "%s.h5", (char *)letter);
    hid_t file = new_file(name);
    for (int n = 0; n < 3000; n++) sprintf(name, "%s%d", (char *)letter, n), write_cube(file, name, 1);
    OK(H5Fclose(file));
    return NULL;
}

/* Needs a thread-safe HDF5. Threads meet at the shim's locks, while children are forked that use no HDF5. */
static void crowd(void) {
    pthread_t threads[4];
    H5open();
    for (int n = 0; n < 4; n++) pthread_create(threads + n, NULL, keep_creating, (char *[]){"a", "b", "c", "d"}[n]);
    for (int n = 0, status; n < 40; n++) {
        pid_t child = fork();
        if (child == 0) _exit(0);
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    for (int n = 0; n < 4; n++) pthread_join(threads[n], NULL);
}

static void five(void) {
    for (int n = 0; n < 5; n++) numbered('x', n);
}

static void quits(void) { five(), _exit(0); }

static void killed(void) { five(), raise(SIGKILL); }

static void replaced(void) { five(), execlp("true", "true", NULL); }

static void at_exit(void) { write_file("at_exit", 1); }

static void at_thread_end(void *unused) { write_file("at_thread_end", 2); }

static void *end_soon(void *key) {
    write_file("in_thread", 3);
    pthread_setspecific(*(pthread_key_t *)key, key);
    return NULL;
}

static void late(void) {
    pthread_t thread;
    pthread_key_t key;
    write_file("early", 4);
    atexit(at_exit);
    pthread_key_create(&key, at_thread_end);
    pthread_create(&thread, NULL, end_soon, &key);
    pthread_join(thread, NULL);
}

static void closes_all(void) {
    write_file("before", 1);
    for (int fd = 3; fd < 1024; fd++) close(fd);
    for (int fd = 3; fd < 64; fd++) CHECK(open("own", O_WRONLY | O_CREAT | O_APPEND, 0666) == fd);
    usleep(50000);
    write_file("after", 2);
    for (int fd = 3; fd < 64; fd++) CHECK(lseek(fd, 0, SEEK_END) == 0);
}

/* A signal that this thread blocks must stay pending, and not end the process by way of the shim's thread. */
static void blocks_signals(void) {
    sigset_t all;
    keep_writing(NULL);
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    kill(getpid(), SIGTERM);
    usleep(50000);
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        CHECK(sigaction(number, NULL, &action) == 0 && (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN));
    }
}

int main(int argc, char **argv) {
    SCENARIO(forks);
    SCENARIO(crowd);
    SCENARIO(quits);
    SCENARIO(killed);
    SCENARIO(replaced);
    SCENARIO(late);
    SCENARIO(closes_all);
    SCENARIO(blocks_signals);
    return 1;
}
