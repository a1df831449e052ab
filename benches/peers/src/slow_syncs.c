/* Preloaded into a server: makes each sync take SYNC_DELAY_US longer, as on a cloud disk, and adds a
 * byte to the file SYNC_LOG for it. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void delay(void) {
    int log = open(getenv("SYNC_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0600);
    if (write(log, ".", 1) != 1) abort();
    close(log);
    usleep(atoi(getenv("SYNC_DELAY_US")));
}

int fsync(int fd) {
    delay();
    return syscall(SYS_fsync, fd);
}

int fdatasync(int fd) {
    delay();
    return syscall(SYS_fdatasync, fd);
}

/* streamlog writes single bytes and headers with O_DSYNC. Asking for every write would slow all down. */
ssize_t pwrite64(int fd, const void *bytes, size_t len, off64_t offset) {
    if ((len == 1 || offset == 0) && fcntl(fd, F_GETFL) & O_DSYNC) delay();
    return syscall(SYS_pwrite64, fd, bytes, len, offset);
}
