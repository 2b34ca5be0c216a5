/* What the C programs here share: a check, descriptors, and a call of small.py's `main` with its right values. */
#include <stdio.h>
#include <stdlib.h>

#include "libother.h"
#include "libsmall.h"

#define CHECK(condition)                                                  \
  do {                                                                    \
    if (!(condition)) {                                                   \
      fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
      exit(1);                                                            \
    }                                                                     \
  } while (0)

enum { WIDTH = 64, MOST_ROWS = 96 };

typedef int32_t Run(const char *, const DLTensor *, int32_t, DLManagedTensorVersioned **, int32_t);

static DLTensor tensor(void *data, uint8_t code, uint8_t bits, int32_t ndim, int64_t *shape) {
  DLTensor made = {data, {kDLCPU, 0}, ndim, {code, bits, 1}, shape, NULL, 0};
  return made;
}

static void check_product(const DLManagedTensorVersioned *result, int64_t rows, int factor) {
  const DLTensor *found = &result->dl_tensor;
  CHECK(found->ndim == 2 && found->shape[0] == rows && found->shape[1] == WIDTH);
  for (int row = 0; row < rows; row++) {
    int column = row * 5 % WIDTH, sum = 0;
    for (int k = 0; k < WIDTH; k++) sum += (row * 3 % 100 + k) % 7 * (k * column % 5);
    CHECK(((const float *)found->data)[row * WIDTH + column] == sum * factor + row);
  }
}

/* The result, or NULL if the model is not open. */
static DLManagedTensorVersioned *product(Run *run, int64_t rows) {
  int64_t ids[MOST_ROWS], shape[] = {rows, WIDTH};
  float *bias = (float *)malloc(MOST_ROWS * WIDTH * sizeof(float));
  for (int row = 0; row < MOST_ROWS; row++) ids[row] = row * 3 % 100;
  for (int n = 0; n < rows * WIDTH; n++) bias[n] = n / WIDTH;
  DLTensor arguments[] = {tensor(ids, kDLInt, 64, 1, shape), tensor(bias, kDLFloat, 32, 2, shape)};
  DLManagedTensorVersioned *result;
  int32_t status = run("main", arguments, 2, &result, 1);
  CHECK(status == XTIR_DONE ? result != NULL : status == XTIR_UNAVAILABLE && result == NULL);
  free(bias);
  return result;
}

static void check_main(Run *run, int64_t rows, int factor) {
  DLManagedTensorVersioned *result = product(run, rows);
  CHECK(result != NULL);
  check_product(result, rows, factor);
  result->deleter(result);
}
