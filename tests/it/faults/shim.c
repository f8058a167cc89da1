// Preloaded into a daemon. Files in its working directory drive it:
//   fail-sync    while it is there, every sync fails
//   clock-step   a symbolic link to the number of seconds that the wall clock is ahead
//   mountinfo    while it is there, it is read in the place of /proc/self/mountinfo
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int sync_by(long call, int fd) {
    if (access("fail-sync", F_OK) == 0) {
        errno = EIO;
        return -1;
    }
    return syscall(call, fd);
}

int fsync(int fd) { return sync_by(SYS_fsync, fd); }

int fdatasync(int fd) { return sync_by(SYS_fdatasync, fd); }

int clock_gettime(clockid_t clock, struct timespec *time) {
    char step[32] = {0};
    int before = errno;
    if (clock == CLOCK_REALTIME && readlink("clock-step", step, sizeof step - 1) < 0) {
        errno = before;
    }
    int status = syscall(SYS_clock_gettime, clock, time);
    time->tv_sec += atol(step);
    return status;
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if (strcmp(path, "/proc/self/mountinfo") == 0 && access("mountinfo", F_OK) == 0) {
        path = "mountinfo";
    }
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}
