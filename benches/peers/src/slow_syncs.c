/* Preloaded into a server: makes each sync take SYNC_DELAY_US longer, as on a cloud disk, and adds a
 * byte to the file SYNC_LOG for it. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int slowly(long call, int fd) {
    int log = open(getenv("SYNC_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0600);
    if (write(log, ".", 1) != 1) abort();
    close(log);
    usleep(atoi(getenv("SYNC_DELAY_US")));
    return syscall(call, fd);
}

int fsync(int fd) { return slowly(SYS_fsync, fd); }

int fdatasync(int fd) { return slowly(SYS_fdatasync, fd); }
