// The disk's own limit, with no broker and no network. Each writer appends BYTES to each of its files and syncs, again
// and again: with fdatasync if it has one file, and otherwise with syncfs. It prints the rounds and the seconds.
// Arguments: DIRECTORY SECONDS MAX_ROUNDS WRITERS FILES BYTES
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double deadline;
static long max_rounds, file_count, size;
static char *bytes;
static atomic_long rounds;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static void *write_rounds(void *given) {
  int *files = given;
  do {
    for (long at = 0; at < file_count; at++)
      if (write(files[at], bytes, size) != size) err(1, "write");
    if (file_count == 1 ? fdatasync(files[0]) : syncfs(files[0])) err(1, "sync");
  } while (++rounds < max_rounds && now() < deadline);
  return NULL;
}

int main(int count, char **words) {
  if (count != 7) errx(1, "Give DIRECTORY SECONDS MAX_ROUNDS WRITERS FILES BYTES");
  if (chdir(words[1])) err(1, "%s", words[1]);
  long writer_count = atol(words[4]);
  max_rounds = atol(words[3]);
  file_count = atol(words[5]);
  size = atol(words[6]);
  if (!(bytes = malloc(size))) err(1, "malloc");
  for (long at = 0; at < size; at++) bytes[at] = rand();
  int files[writer_count * file_count];
  for (long at = 0; at < writer_count * file_count; at++) {
    char name[32];
    snprintf(name, sizeof name, "%ld.log", at);
    if ((files[at] = open(name, O_WRONLY | O_CREAT | O_EXCL, 0600)) < 0) err(1, "%s", name);
  }
  pthread_t writers[writer_count];
  double start = now();
  deadline = start + atof(words[2]);
  for (long at = 0; at < writer_count; at++)
    if (pthread_create(&writers[at], NULL, write_rounds, &files[at * file_count])) errx(1, "No thread");
  for (long at = 0; at < writer_count; at++) pthread_join(writers[at], NULL);
  printf("%ld %f\n", rounds, now() - start);
}
