/* Right and wrong calls of two linked models. It is C and C++. It prints the CPU that was picked, or why none was. */
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "small.h"

#define FAILS(call, status, text) fails(__LINE__, call, status, text)
#define MAIN xtir_small_run("main", in, 2, out, 1)

static void fails(int line, int32_t found, int32_t wanted, const char *text) {
  if (found != wanted || !strstr(xtir_small_last_error(), text)) {
    fprintf(stderr, "calls.c:%d: status %d: %s\n", line, found, xtir_small_last_error());
    exit(1);
  }
}

static const XtirFunction *function_named(const char *name) {
  const XtirFunction *function;
  for (int n = 0; (function = xtir_small_function(n)) && strcmp(function->name, name); n++) continue;
  return function;
}

static void list_functions(void) {
  CHECK(xtir_small_version() == XTIR_INTERFACE_VERSION && !xtir_small_function(3) && !xtir_small_function(-1));
  const XtirFunction *main = function_named("main");
  CHECK(main->parameter_count == 2 && main->result_count == 1);
  const XtirTensorInfo *bias = &main->parameters[1];
  CHECK(!strcmp(bias->name, "bias") && !strcmp(bias->dtype_name, "float32") && !bias->written);
  CHECK(bias->dtype.code == kDLFloat && bias->dtype.bits == 32 && bias->dtype.lanes == 1 && bias->ndim == 2);
  CHECK(bias->shape[0] == -1 && bias->shape[1] == WIDTH && !strcmp(bias->extents[0], "n"));
  const XtirTensorInfo *results = function_named("where")->results;
  CHECK(!strcmp(results[0].extents[1], "?") && !strcmp(results[1].extents[0], "k - 1"));
  CHECK(function_named("scale")->parameters[2].written);
}

static void wrong_arguments(void) {
  int64_t ids[] = {1, 2}, shape[] = {2, WIDTH}, other[] = {3, WIDTH}, strides[] = {1, 2};
  float bias[3 * WIDTH] = {0};
  const DLTensor right = tensor(bias, kDLFloat, 32, 2, shape);
  DLTensor in[] = {tensor(ids, kDLInt, 64, 1, shape), right};
  DLManagedTensorVersioned *out[2];

  FAILS(xtir_small_run(NULL, in, 2, out, 1), XTIR_REFUSED, "the name of the function is null");
  FAILS(xtir_small_run("%s%n", in, 2, out, 1), XTIR_REFUSED, "there is no function '%s%n'");
  FAILS(xtir_small_run("main", NULL, 2, out, 1), XTIR_REFUSED, "the arguments of main are null");
  FAILS(xtir_small_run("main", in, 2, NULL, 1), XTIR_REFUSED, "the results of main are null");
  FAILS(xtir_small_run("main", in, -1, out, 1), XTIR_REFUSED, "main takes 2 arguments, not -1");
  FAILS(xtir_small_run("main", in, 2, out, 2), XTIR_REFUSED, "main gives 1 results, not 2");
  CHECK(!out[0] && !out[1]);
  in[1] = tensor(NULL, kDLFloat, 32, 2, shape);
  FAILS(MAIN, XTIR_REFUSED, "argument bias of main has null data");
  in[1] = tensor(bias, kDLFloat, 32, 2, NULL);
  FAILS(MAIN, XTIR_REFUSED, "argument bias of main has a null shape");
  in[1] = tensor(bias, kDLInt, 32, 2, shape);
  FAILS(MAIN, XTIR_REFUSED, "argument bias of main must have dtype float32, but has dtype int32");
  in[1] = tensor(bias, 200, 32, 2, shape);
  FAILS(MAIN, XTIR_REFUSED, "but has dtype {code 200, 32 bits, 1 lanes}");
  in[1] = tensor(bias, kDLFloat, 32, 1000000, shape);
  FAILS(MAIN, XTIR_REFUSED, "must have shape (n, 64), but has 1000000 axes");
  in[1] = tensor(bias, kDLFloat, 32, 2, other);
  FAILS(MAIN, XTIR_REFUSED, "must have shape (n, 64), but has shape (3, 64); n comes from axis 0 of ids");
  other[0] = -2;
  FAILS(MAIN, XTIR_REFUSED, "has a negative extent");
  in[1] = right;
  in[1].strides = strides;
  FAILS(MAIN, XTIR_REFUSED, "must be contiguous in row-major order");
  memset(&in[1], 0, sizeof in[1]);
  FAILS(MAIN, XTIR_REFUSED, "must be in the memory of the CPU, but has device type 0");
  in[1] = right;
  ids[1] = -500;
  FAILS(MAIN, XTIR_FAILED, "small:6:9: index -500 is out of bounds for axis 0");
  CHECK(!out[0] && !*xtir_other_last_error());
  FAILS(xtir_small_set_threads(0), XTIR_REFUSED, "must be from 1 to 256, not 0");

  char name[5000] = {0};
  memset(name, 'x', sizeof name - 1);
  FAILS(xtir_small_run(name, in, 2, out, 1), XTIR_REFUSED, "there is no function 'xxx");
}

