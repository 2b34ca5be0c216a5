/* Written by xtir, which replaces this file at each export.
 *
 * The functions of $library:
 *
$functions
 */
#ifndef XTIR_MODEL_${name}_H
#define XTIR_MODEL_${name}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef XTIR_INTERFACE_VERSION
#define XTIR_INTERFACE_VERSION 1

/* What is needed of DLPack 1.0. To use its own header, include that before this one. */
#ifndef DLPACK_DLPACK_H_
typedef enum { kDLCPU = 1, kDLMaxDeviceType = 0x7fffffff } DLDeviceType;
typedef enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 } DLDataTypeCode;

typedef struct {
  DLDeviceType device_type;
  int32_t device_id;
} DLDevice;

typedef struct {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} DLDataType;

typedef struct {
  void *data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t *shape;
  int64_t *strides; /* in elements; NULL means contiguous in row-major order */
  uint64_t byte_offset;
} DLTensor;
#endif

#ifndef DLPACK_MAJOR_VERSION
typedef struct {
  uint32_t major;
  uint32_t minor;
} DLPackVersion;

typedef struct DLManagedTensorVersioned {
  DLPackVersion version;
  void *manager_ctx;
  void (*deleter)(struct DLManagedTensorVersioned *self);
  uint64_t flags;
  DLTensor dl_tensor;
} DLManagedTensorVersioned;
#endif

/* What the functions return. After any but the first, last_error says why. */
enum {
  XTIR_DONE = 0,
  XTIR_REFUSED = 1,    /* A name, a count or an argument is wrong. Nothing has run. */
  XTIR_NO_RESULT = 2,  /* A result would have a negative extent, or there is no memory for it. */
  XTIR_FAILED = 3,     /* A check failed in the running code, such as that of an index. */
  XTIR_UNAVAILABLE = 4 /* The model is not open, or cannot be opened here. */
};

/* A parameter or a result. Tuples are flattened. A number is a tensor with no axes. Texts are UTF-8. */
typedef struct {
  const char *name;
  const char *dtype_name;
  DLDataType dtype;
  int32_t ndim;
  const int64_t *shape;       /* -1 for an extent that is not fixed */
  const char *const *extents; /* such as "384", "batch" or "n * 2"; "?" for one that depends on data */
  int32_t written;            /* whether the function writes to this parameter */
} XtirTensorInfo;

typedef struct {
  const char *name;
  int32_t parameter_count;
  int32_t result_count;
  const XtirTensorInfo *parameters;
  const XtirTensorInfo *results;
} XtirFunction;

typedef struct XtirPool XtirPool;

#elif XTIR_INTERFACE_VERSION != 1
#error "the headers of two models have different versions of the interface; export both with one xtir"
#endif

/* Any thread may call any of these at any time. */

/* The XTIR_INTERFACE_VERSION that the library was made with. */
int32_t xtir_${name}_version(void);

/* Picks the code for this CPU. `pool` is that of another open model, or NULL for a new one. Opens are counted, and
 * only the first looks at `pool`. */
int32_t xtir_${name}_open(XtirPool *pool);

/* The last close waits for the running calls, ends the threads and frees all memory but the results. Close a
 * library before it is unloaded. */
int32_t xtir_${name}_close(void);

/* The functions, from number 0, and then NULL. The model need not be open. */
const XtirFunction *xtir_${name}_function(int32_t number);

/* Calls a function. `results` gets a tensor for each of its results, with the shape that it turned out to have; the
 * caller frees each with `result->deleter(result)`. After an error they are all NULL. */
int32_t xtir_${name}_run(const char *function, const DLTensor *arguments, int32_t argument_count,
    DLManagedTensorVersioned **results, int32_t result_count);

/* Sets the threads of the pool, from 1 to 256, with the caller. A new pool has XTIR_NUM_THREADS, or else as many as
 * the process has CPUs. */
int32_t xtir_${name}_set_threads(int32_t count);

/* The pool, for another model's open; or NULL if the model is not open. It lasts until the last of them closes. */
XtirPool *xtir_${name}_pool(void);

/* The CPU whose code is in use, such as "x86-64-v3"; or NULL if the model is not open. */
const char *xtir_${name}_cpu(void);

/* The calling thread's latest error from this model, or "". Its next error overwrites it. */
const char *xtir_${name}_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
