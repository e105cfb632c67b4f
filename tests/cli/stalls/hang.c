/* Preloaded into the program under test, on glibc.
 *
 * HUNG_CALL=N never returns from the Nth call, from 0, on anything in the working folder. Only the
 * first call from each place in the program counts. It prints "@hung CALL PATH", moves the clock
 * past the program's patience, and ends the process if nobody has done so a minute later. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { MOST_PLACES = 4096, MOST_FRAMES = 64, SKIPPED_SECONDS = 21, LAST_SECOND = 60 };

static char folder[PATH_MAX];
static long hung_call;
static atomic_int skipped_seconds;

__attribute__((constructor)) static void configure(void) {
    hung_call = atol(getenv("HUNG_CALL"));
    if (!getcwd(folder, sizeof folder)) abort();
}

/* The number of the caller's stack among all that were seen, or -1 if it was seen before. */
static long new_place(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static uintptr_t places[MOST_PLACES];
    static long count;
    void *frames[MOST_FRAMES];
    uintptr_t place = 0;
    for (int left = backtrace(frames, MOST_FRAMES); left--;)
        place = place * 1000003 + (uintptr_t)frames[left];
    pthread_mutex_lock(&lock);
    long number = 0;
    while (number < count && places[number] != place) ++number;
    if (number == MOST_PLACES) abort();
    if (number == count) places[count++] = place;
    else number = -1;
    pthread_mutex_unlock(&lock);
    return number;
}

static void on_path(const char *call, const char *path) {
    if (!folder[0] || (path[0] == '/' && strncmp(path, folder, strlen(folder)) != 0)) return;
    if (new_place() != hung_call) return;
    dprintf(STDOUT_FILENO, "\n@hung %s %s\n", call, path);
    /* A thread that went to sleep by the moved clock would oversleep. */
    usleep(200000);
    skipped_seconds = SKIPPED_SECONDS;
    sleep(LAST_SECOND);
    _exit(1);
}

static void on_file(const char *call, int file) {
    char link[32], path[PATH_MAX] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    syscall(SYS_readlinkat, AT_FDCWD, link, path, sizeof path - 1);
    if (path[0] == '/') on_path(call, path);
}

static void on_either(const char *call, int file, const char *path) {
    /* Rust probes for statx with a null path, which the header rules out. */
    const char *volatile named = path;
    if (file != AT_FDCWD) on_file(call, file);
    else if (named) on_path(call, path);
}

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define BY_PATH(name, ...) { on_path(#name, path); return NEXT(name)(__VA_ARGS__); }
#define BY_FILE(name, ...) { on_file(#name, file); return NEXT(name)(__VA_ARGS__); }

int mkdir(const char *path, mode_t mode) BY_PATH(mkdir, path, mode)
int rmdir(const char *path) BY_PATH(rmdir, path)
int unlink(const char *path) BY_PATH(unlink, path)
int rename(const char *path, const char *to) BY_PATH(rename, path, to)
int stat64(const char *path, struct stat64 *into) BY_PATH(stat64, path, into)
int lstat64(const char *path, struct stat64 *into) BY_PATH(lstat64, path, into)
int statvfs(const char *path, struct statvfs *into) BY_PATH(statvfs, path, into)
char *realpath(const char *path, char *into) BY_PATH(realpath, path, into)
ssize_t readlink(const char *path, char *into, size_t size) BY_PATH(readlink, path, into, size)
DIR *opendir(const char *path) BY_PATH(opendir, path)
FILE *fopen(const char *path, const char *mode) BY_PATH(fopen, path, mode)
int linkat(int at, const char *path, int to_at, const char *to, int flags)
    BY_PATH(linkat, at, path, to_at, to, flags)

int fsync(int file) BY_FILE(fsync, file)
int flock(int file, int how) BY_FILE(flock, file, how)
int fchmod(int file, mode_t mode) BY_FILE(fchmod, file, mode)
int ftruncate64(int file, off64_t size) BY_FILE(ftruncate64, file, size)
ssize_t read(int file, void *into, size_t size) BY_FILE(read, file, into, size)
ssize_t write(int file, const void *from, size_t size) BY_FILE(write, file, from, size)
ssize_t pread64(int file, void *into, size_t size, off64_t at) BY_FILE(pread64, file, into, size, at)

int statx(int file, const char *path, int flags, unsigned mask, struct statx *into) {
    on_either("statx", file, path);
    return syscall(SYS_statx, file, path, flags, mask, into);
}

struct dirent64 *readdir64(DIR *entries) {
    on_file("readdir64", dirfd(entries));
    return NEXT(readdir64)(entries);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const int mode = va_arg(rest, int);
    va_end(rest);
    on_path("open64", path);
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    const int failed = syscall(SYS_clock_gettime, clock, now);
    if (!failed && clock == CLOCK_MONOTONIC) now->tv_sec += skipped_seconds;
    return failed;
}