static void sizes_from_data(void) {
  float x[] = {0, 3, 0, 0, 5};
  int64_t length = 5, k = 4;
  DLTensor in[] = {tensor(x, kDLFloat, 32, 1, &length), tensor(&k, kDLInt, 64, 0, NULL)};
  DLManagedTensorVersioned *out[2];
  CHECK(xtir_small_run("where", in, 2, out, 2) == XTIR_DONE);
  const int64_t *places = (const int64_t *)out[0]->dl_tensor.data;
  CHECK(out[0]->dl_tensor.shape[1] == 2 && places[0] == 1 && places[1] == 4 && out[1]->dl_tensor.shape[0] == 3);
  for (int n = 0; n < 2; n++) out[n]->deleter(out[n]);
  k = 0;
  FAILS(xtir_small_run("where", in, 2, out, 2), XTIR_NO_RESULT, "result 1 of where would have a negative extent");
  k = -1;
  FAILS(xtir_small_run("where", in, 2, out, 2), XTIR_REFUSED, "argument k of where has a wrong value");
}

static void in_place(void) {
  uint16_t halves[] = {0x3c00, 0xc100};
  float scaled[2];
  int64_t length = 2;
  int32_t k = 4;
  DLTensor in[] = {
      tensor(halves, kDLFloat, 16, 1, &length), tensor(&k, kDLInt, 32, 0, NULL), tensor(scaled, kDLFloat, 32, 1, &length)};
  CHECK(xtir_small_run("scale", in, 3, NULL, 0) == XTIR_DONE && scaled[0] == 4 && scaled[1] == -10);
  in[0].data = scaled;
  FAILS(xtir_small_run("scale", in, 3, NULL, 0), XTIR_REFUSED, "argument B of scale is written, and overlaps");
  length = 0;
  in[0].data = in[2].data = NULL;
  CHECK(xtir_small_run("scale", in, 3, NULL, 0) == XTIR_DONE);
}

static void in_a_child(void) {
  int status;
  pid_t child = fork();
  if (child == 0) {
    alarm(60);
    check_main(xtir_small_run, MOST_ROWS, 1);
    _exit(xtir_small_close() || xtir_other_close());
  }
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* With the argument "fork", a child calls too. */
int main(int argc, char **argv) {
  list_functions();
  CHECK(!product(xtir_small_run, 1) && !xtir_small_cpu() && !xtir_small_pool());
  FAILS(xtir_small_close(), XTIR_UNAVAILABLE, "the model is not open");
  if (xtir_small_open(NULL) != XTIR_DONE) {
    puts(xtir_small_last_error());
    return 2;
  }
  CHECK(xtir_other_open(xtir_small_pool()) == XTIR_DONE && xtir_other_pool() == xtir_small_pool());
  CHECK(xtir_small_open(NULL) == XTIR_DONE && xtir_small_close() == XTIR_DONE);
  CHECK(xtir_small_set_threads(3) == XTIR_DONE);
  puts(xtir_small_cpu());
  fflush(stdout);
  for (int rows = 0; rows <= MOST_ROWS; rows++) {
    check_main(xtir_small_run, rows, 1);
    check_main(xtir_other_run, rows, 2);
  }
  wrong_arguments();
  sizes_from_data();
  in_place();
  if (argc > 1 && !strcmp(argv[1], "fork")) in_a_child();
  CHECK(xtir_small_close() == XTIR_DONE);
  check_main(xtir_other_run, MOST_ROWS, 2);
  return xtir_other_close();
}
