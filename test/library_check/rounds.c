/* Rounds of loading two models onto one pool, calling them from 8 threads, and unloading them.
 * usage: rounds ROUNDS, in the folder of libsmall.so and libother.so */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include "small.h"

enum { CALLERS = 8 };

typedef struct {
  char path[32];
  void *handle;
  int factor;
  Run *run;
  int32_t (*open)(XtirPool *), (*close)(void), (*set_threads)(int32_t);
  XtirPool *(*pool)(void);
} Model;

static Model models[2];
static int first_to_go;
static pthread_barrier_t step, end;

static void *find(Model *model, const char *name, const char *function) {
  char symbol[64];
  snprintf(symbol, sizeof symbol, "xtir_%s_%s", name, function);
  void *found = dlsym(model->handle, symbol);
  CHECK(found != NULL);
  return found;
}

static void load(Model *model, const char *name, int factor, XtirPool *pool) {
  snprintf(model->path, sizeof model->path, "./lib%s.so", name);
  CHECK((model->handle = dlopen(model->path, RTLD_NOW)) != NULL);
  model->factor = factor;
  model->run = find(model, name, "run");
  model->open = find(model, name, "open");
  model->close = find(model, name, "close");
  model->set_threads = find(model, name, "set_threads");
  model->pool = find(model, name, "pool");
  CHECK(model->open(pool) == XTIR_DONE);
}

static void unload(Model *model) {
  CHECK(dlclose(model->handle) == 0 && dlopen(model->path, RTLD_NOW | RTLD_NOLOAD) == NULL);
}

/* A thread that has been joined may be listed for a moment longer. */
static void expect_threads(int wanted) {
  for (int tries = 0;; tries++) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) count += task->d_name[0] != '.';
    closedir(tasks);
    if (count == wanted) return;
    CHECK(tries < 5000);
    usleep(1000);
  }
}

static void *caller(void *argument) {
  int self = (int)(intptr_t)argument;
  Model *going = &models[first_to_go], *staying = &models[!first_to_go];
  for (int n = 0; n < 2; n++) check_main(models[n].run, MOST_ROWS - self * 11, models[n].factor);
  if (self == 0) CHECK(staying->set_threads(3) == XTIR_DONE);

  pthread_barrier_wait(&step); /* One model is being closed, */
  DLManagedTensorVersioned *kept = product(going->run, MOST_ROWS);
  pthread_barrier_wait(&step); /* and unloaded. */
  check_main(staying->run, MOST_ROWS, staying->factor);
  pthread_barrier_wait(&step);
  if (self % 2) pthread_barrier_wait(&end); /* Half of the threads outlive both, and so do their results. */
  if (kept) {
    check_product(kept, MOST_ROWS, going->factor);
    kept->deleter(kept);
  }
  return NULL;
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  for (int round = 0; round < atoi(argv[1]); round++) {
    pthread_t threads[CALLERS];
    load(&models[0], "small", 1, NULL);
    load(&models[1], "other", 2, models[0].pool());
    CHECK(models[1].set_threads(4) == XTIR_DONE);
    for (int n = 0; n < 2; n++) check_main(models[n].run, MOST_ROWS, models[n].factor);
    expect_threads(4);

    first_to_go = round % 2;
    pthread_barrier_init(&step, NULL, CALLERS + 1);
    pthread_barrier_init(&end, NULL, CALLERS / 2 + 1);
    for (intptr_t n = 0; n < CALLERS; n++) CHECK(pthread_create(&threads[n], NULL, caller, (void *)n) == 0);
    pthread_barrier_wait(&step);
    CHECK(models[first_to_go].close() == XTIR_DONE);
    pthread_barrier_wait(&step);
    unload(&models[first_to_go]);
    pthread_barrier_wait(&step);
    for (int n = 0; n < CALLERS; n += 2) pthread_join(threads[n], NULL);
    CHECK(models[!first_to_go].close() == XTIR_DONE);
    unload(&models[!first_to_go]);
    pthread_barrier_wait(&end);
    for (int n = 1; n < CALLERS; n += 2) pthread_join(threads[n], NULL);
    expect_threads(1);
  }
  return 0;
}
