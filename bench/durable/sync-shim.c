// For LD_PRELOAD. It counts each fsync, fdatasync and syncfs, and makes it longer. The delay and the counts are in the
// file that BENCH_SYNC_CONTROL names, so that one warmed broker can be measured with and without the delay.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static struct {
  atomic_uint delay_micros, file_syncs, file_system_syncs;
} *control;

__attribute__((constructor)) static void map_control(void) {
  int file = open(getenv("BENCH_SYNC_CONTROL"), O_RDWR);
  control = mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (control == MAP_FAILED) {
    perror("BENCH_SYNC_CONTROL");
    _exit(1);
  }
  close(file);
}

static int delayed(long call, int file, atomic_uint *count) {
  int result = syscall(call, file), cause = errno;
  unsigned micros = control->delay_micros;
  struct timespec left = {micros / 1000000, micros % 1000000 * 1000};
  while (micros > 0 && nanosleep(&left, &left) != 0 && errno == EINTR) {}
  ++*count;
  errno = cause;
  return result;
}

int fsync(int file) { return delayed(SYS_fsync, file, &control->file_syncs); }
int fdatasync(int file) { return delayed(SYS_fdatasync, file, &control->file_syncs); }
int syncfs(int file) { return delayed(SYS_syncfs, file, &control->file_system_syncs); }

// koffi looks syncfs up in libc's own handle, which passes over a preloaded library. So it gets this library's handle,
// in which every other name still leads to libc.
void *dlopen(const char *name, int flags) {
  void *(*real)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");
  return real(name && strcmp(name, "libc.so.6") == 0 ? SHIM_PATH : name, flags);
}
