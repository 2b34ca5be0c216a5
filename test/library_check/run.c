/* Opens libmodel.so, calls its `main` on raw arrays, and writes the first result. Prints its figures as JSON.
 * usage: run CALLS RESULT [ARGUMENT EXTENT ...] ..., with as many extents as each argument has axes */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "libmodel.h"

enum { MOST = 8 };

#ifdef LINKED
#define FIND(name) xtir_model_##name
#else
static void *library;
#define FIND(name) ((__typeof__(&xtir_model_##name))dlsym(library, "xtir_model_" #name))
#endif

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static size_t bytes_of(const DLTensor *tensor) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; axis++) bytes *= tensor->shape[axis];
  return bytes;
}

static double peak_megabytes(void) {
  char line[256];
  long kilobytes = 0;
  FILE *status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &kilobytes);
  fclose(status);
  return kilobytes * 1024 / 1e6;
}

static void require(int condition, const char *problem) {
  if (!condition) {
    fprintf(stderr, "%s\n", problem);
    exit(1);
  }
}

int main(int argc, char **argv) {
  double start = milliseconds();
#ifndef LINKED
  library = dlopen("./libmodel.so", RTLD_NOW);
  require(library != NULL, dlerror());
#endif
  require(FIND(open)(NULL) == XTIR_DONE, FIND(last_error)());
  double opened = milliseconds() - start;

  const XtirFunction *function = FIND(function)(0);
  DLTensor arguments[MOST];
  int64_t shapes[MOST][MOST];
  char **word = argv + 3;
  for (int n = 0; n < function->parameter_count; n++) {
    const XtirTensorInfo *info = &function->parameters[n];
    FILE *file = fopen(*word++, "rb");
    for (int axis = 0; axis < info->ndim; axis++) shapes[n][axis] = atoll(*word++);
    arguments[n] = (DLTensor){NULL, {kDLCPU, 0}, info->ndim, info->dtype, shapes[n], NULL, 0};
    arguments[n].data = malloc(bytes_of(&arguments[n]));
    require(fread(arguments[n].data, bytes_of(&arguments[n]), 1, file) == 1, "an argument is too short");
    fclose(file);
  }

  double first = 0, best = 1e30;
  for (int call = 0; call < atoi(argv[1]); call++) {
    DLManagedTensorVersioned *results[MOST];
    start = milliseconds();
    int32_t status = FIND(run)("main", arguments, function->parameter_count, results, function->result_count);
    double passed = milliseconds() - start;
    require(status == XTIR_DONE, FIND(last_error)());
    if (passed < best) best = passed;
    if (call == 0) {
      first = passed;
      FILE *file = fopen(argv[2], "wb");
      fwrite(results[0]->dl_tensor.data, bytes_of(&results[0]->dl_tensor), 1, file);
      fclose(file);
    }
    for (int n = 0; n < function->result_count; n++) results[n]->deleter(results[n]);
  }
  printf("{\"cpu\": \"%s\", \"open\": %f, \"first\": %f, \"best\": %f, \"peak\": %f}\n", FIND(cpu)(), opened, first,
         best, peak_megabytes());
  return FIND(close)();
}
